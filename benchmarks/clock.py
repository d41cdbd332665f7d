"""Times a drain from outside, by what the store has committed, in the same way for every system."""

import time
from typing import NamedTuple


class Reading(NamedTuple):
    at: float
    cpu: float
    done: int


def time_drain(worker, count_done, backlog, seconds):
    """The rate over `seconds`, or less if the queue would run dry. The start-up is left out."""

    def read():
        return Reading(time.perf_counter(), worker.cpu_seconds(), count_done())

    def run(since, seconds, most):
        """Each reading takes CPU from the worker, so there are few until the end is near."""
        latest, pause = since, 0.1
        while latest.done < most and (left := since.at + seconds - latest.at) > 0:
            time.sleep(min(pause, left))
            latest = read()
            rate = max(latest.done - since.done, 1) / (latest.at - since.at)
            pause = min(max((most - latest.done) / rate / 2, 0.02), 3 * pause)
        return latest

    worker.wait_until(lambda: count_done() > 1)  # Celery's store loses sight of one in transit
    first = run(read(), worker.system.warm_up, backlog * 0.3)
    last = run(first, seconds, backlog * 0.9)
    if last.done >= backlog or last is first:
        raise RuntimeError("the queue ran dry while it was timed: raise --jobs")
    if not (jobs := last.done - first.done):
        raise RuntimeError("no job ended while the queue was timed: raise --seconds")
    elapsed = last.at - first.at
    return {
        "rate": jobs / elapsed,
        "cpu_us": (last.cpu - first.cpu) / jobs * 1e6,
        "jobs": jobs,
        "seconds": elapsed,
        "done": last.done,
    }
