import os
import signal

import pytest

from tests.support.backends import only
from tests.support.waiting import eventually, outcomes, reaches


@only("sqlite", "postgres+redis")
@pytest.mark.parametrize("command", ["cuebook", "dramatiq"])
def test_kill_9_loses_no_job_and_charges_only_those_that_started(site, command):
    record = site.tasks.record
    record.send_many(record.message(n, gate="go") for n in range(40))
    doomed = site.worker(command=command, LEASE="2")
    eventually(lambda: site.book.counts("default")["active"] == 4)
    os.killpg(doomed.pid, signal.SIGKILL)
    doomed.wait()
    site.open_gate("go")
    site.worker(command=command, LEASE="6")
    site.completes(40)
    assert sorted(map(int, site.notes())) == list(range(40))
    histories = sorted(outcomes(job) for job in site.book.jobs.list())
    assert histories == [["completed"]] * 36 + [["lost", "completed"]] * 4


def freeze_between_writes(site, process):
    """A process that is frozen while it holds SQLite's write lock would stop every other."""
    database = site.book.engine.raw_connection()
    if site.book.engine.dialect.name == "sqlite":
        database.execute("BEGIN IMMEDIATE")
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    database.close()


@only("postgres+redis")
@pytest.mark.parametrize("then", ["call", "return", "raise"])
def test_a_frozen_worker_that_wakes_changes_nothing(site, then):
    message = site.tasks.gated_call.send(then)
    frozen = site.worker(LEASE="2")
    eventually(lambda: "start 1" in site.notes())
    freeze_between_writes(site, frozen)
    site.worker(LEASE="6")
    eventually(lambda: "start 2" in site.notes())
    before = site.book.jobs.get(message.message_id)
    site.open_gate("gate-1")
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: "had lost its claim" in site.log())
    assert site.book.jobs.get(message.message_id) == before
    site.open_gate("gate-2")
    assert outcomes(reaches(site.book, message, "completed")) == ["lost", "completed"]
    assert "call 1" not in site.notes()


@only("sqlite", "postgres+redis")
def test_a_crash_during_a_hold_effect_ends_held_with_one_call_made(site):
    message = site.tasks.crash_in_call.send()
    assert site.worker(LEASE="2").wait(60) == -signal.SIGKILL
    site.worker(LEASE="6")
    record = reaches(site.book, message, "held")
    assert (outcomes(record), site.notes()) == (["lost", "held"], ["call"])


@only("sqlite", "postgres+redis")
def test_a_job_that_kills_its_process_runs_out_of_attempts(site):
    message = site.tasks.crash.send()

    def failed():
        if not site.processes or site.processes[-1].poll() is not None:
            site.worker(LEASE="1")
        return site.book.jobs.get(message.message_id).state == "failed"

    eventually(failed, timeout=90)
    record = site.book.jobs.get(message.message_id)
    assert (outcomes(record), site.notes()) == (["lost"] * 3, ["waiting", "waiting", "failed"])
    assert "died" in record.error
