"""Cuebook with its default policies. Its worker is `cuebook worker` on this module."""

import asyncio
import time

import sqlalchemy as sa
import uvloop

from benchmarks.drivers import workflows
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
    if orders.variant in ("transaction", "release"):
        with current_job().transaction(complete=True) as connection:
            connection.execute(DELIVER, {"n": n})
    else:
        current_job().write_on_completion(DELIVER, {"n": n})


async def async_noop(n):
    pass


async def async_guarded(n):
    async def call(reference):
        if orders.call_seconds:
            await asyncio.sleep(orders.call_seconds)
        return n

    await current_job().aeffect("send", call)


async def async_delivery(n):
    await async_guarded(n)
    current_job().write_on_completion(DELIVER, {"n": n})


JOBS = {"noop": noop, "guarded": guarded, "io": io, "delivery": delivery, "ping": report_start}
if orders.variant == "loop":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())  # as the async peers have it
    JOBS = {
        "noop": async_noop,
        "guarded": async_guarded,
        "io": async_guarded,
        "delivery": async_delivery,
    }
elif orders.variant.startswith("no-"):
    from benchmarks.drivers.switches import SWITCHES

    SWITCHES[orders.variant]()

book = Cuebook()
book.lane("default", concurrency=orders.concurrency)
if orders.workload in JOBS:
    job = book.actor(JOBS[orders.workload], actor_name="job")
else:
    job = workflows.declare(book, orders.workload, orders.variant)


async def connect():
    if orders.verb == "fill":
        book.migrate()
    return job.send, lambda numbers: job.send_many([job.message(n) for n in numbers])


if __name__ == "__main__":
    main(connect, work=None)
    book.close()
