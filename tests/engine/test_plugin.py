"""The `cuebook` fixture, on a book whose own servers it must leave alone."""

import threading
import time
from datetime import UTC, datetime, timedelta

import dramatiq
import pytest
import redis
import sqlalchemy as sa
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from sqlalchemy.orm import sessionmaker

from cuebook import NotSent, OutcomeUnknown, Rate, Retry, Snooze, WrongState, current_job
from cuebook.testing import rehearsal
from cuebook.testing.rebinding import rebound
from tests.support.backends import only
from tests.support.waiting import eventually, outcomes


@pytest.fixture
def cuebook_book(sqlite_book):
    sqlite_book.lane("metered", rate=Rate(2, per=60))
    sqlite_book.actor(lambda: None, actor_name="hourly", every=3600, queue_name="timed")
    return sqlite_book


@only("postgres+redis")
def test_the_books_own_servers_are_left_alone_and_come_back(book, backend, tmp_path):
    sessions, note = sessionmaker(book.engine), book.actor(lambda n: None, actor_name="note")
    url, namespace = (backend.environment[f"CUEBOOK_{n}"] for n in ("REDIS_URL", "NAMESPACE"))
    theirs = RedisBackend(url=url, namespace=namespace, use_namespace_prefix_keys=True)
    book.broker.add_middleware(Results(backend=theirs, store_results=True))
    with rebound(book, f"sqlite:///{tmp_path}/fresh.db"), rehearsal.Rehearsal(book) as cuebook:
        with sessions.begin() as session:
            assert session.scalar(sa.text("SELECT sqlite_version()"))
            note.send_with_options(args=(1,), session=session)
        note.send(2)
        assert len(cuebook.drain()) == 2
        note.send(3)
    with redis.Redis.from_url(url) as client:
        ours = f"{namespace}:*"
        assert client.keys(ours) == book.jobs.list() == []
        note.send(4)
        eventually(lambda: client.keys(ours))
    with sessions() as session:
        assert session.scalar(sa.text("SELECT current_database()"))


def test_jobs_run_in_this_thread_with_those_that_they_cause(cuebook):
    threads = []

    @dramatiq.actor(store_results=True)
    def step(n=0):
        threads.append(threading.current_thread())
        return n + 1

    @dramatiq.actor(store_results=True)
    async def last(n):
        return -n

    steps = (step.message() | step.message() | last.message()).run()
    assert [job.actor for job in cuebook.drain()] == ["step", "step", "last"]
    assert (steps.get_result(), threads) == (-2, [threading.current_thread()] * 2)


def test_advance_moves_rates_rests_schedules_and_expiry(cuebook):
    book, answers = cuebook.book, [NotSent(retry_after=30), Snooze(30)]
    metered = book.actor(lambda: None, actor_name="metered", queue_name="metered")

    @book.actor
    def waits():
        if answers:
            raise answers.pop(0)

    def ran(seconds):
        cuebook.advance(seconds)
        return [(job.actor, job.state) for job in cuebook.drain()]

    waits.send(), metered.send_many([metered.message() for _ in range(3)])
    late = waits.send_with_options(delay=9e6, expires_at=datetime.now(UTC) + timedelta(hours=1))
    assert ran(0) == [("metered", "completed")] * 2 + [("waits", "delayed")]
    assert ran(30) == [("waits", "delayed")]
    assert ran(31) == [("metered", "completed"), ("waits", "completed")]
    assert ran(3600) == [("hourly", "completed")]
    assert book.jobs.get(late.message_id).state == "cancelled"


@pytest.mark.parametrize(
    ("moment", "state", "calls"),
    [("before", "completed", 1), ("during", "held", 0), ("after", "held", 1)],
)
def test_a_crash_leaves_what_a_dead_worker_would(cuebook, moment, state, calls):
    made = []
    charge = cuebook.book.actor(lambda: current_job().effect("pay", made.append), actor_name="pay")
    charge.send()
    cuebook.crash(**{moment: "pay"})
    assert outcomes(cuebook.drain()[0]) == ["lost"]
    cuebook.advance(60)
    assert (cuebook.drain()[0].state, len(made)) == (state, calls)


def test_what_would_pass_unnoticed_is_raised(cuebook, monkeypatch):
    book = cuebook.book
    cuebook.crash(after="misspelt")
    with pytest.raises(AssertionError, match="no job came to the crash after effect 'misspelt'"):
        cuebook.drain()

    book.actor(lambda: current_job().effect("x", lambda _: 1 / 0), actor_name="unsure").send()
    with pytest.raises(OutcomeUnknown) as raised:
        cuebook.drain()
    assert isinstance(raised.value.__cause__, ZeroDivisionError)

    @book.actor(deadline=0.01, retry=Retry(attempts=1))
    def slow():
        while book.counts("default")["active"]:
            time.sleep(0.01)

    slow.send()
    with pytest.raises(TimeoutError):
        cuebook.drain()

    monkeypatch.setattr(rehearsal, "_MOST_RUNS", 5)
    again = book.actor(lambda: again.send(), actor_name="again")
    again.send()
    with pytest.raises(WrongState, match="still due after 5 runs"):
        cuebook.drain()
