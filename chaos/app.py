"""The application that workers and producers load. Each job is known by its number, `n`."""

import os
from functools import partial, wraps

from chaos import rules, tables
from chaos.recorder import Client
from cuebook import Cuebook, NotSent, Permanent, Rate, Retry, current_job

recorder = Client(int(os.environ["CHAOS_RECORDER_PORT"]))

book = Cuebook()
lane = partial(book.lane, lease=rules.LEASE, retry=Retry(rules.ATTEMPTS, backoff=0.1))
lane("default", concurrency=24)
lane(rules.METERED_LANE, concurrency=4, rate=Rate(rules.RATE_LIMIT, rules.RATE_SECONDS))


def tell(verb, n, reference="-"):
    return recorder.tell(verb, n, current_job().attempt, reference)


def recorded(work):
    @wraps(work)
    def run(n):
        tell("start", n)
        work(n)
        tell("return", n)

    return run


def call(n, reference):
    answer = tell("call", n, reference)
    if answer == "busy":
        raise NotSent("the provider is busy")
    if answer == "declined":
        raise Permanent("the provider declined")
    return answer


def look_up(n, reference):
    return "done" if tell("lookup", n, reference) == "done" else None


def write(n, *, final):
    job = current_job()
    with job.transaction(complete=final) as connection:
        row = {"n": n, "job": job.id, "attempt": job.attempt, "pid": os.getpid(), "final": final}
        connection.execute(tables.ADD_WRITE, row)


@book.actor
@recorded
def pay(n):
    current_job().effect("pay", partial(call, n))
    write(n, final=True)


@book.actor
@recorded
def mail(n):
    current_job().effect("mail", partial(call, n))


@book.actor(queue_name=rules.METERED_LANE)
@recorded
def text(n):
    current_job().effect("text", partial(call, n))


@book.actor
@recorded
def notify(n):
    current_job().effect("notify", partial(call, n), "repeat", settle_after=rules.LEASE)


@book.actor
@recorded
def order(n):
    current_job().effect("order", partial(call, n), partial(look_up, n), settle_after=rules.LEASE)


@book.actor
@recorded
def post(n):
    write(n, final=False)
    write(n, final=True)


@book.actor
@recorded
def fail(n):
    raise ValueError("this job never succeeds")
