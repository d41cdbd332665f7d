"""One system, one workload, in a process of its own. Prints its rates as JSON.

It empties the database and the Redis that it is given, so only `python -m benchmarks` calls it.
"""

import itertools
import json
import os
import sys
import threading
import time

import dramatiq
import psycopg
import redis
from dramatiq.brokers.redis import RedisBroker

from cuebook import Cuebook, current_job

# What an application must do by hand around an outside call, where the queue has no effects.
GUARD = (
    "UPDATE sends SET state = 'sending', claim = claim + 1 WHERE id = %s AND state = 'new'",
    "SELECT FROM sends WHERE id = %s AND claim = 1 AND state = 'sending'",
    "UPDATE sends SET state = 'sent' WHERE id = %s AND claim = 1",
)


class Stopwatch(dramatiq.Middleware):
    """Runs from the first job's start until the last job's outcome is stored."""

    def __init__(self, jobs):
        self.done = threading.Event()
        self.began = None
        self._jobs, self._stored = jobs, itertools.count(1)

    def before_process_message(self, broker, message):
        self.began = self.began or time.perf_counter()

    def lap(self):
        if next(self._stored) == self._jobs:
            self.rate = self._jobs / (time.perf_counter() - self.began)
            self.done.set()


class AckStopwatch(Stopwatch):
    def after_ack(self, broker, message):
        self.lap()


class CommitStopwatch(Stopwatch):
    def after_settle(self, broker, attempt, result):
        self.lap()


def stock_dramatiq(workload, jobs, concurrency, database_url, redis_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE sends (id int PRIMARY KEY, state text, claim int)")
        connection.execute(
            "INSERT INTO sends SELECT generate_series(1, %s::int), 'new', 0", (jobs,)
        )
    local = threading.local()

    def guarded(n):
        if not hasattr(local, "connection"):
            local.connection = psycopg.connect(database_url, autocommit=True)
        for statement in GUARD:
            local.connection.execute(statement, (n,))

    def finished():
        with psycopg.connect(database_url) as connection:
            sent = connection.execute("SELECT count(*) FROM sends WHERE state = 'sent'").fetchone()
        return sent[0] == (jobs if workload == "guarded" else 0)

    broker, stopwatch = RedisBroker(url=redis_url), AckStopwatch(jobs)
    broker.add_middleware(stopwatch)
    actor = dramatiq.actor(guarded if workload == "guarded" else noop, broker=broker)
    broker.emit_after("process_boot")
    return actor, dramatiq.Worker(broker, worker_threads=concurrency), stopwatch, finished


def cuebook(workload, jobs, concurrency, database_url, redis_url):
    def guarded(n):
        current_job().effect("send", lambda reference: n)

    stopwatch = CommitStopwatch(jobs)
    book = Cuebook(database_url, redis_url, middleware=[stopwatch])
    book.lane("default", concurrency=concurrency)
    actor = book.actor(guarded if workload == "guarded" else noop)
    book.migrate()
    return actor, book.worker(), stopwatch, lambda: book.counts("default")["completed"] == jobs


def noop(n):
    pass


def main(system, workload, jobs, concurrency, database_url, redis_url):
    if redis_url:
        redis.Redis.from_url(redis_url).flushall()
    build = {"dramatiq": stock_dramatiq, "cuebook": cuebook}[system]
    jobs = int(jobs)
    actor, worker, stopwatch, finished = build(
        workload, jobs, int(concurrency), database_url, redis_url
    )
    began = time.perf_counter()
    for n in range(1, jobs + 1):
        actor.send(n)
    send_rate = jobs / (time.perf_counter() - began)
    worker.start()
    if not stopwatch.done.wait(600) or not finished():
        sys.exit(f"{system} did not finish {workload}")
    print(json.dumps({"send": send_rate, "drain": stopwatch.rate}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
