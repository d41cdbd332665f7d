"""What `job.atransaction` adds to the tests of `job.transaction`, which also run on the loop."""

import asyncio
import threading

import psutil
import pytest
import sqlalchemy as sa

from cuebook import ClaimLost, Retry, WrongState, current_job
from cuebook.persistence.connections import sqlite
from cuebook.persistence.tables import jobs
from tests.support.backends import ENDLESS, only
from tests.support.waiting import eventually, outcomes, reaches, until


def test_many_tasks_each_commit_exactly_once(book, notes):
    book.lane("default", concurrency=100, retry=Retry(backoff=0))
    follow_up = book.actor(lambda: None, actor_name="follow_up", queue_name="later")

    @book.actor
    async def work(n):
        job = current_job()
        async with job.atransaction(complete=True) as connection:
            await connection.execute(notes.insert(), {"text": str(n)})
            await follow_up.asend()
            assert n % 3 or job.attempt > 1

    work.send_many(work.message(n) for n in range(60))
    with book.worker(["default"]):
        eventually(lambda: book.counts("default")["completed"] == 60)
    assert sorted(map(int, notes.all())) == list(range(60))
    assert book.counts("later")["waiting"] == 60


@only("sqlite", "postgres")
def test_an_async_before_commits_with_the_mark(book, notes):
    async def before(connection):
        await connection.execute(notes.insert(), {"text": f"attempt {current_job().attempt}"})
        assert current_job().attempt == 2

    @book.actor(retry=Retry(backoff=0))
    async def work():
        await current_job().aeffect("call", lambda reference: asyncio.sleep(0), before=before)

    with book.worker():
        record = reaches(book, work.send(), "completed")
    assert (notes.all(), record.effects["call"].calls) == (["attempt 2"], 1)


@only("sqlite", "postgres")
@pytest.mark.parametrize("form", ["lambda", "object"])
def test_a_before_that_only_returns_a_coroutine_is_refused(book, notes, form):
    calls = []

    class Before:
        async def __call__(self, connection):
            await connection.execute(notes.insert(), {"text": "before"})

    @book.actor(retry=Retry(attempts=1))
    async def work():
        before = Before() if form == "object" else lambda connection: Before()(connection)
        await current_job().aeffect("call", calls.append, before=before)

    with book.worker():
        assert "async def" in reaches(book, work.send(), "failed").error
    assert (calls, notes.all()) == ([], [])


@only("sqlite", "postgres")
@pytest.mark.parametrize("misuse", ["send", "commit", "aeffect"])
def test_misuse_inside_is_refused_and_rolls_back(book, notes, misuse):
    @book.actor(retry=Retry(attempts=1))
    async def work():
        async with current_job().atransaction() as connection:
            await connection.execute(notes.insert(), {"text": "unfenced"})
            if misuse == "send":
                work.send()
            elif misuse == "commit":
                await connection.commit()
            else:
                await current_job().aeffect("call", print)

    with book.worker():
        assert reaches(book, work.send(), "failed").error.startswith("WrongState")
    assert (notes.all(), len(book.jobs.list())) == ([], 1)


@only("postgres")
def test_it_does_not_commit_once_the_claim_is_lost(book, notes):
    refused = threading.Event()

    @book.actor
    async def work():
        try:
            async with current_job().atransaction() as connection:
                await connection.execute(notes.insert(), {"text": "stale"})
                with book.engine.begin() as other:
                    other.execute(jobs.update().values(fence=jobs.c.fence + 1))
        except (ClaimLost, asyncio.CancelledError):
            refused.set()

    with book.worker():
        work.send()
        assert refused.wait(30)
    assert notes.all() == []


@only("sqlite", "postgres")
@pytest.mark.parametrize("stuck", ["awaiting", "in a statement", "deaf", "blocking the loop"])
def test_a_deadline_rolls_it_back_and_frees_its_locks(book, notes, stuck):
    wake = threading.Event()
    with book.engine.begin() as connection:
        notes.add(connection, "first")

    @book.actor(retry=Retry(attempts=1))
    async def work():
        async with current_job().atransaction(complete=True) as connection:
            await connection.execute(notes.table.update().values(text="stuck"))
            current_job().end_within(0.1)
            if stuck == "in a statement":
                await connection.exec_driver_sql(ENDLESS)
            elif stuck == "blocking the loop":
                wake.wait(60)
            try:
                await until(wake.is_set)
            except asyncio.CancelledError:
                await until(lambda: stuck != "deaf" or wake.is_set())

    @book.actor
    async def after():
        async with current_job().atransaction(complete=True) as connection:
            await connection.execute(notes.table.update().values(text=notes.table.c.text + " 3"))

    with book.worker():
        try:
            assert outcomes(reaches(book, work.send(), "failed")) == ["timeout"]
            with book.engine.begin() as connection:
                connection.execute(notes.table.update().values(text=notes.table.c.text + " 2"))
            if stuck == "blocking the loop":
                wake.set()
            assert outcomes(reaches(book, after.send(), "completed")) == ["completed"]
        finally:
            wake.set()
    assert notes.all() == ["first 2 3"]


@only("sqlite")
def test_a_tasks_connection_is_of_the_kind_that_stays_open_while_it_is_severed(book):
    kinds = []

    @book.actor
    async def work():
        async with current_job().atransaction() as connection:
            kinds.append(type(connection.info["sqlite3"]))

    with book.worker():
        reaches(book, work.send(), "completed")
    assert kinds == [sqlite.SeverableConnection]


@only("postgres")
def test_a_connection_that_died_in_the_pool_costs_no_attempt(book):
    pids = []

    @book.actor
    async def work():
        async with current_job().atransaction(complete=True) as connection:
            pids.append(await connection.scalar(sa.text("SELECT pg_backend_pid()")))

    with book.worker():
        reaches(book, work.send(), "completed")
        with book.engine.begin() as connection:
            connection.execute(sa.select(sa.func.pg_terminate_backend(pids[0])))
        eventually(lambda: not psutil.pid_exists(pids[0]))
        assert outcomes(reaches(book, work.send(), "completed")) == ["completed"]


@only("sqlite")
def test_on_sqlite_a_sync_write_is_refused_while_a_task_holds_the_lock(book):
    inside, done, answers = asyncio.Event(), asyncio.Event(), {}
    idle = book.actor(lambda: None, actor_name="idle", queue_name="later")
    job_id = idle.send().message_id

    @book.actor
    async def holds():
        async with current_job().atransaction():
            inside.set()
            await done.wait()

    def write_directly():
        with book.engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM cuebook_jobs WHERE 0")

    @book.actor
    async def blocks():
        job = current_job()
        await inside.wait()
        for name, call in {
            "send": idle.send,
            "effect": lambda: job.effect("call", print),
            "transaction": lambda: job.transaction().__enter__(),
            "book.transaction": lambda: book.transaction().__enter__(),
            "engine": write_directly,
            "cancel": lambda: book.jobs.cancel(job_id),
        }.items():
            try:
                call()
            except Exception as error:
                answers[name] = type(error) is WrongState and "use asend" in str(error)
        answers["read"] = book.jobs.get(job_id).state == "waiting"
        done.set()

    messages = blocks.send(), holds.send()
    with book.worker(["default"]):
        for message in messages:
            assert outcomes(reaches(book, message, "completed")) == ["completed"]
    assert (len(answers), [name for name, right in answers.items() if not right]) == (7, [])
