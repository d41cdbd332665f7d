"""Cuebook with its default policies. Its worker is `cuebook worker` on this module."""

import time

import sqlalchemy as sa

from benchmarks.drivers.common import main, orders, report_start
from cuebook import Cuebook, current_job

DELIVER = sa.text("UPDATE orders SET deliveries = deliveries + 1 WHERE id = :n")


def noop(n):
    pass


def guarded(n):
    current_job().effect("send", lambda reference: n)


def io(n):
    current_job().effect("send", lambda reference: time.sleep(orders.call_seconds) or n)


def delivery(n):
    guarded(n)
    with current_job().transaction(complete=True) as connection:
        connection.execute(DELIVER, {"n": n})


JOBS = {"noop": noop, "guarded": guarded, "io": io, "delivery": delivery, "ping": report_start}

book = Cuebook()
book.lane("default", concurrency=orders.concurrency)
job = book.actor(JOBS[orders.workload], actor_name="job")


async def connect():
    if orders.verb == "fill":
        book.migrate()
    return job.send, lambda numbers: job.send_many([job.message(n) for n in numbers])


if __name__ == "__main__":
    main(connect, work=None)
    book.close()
