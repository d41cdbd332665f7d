"""Isolated lanes and `--max-memory`, under the real commands."""

import os
import re
import signal

import pytest

from tests.support.backends import only
from tests.support.waiting import eventually, is_gone, outcomes, reaches

on_sqlite = only("sqlite")

ACTORS = """
import ctypes
book.lane("apart", isolated=True, concurrency=1)
kept = []

def work(mib=0, gate=None):
    kept.append(b"x" * (mib * 2**20))
    note(os.getpid())
    if gate:
        wait_for(gate)

book.actor(work, actor_name="here")
book.actor(work, actor_name="apart", queue_name="apart")

@book.actor
def hog():
    ctypes.PyDLL(None).sleep(2)
    wait_for("named")
"""


@pytest.fixture
def send(site):
    site.extend(ACTORS)
    for name, lane in ("here", "default"), ("hog", "default"), ("apart", "apart"):
        site.book.actor(lambda *arguments: None, actor_name=name, queue_name=lane)
    return lambda name, *arguments: site.book.broker.get_actor(name).send(*arguments)


def pids(site, count):
    eventually(lambda: len(site.notes()) >= count, 60)
    return [int(pid) for pid in site.notes()]


@only("postgres+redis")
@pytest.mark.parametrize("command", ["cuebook", "dramatiq"])
def test_a_stop_lets_an_isolated_job_finish(site, send, command):
    message = send("apart", 0, "gate")
    worker = site.worker(command=command)
    (child,) = pids(site, 1)
    site.logs("worker started" if command == "cuebook" else "is booting up")
    (os.killpg if command == "cuebook" else os.kill)(worker.pid, signal.SIGTERM)
    site.logs("draining")
    site.open_gate("gate")
    assert worker.wait(60) == 0
    assert outcomes(site.book.jobs.get(message.message_id)) == ["completed"]
    assert is_gone(child)


@on_sqlite
def test_the_children_die_with_a_worker_that_is_killed(site, send):
    send("apart", 0, "gate")
    worker = site.worker()
    (child,) = pids(site, 1)
    worker.kill()
    eventually(lambda: is_gone(child))


@on_sqlite
def test_an_actor_that_holds_the_gil_on_an_ordinary_lane_is_named_with_the_remedy(site, send):
    send("hog")
    site.worker()
    named = "no thread could run.*hog.*"  # a busy machine can cause a line that names nobody
    assert "isolated=True" in eventually(lambda: re.search(named, site.log()), 60)[0]
    site.open_gate("named")


@on_sqlite
def test_max_memory_replaces_a_child_between_jobs_and_a_worker_after_a_drain(site, send):
    worker = site.worker("--max-memory", "250M", command="cuebook")
    for mib in 0, 250, 0:
        reaches(site.book, send("apart", mib), "completed", 60)
    first, grown, fresh = pids(site, 3)
    assert first == grown != fresh
    eventually(lambda: is_gone(grown))

    message = send("here", 250, "gate")
    site.logs("draining")
    site.open_gate("gate")
    reaches(site.book, send("here"), "completed", 60)
    assert outcomes(site.book.jobs.get(message.message_id)) == ["completed"]
    grown, fresh = pids(site, 5)[3:]
    assert grown != fresh
    worker.terminate()
    assert worker.wait(60) == 0


@on_sqlite
@pytest.mark.parametrize(
    ("size", "status", "why"), [("lots", 2, "not a size such as"), ("1", 1, "MiB used at boot")]
)
def test_a_memory_limit_that_cannot_work_is_refused(site, size, status, why):
    result = site.run("worker", "--max-memory", size)
    assert result.returncode == status
    assert why in result.stderr
