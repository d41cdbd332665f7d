"""Celery on Redis, with threads so that the worker is one process. It has no bulk send."""

from celery import Celery

from benchmarks.drivers.by_hand import threaded_job
from benchmarks.drivers.common import main, orders

app = Celery(broker=orders.redis)
app.conf.update(
    task_acks_late=True,  # or a job would leave the store before it ran
    task_ignore_result=True,
    # The default. Its guide suggests far more for short tasks, but that is no faster on threads.
    worker_prefetch_multiplier=4,
)
job = app.task(name="job")(threaded_job())


async def connect():
    return job.delay, None


def work():
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["-q", "worker", "--pool=threads", f"-c{orders.concurrency}", *alone])


main(connect, work)
