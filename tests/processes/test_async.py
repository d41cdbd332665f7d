"""Async actors under `cuebook worker` and the `dramatiq` command."""

import re

import dramatiq
import pytest

from tests.processes.conftest import SURE_REPORTS, http
from tests.support.backends import only
from tests.support.waiting import eventually, outcomes, reaches

APP = """
import asyncio
import os
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import sqlalchemy as sa

from cuebook import Cuebook, Retry, current_job

ADD = sa.text("INSERT INTO written VALUES (:text)")


def note(text):
    with open("notes", "a") as notes:
        notes.write(f"{text}\\n")


@asynccontextmanager
async def lifespan():
    if "UNREACHABLE" in os.environ:
        raise ConnectionError("no route")
    yield {"answer": "ok"}
    note("left")


book = Cuebook(lifespan=lifespan)
book.lane("default", drain=0.1, retry=Retry(attempts=1))


@book.actor
async def record(name):
    job = current_job()
    if name == "exit":
        sys.exit(3)
    if name == "hang":
        await job.aeffect("call", lambda _: asyncio.to_thread(lambda: note(name) or time.sleep(99)))
    while name == "block" and not Path("gate").exists():
        time.sleep(0.01)
    answer = await job.aeffect("call", lambda _: asyncio.sleep(0, job.resources["answer"]))
    async with job.atransaction() as connection:
        await connection.execute(ADD, {"text": answer})
    job.write_on_completion(ADD, {"text": name})
"""

ON_UVLOOP = """
import uvloop

asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())


@book.actor
async def name_the_loop():
    note(type(asyncio.get_running_loop()).__module__)
"""

commands = pytest.mark.parametrize("command", ["cuebook", "dramatiq"])


@pytest.fixture
def send(site):
    (site.folder / "tasks.py").write_text(APP)
    with site.book.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE written (text TEXT)")
    return site.tasks.record.send


@commands
@only("sqlite", "postgres+redis")
def test_from_boot_to_stop(site, send, command):
    worker = site.worker(command=command)
    assert "SystemExit" in reaches(site.book, send("exit"), "failed", timeout=60).error
    reaches(site.book, send("done"), "completed")
    hangs = send("hang")
    eventually(site.notes)
    site.send_signal(worker)
    assert worker.wait(60) == 0
    record = site.book.jobs.get(hangs.message_id)
    assert (outcomes(record), record.effects["call"].state) == (["interrupted"], "unknown")
    assert site.notes() == ["hang", "left"]
    with site.book.engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM written").all() == [("ok",), ("done",)]


@only("postgres+redis")
def test_the_loop_follows_the_policy_that_the_application_sets(site, send):
    site.extend(ON_UVLOOP)
    site.worker()
    reaches(site.book, send("done"), "completed", timeout=60)
    site.book.broker.enqueue(dramatiq.Message("default", "name_the_loop", (), {}, {}))
    assert eventually(site.notes) == ["uvloop"]


@commands
@only("sqlite")
def test_a_lifespan_that_fails_is_a_failed_boot(site, send, command):
    message = send("done")
    assert site.worker(command=command, UNREACHABLE="1").wait(60) != 0
    assert "ConnectionError" in site.log()
    assert site.book.jobs.get(message.message_id).attempts == 0


@only("sqlite")
def test_a_blocked_loop_shows_in_the_log_and_the_metrics(site, send):
    def lag():
        return float(re.search(r"^cuebook_loop_lag_seconds (.*)", http.get(url).text, re.M)[1])

    site.extend(SURE_REPORTS)
    message = send("block")
    site.worker()
    _, url = site.scheduler()
    eventually(lambda: lag() > 1, timeout=60)
    eventually(lambda: re.search(r"the event loop is blocked.*record.*tasks:\d+", site.log()))
    site.open_gate("gate")
    assert outcomes(reaches(site.book, message, "completed")) == ["completed"]
