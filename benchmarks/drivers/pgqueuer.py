"""PgQueuer as its tuning guide advises: durable tables, and a direct asyncpg connection."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.drivers.by_hand import async_job
from benchmarks.drivers.common import main, orders


async def open_queries():
    return Queries(AsyncpgDriver(await asyncpg.connect(orders.database)))


async def connect():
    queries = await open_queries()
    if orders.verb == "fill":
        await queries.install()
        await queries.optimize_autovacuum()

    def send_many(numbers):
        payloads = [b"%d" % n for n in numbers]
        return queries.enqueue(["job"] * len(payloads), payloads, [0] * len(payloads))

    return lambda n: queries.enqueue("job", b"%d" % n), send_many


async def work():
    manager, run = QueueManager(await open_queries()), await async_job()

    @manager.entrypoint("job")
    async def job(job):
        await run(int(job.payload))

    slots = max(2, orders.concurrency)
    await manager.run(batch_size=slots // 2, max_concurrent_tasks=slots)  # the most it allows


main(connect, work, uvloop.run)
