"""Stock Dramatiq: the Redis broker with its default middleware. It has no bulk send."""

import signal

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.drivers.by_hand import threaded_job
from benchmarks.drivers.common import main, orders

broker = RedisBroker(url=orders.redis)
job = dramatiq.actor(threaded_job(), actor_name="job", broker=broker)


async def connect():
    return job.send, None


def work():
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=orders.concurrency).start()
    signal.pause()


main(connect, work)
