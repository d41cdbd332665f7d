import os
import re
import signal

import pytest

from tests.support.backends import only
from tests.support.proxy import Proxy
from tests.support.servers import Redis
from tests.support.waiting import eventually, outcomes, reaches

both_commands = pytest.mark.parametrize("command", ["cuebook", "dramatiq"])


def busy_worker(site, *arguments, **options):
    message = site.tasks.gated_call.send("return")
    worker = site.worker(*arguments, **options)
    eventually(site.notes, timeout=60)
    return worker, message


@only("postgres+redis")
@pytest.mark.parametrize(
    ("command", "number"),
    [("cuebook", signal.SIGTERM), ("dramatiq", signal.SIGTERM), (None, signal.SIGINT)],
)
def test_a_signal_lets_running_jobs_finish_and_starts_no_more(site, command, number):
    worker, message = busy_worker(site, command=command)
    site.send_signal(worker, number)
    site.logs("draining")
    later = site.tasks.record.send("later")
    site.open_gate("gate-1")
    assert worker.wait(40) == 0
    assert outcomes(site.book.jobs.get(message.message_id)) == ["completed"]
    assert site.book.jobs.get(later.message_id).attempts == 0


@pytest.mark.parametrize(
    ("backend", "command"), [("postgres", "cuebook"), ("sqlite", "dramatiq")], indirect=["backend"]
)
def test_a_hung_job_is_interrupted_and_runs_again_with_no_attempt_spent(site, command):
    worker, message = busy_worker(site, command=command, DRAIN="0.3")
    site.send_signal(worker)
    assert worker.wait(40) == 0
    site.open_gate("gate-1")
    assert site.worker("--burst").wait(60) == 0
    record = site.book.jobs.get(message.message_id)
    assert (outcomes(record), record.attempts) == (["interrupted", "completed"], 1)


@only("sqlite")
@both_commands
def test_a_second_signal_exits_without_draining(site, command):
    worker, message = busy_worker(site, command=command, DRAIN="1000")
    site.send_signal(worker)
    site.logs("draining")
    worker.terminate()
    assert worker.wait(30) == 1
    assert site.book.jobs.get(message.message_id).state == "active"


@only("postgres")
@pytest.mark.parametrize(
    ("fault", "outcome"),
    [("killed", "completed"), ("frozen", "interrupted"), ("absent", "interrupted")],
)
def test_losing_redis_does_not_spoil_the_stop(site, fault, outcome):
    with Redis() as redis:
        if fault == "absent":
            redis.stop()
        drain = "30" if outcome == "completed" else "0.3"
        worker, message = busy_worker(site, DRAIN=drain, CUEBOOK_REDIS_URL=redis.url)
        if fault == "frozen":
            os.kill(redis.pid, signal.SIGSTOP)
        worker.terminate()
        if fault == "killed":
            site.logs("draining")
            redis.stop(signal.SIGKILL)
            site.open_gate("gate-1")
        assert worker.wait(50) == 0
    assert outcomes(site.book.jobs.get(message.message_id)) == [outcome]


@only("postgres")
@both_commands
@pytest.mark.slow
def test_a_job_that_a_silent_database_cannot_take_back_exits_non_zero(site, backend, command):
    with Proxy(backend.database_url) as proxy:
        worker, _ = busy_worker(site, command=command, DRAIN="0.3", CUEBOOK_DATABASE_URL=proxy.url)
        proxy.stall()
        site.send_signal(worker)
        assert worker.wait(60) == 1
    assert "could not be released" in site.log()


@only("sqlite")
@pytest.mark.parametrize(
    ("hang", "after"),
    [('wait_for("never")', "0:00:02"), ("ctypes.PyDLL(None).sleep(100)", "0:00:04")],
)
def test_the_process_deadline_ends_a_stop_that_hangs(site, hang, after):
    site.extend(
        f"""
        import ctypes
        import cuebook.worker.process as process
        process.STOP_DEADLINE = process.AFTER_DRAIN = 2
        book.on_close(lambda: {hang})
        """
    )
    worker = site.worker(DRAIN="0")
    site.logs("worker started")
    worker.terminate()
    assert worker.wait(40) == 1
    assert f"Timeout ({after})" in site.log()
    assert "(most recent call first)" in site.log()


@only("sqlite")
def test_a_failed_disconnect_exits_non_zero(site):
    site.extend("book.on_close(lambda: 1 / 0)")
    assert site.run("worker", "--burst").returncode == 1


@only("postgres")
def test_a_dead_child_is_replaced_and_a_signal_to_the_group_counts_once(site):
    parent = site.worker("--processes", "2", command="cuebook")
    site.logs("worker started", 2)
    os.kill(int(re.search(r"worker=\S+:(\d+):", site.log())[1]), signal.SIGKILL)
    site.logs("worker started", 3)
    message = site.tasks.gated_call.send("return")
    eventually(site.notes)
    os.killpg(parent.pid, signal.SIGTERM)
    site.logs("draining", 2)
    site.open_gate("gate-1")
    assert parent.wait(40) == 0
    reaches(site.book, message, "completed")
