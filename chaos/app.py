"""The application that workers and producers load. Each job is known by its number, `n`."""

import asyncio
import os
from functools import partial, wraps
from inspect import iscoroutinefunction

from chaos import rules, tables
from chaos.recorder import Client
from cuebook import Cuebook, Job, NotSent, Permanent, Rate, Retry, current_job

recorder = Client(int(os.environ["CHAOS_RECORDER_PORT"]))

book = Cuebook()
lane = partial(book.lane, lease=rules.LEASE, retry=Retry(rules.ATTEMPTS, backoff=0.1))
lane("default", concurrency=24)
lane(rules.METERED_LANE, concurrency=4, rate=Rate(rules.RATE_LIMIT, rules.RATE_SECONDS))
if hasattr(Job, "aeffect"):  # an earlier release is sent none of the jobs that it cannot run
    lane(rules.ISOLATED_LANE, concurrency=4, isolated=True)


def tell(verb, n, reference="-"):
    return recorder.tell(verb, n, current_job().attempt, reference)


def atell(verb, n, reference="-"):
    return recorder.atell(verb, n, current_job().attempt, reference)


def recorded(work):
    @wraps(work)
    def run(n, *arguments):
        tell("start", n)
        result = work(n, *arguments)
        tell("return", n)
        return result

    @wraps(work)
    async def arun(n, *arguments):
        await atell("start", n)
        result = await work(n, *arguments)
        await atell("return", n)
        return result

    return arun if iscoroutinefunction(work) else run


def call(n, reference):
    return _result_of(tell("call", n, reference))


async def acall(n, reference):
    try:
        return _result_of(await atell("call", n, reference))
    except asyncio.CancelledError:
        tell("cut", n)
        raise


def _result_of(answer):
    if answer == "busy":
        raise NotSent("the provider is busy")
    if answer == "declined":
        raise Permanent("the provider declined")
    return answer


def look_up(n, reference):
    return "done" if tell("lookup", n, reference) == "done" else None


async def alook_up(n, reference):
    return "done" if await atell("lookup", n, reference) == "done" else None


def row(n, *, final=True, step=""):
    job = current_job()
    by = {"job": job.id, "attempt": job.attempt, "pid": recorder.pid}
    return {"n": n, **by, "final": final, "step": step}


def write(n, *, final):
    with current_job().transaction(complete=final) as connection:
        connection.execute(tables.ADD_WRITE, row(n, final=final))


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


@book.actor
@recorded
def deliver(n):
    current_job().write_on_completion(tables.ADD_WRITE, row(n))
    current_job().effect("deliver", partial(call, n))


@book.actor
@recorded
async def apay(n):
    await current_job().aeffect("pay", partial(acall, n))
    async with current_job().atransaction(complete=True) as connection:
        await connection.execute(tables.ADD_WRITE, row(n))


@book.actor
@recorded
async def anotify(n):
    current_job().write_on_completion(tables.ADD_WRITE, row(n))
    await current_job().aeffect("notify", partial(acall, n), "repeat", settle_after=rules.LEASE)


@book.actor
@recorded
async def aorder(n):
    lookup = partial(alook_up, n)
    await current_job().aeffect("order", partial(acall, n), lookup, settle_after=rules.LEASE)


@book.actor(queue_name=rules.ISOLATED_LANE)
@recorded
def render(n):
    current_job().effect("render", partial(call, n))
    write(n, final=True)


@book.actor(queue_name=rules.ISOLATED_LANE)
@recorded
def export(n):
    write(n, final=False)
    current_job().write_on_completion(tables.ADD_WRITE, row(n))
