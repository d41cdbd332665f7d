import os
import signal
import time
from datetime import timedelta

import pytest

from cuebook.transport import redis, redis_queue
from tests.support.backends import only
from tests.support.recovery import let_pass
from tests.support.servers import Redis
from tests.support.waiting import eventually


@pytest.fixture
def own_redis(backend, monkeypatch):
    with Redis() as server:
        monkeypatch.setenv("CUEBOOK_REDIS_URL", server.url)
        yield server


@only("postgres")
@pytest.mark.parametrize("fault", ["flushed", "killed", "frozen"])
@pytest.mark.slow
def test_losing_redis_loses_nothing_and_the_lane_moves_on(own_redis, site, fault):
    record = site.tasks.record
    record.send_many(record.message(n, gate="go") for n in range(100))
    record.send_with_options(args=(100,), delay=3_600_000)
    site.worker()
    eventually(lambda: site.book.counts("default")["active"] == 4)
    if fault == "flushed":
        own_redis.client().flushall()
    else:
        os.kill(own_redis.pid, signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    record.send(101)
    site.open_gate("go")
    site.completes(101)
    let_pass(site.book, 3600)
    site.completes(102)
    assert sorted(map(int, site.notes())) == list(range(102))


def test_all_the_waits_for_a_lost_redis_come_to_less_than_5_seconds():
    pop, publication = redis_queue.LONGEST_BLOCK + redis_queue._TIMEOUT, redis_queue._TIMEOUT
    assert pop + redis.RELAY_PERIOD + publication < 5


@only("sqlite", "postgres")
@pytest.mark.slow
def test_a_rate_holds_across_processes_and_restarts(own_redis, site, monkeypatch):
    monkeypatch.setenv("CUEBOOK_LANE_DEFAULT_RATE", "10/1")
    restarted, *_ = (site.worker() for _ in range(4))
    site.logs("worker started", 4)
    time.sleep((0.9 - time.time()) % 1)  # a window that began each second would let 20 through
    record = site.tasks.record
    record.send_many(record.message(n, gate="go") for n in range(40))
    eventually(lambda: site.book.counts("default")["active"] > 4)  # more than one worker holds
    site.open_gate("go")
    eventually(lambda: len(site.notes()) >= 10)
    own_redis.stop()
    restarted.terminate()
    own_redis.start()
    site.worker()
    site.completes(40)
    attempts = [job.history[-1] for job in site.book.jobs.list()]
    starts = sorted(attempt.started_at for attempt in attempts)
    assert {job.attempts for job in site.book.jobs.list()} == {1}
    assert len({attempt.worker for attempt in attempts}) > 1
    assert min(b - a for a, b in zip(starts, starts[10:], strict=False)) >= timedelta(seconds=1)
