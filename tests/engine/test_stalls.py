"""One job, hook or log cannot stall the others, and lanes that are idle cost nothing."""

import asyncio
import logging
import sys
import threading
from contextlib import closing

import dramatiq
import pytest
import sqlalchemy as sa

from cuebook import Allowance, Cuebook, Permanent, Policy, Retry, current_job
from cuebook.runtime import claimer
from cuebook.runtime.committer import _Backlog, _Line
from cuebook.runtime.lanes import LaneState
from cuebook.worker import health
from cuebook.worker.worker import runtime_of
from tests.support.backends import only
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually, outcomes, reaches

on_postgres = only("postgres")


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def fail():
    raise Permanent("no")


def runs_all_kinds_of_ending(book, other):
    """Results and retries need their job's row read, as a hook's write does."""
    sent = other.send_many([other.message() for _ in range(10)])
    return all(reaches(book, message, "completed") for message in sent)


def declare_other(book):
    options = {"queue_name": "other", "store_results": True, "retry": Retry(2, backoff=0)}
    return book.actor(lambda: 1 / (current_job().attempt - 1), actor_name="other", **options)


@on_postgres
def test_hooks_that_wait_for_the_applications_rows_hold_up_no_other_job(book, notes):
    tried = set()

    def mark(connection, record):
        tried.add(record.id)
        connection.execute(notes.table.update().values(text=notes.table.c.text + "x"))

    ship, other = book.actor(fail, on_change=mark), declare_other(book)
    with book.engine.begin() as connection:
        notes.add(connection, "")
    with book.worker():
        with book.engine.begin() as connection:
            connection.execute(notes.table.select().with_for_update())
            sent = ship.send_many([ship.message() for _ in range(8)])
            eventually(lambda: len(tried) == 8)
            assert runs_all_kinds_of_ending(book, other)
            assert book.counts("default")["active"] == 8
        assert all(reaches(book, message, "failed") for message in sent)
    assert notes.all() == ["x" * 8]


@on_postgres
def test_a_hook_that_never_returns_holds_only_its_own_job(book, gate):
    clock, began = SkippingClock.of(book), threading.Event()
    ship = book.actor(fail, on_change=lambda connection, record: began.set() or gate.wait())
    other = declare_other(book)
    with book.worker():
        message = ship.send()
        assert began.wait(30)
        assert runs_all_kinds_of_ending(book, other)
        clock.skip(9)
        assert "had not returned" in reaches(book, message, "held").error
        gate.set()


@only("sqlite", "postgres")
def test_the_books_hook_hears_of_every_actor_after_the_actors_own(backend):
    heard = []

    def listener(name):
        return lambda connection, record: heard.append((name, record.actor, record.state))

    async def awaiting():
        fail()

    with closing(Cuebook(on_change=listener("book"))) as book:
        book.migrate()
        book.lane("apart", isolated=True)
        actors = [
            book.actor(fail, actor_name="hooked", on_change=listener("own")),
            dramatiq.actor(fail, actor_name="plain"),
            book.actor(awaiting),
            book.actor(fail, actor_name="isolated", queue_name="apart"),
        ]
        book.jobs.cancel(actors[1].send().message_id)
        with book.worker():
            for actor in [*actors, None]:
                reaches(book, (actor or book.actor(fail, actor_name="late")).send(), "failed")
    assert heard == [
        ("book", "plain", "cancelled"),
        ("own", "hooked", "failed"),
        *(("book", name, "failed") for name in ("hooked", "plain", "awaiting", "isolated", "late")),
    ]


@on_postgres
def test_threads_that_are_stuck_in_transactions_give_up_their_connections(book, gate):
    clock, inside = SkippingClock.of(book), []
    book.lane("default", concurrency=20, retry=Retry(1))

    @book.actor
    def work(hangs):
        with current_job().transaction(complete=not hangs) as connection:
            connection.execute(sa.select(1))
            if hangs:
                inside.append(1)
                gate.wait()

    with book.worker():
        for count in 12, 24, 36:  # which is more than the pool has
            sent = work.send_many([work.message(True) for _ in range(12)])
            eventually(lambda count=count: len(inside) == count)
            clock.skip(301)
            assert all(outcomes(reaches(book, each, "failed")) == ["timeout"] for each in sent)
        reaches(book, work.send(False), "completed")


@only("sqlite")
def test_the_calls_of_async_jobs_overlap(book):
    all_calling = asyncio.Barrier(4)

    @book.actor
    async def work():
        await current_job().aeffect("call", lambda reference: all_calling.wait())

    sent = work.send_many([work.message() for _ in range(4)])
    with book.worker():
        assert all(reaches(book, message, "completed") for message in sent)


@only("sqlite")
def test_a_blocked_log_stops_no_job_and_no_deadline(book, gate, caplog):
    clock, lines = SkippingClock.of(book), []

    class Blocked(logging.Handler):
        def emit(self, record):
            lines.append(record.getMessage())
            gate.wait()

    book.lane("default", retry=Retry(1))
    hang = book.actor(lambda: lines.append("began") or gate.wait(), actor_name="hang")
    other = declare_other(book)
    caplog.set_level(logging.INFO, "cuebook")
    with book.worker() as worker:
        message = hang.send()
        eventually(lambda: lines)
        logging.getLogger("cuebook").addHandler(handler := Blocked())
        try:
            reaches(book, other.send(), "completed")
            eventually(lambda: len(lines) > 1)
            assert runs_all_kinds_of_ending(book, other)
            clock.skip(301)
            assert outcomes(reaches(book, message, "failed")) == ["timeout"]
            eventually(lambda: health.ailment(runtime_of(worker)) is None)
            gate.set()
            eventually(lambda: sum("job completed" in line for line in lines) == 11)
        finally:
            gate.set()
            logging.getLogger("cuebook").removeHandler(handler)


@only("postgres", "postgres+redis")
def test_500_idle_lanes_need_few_connections_threads_and_queries(book, monkeypatch):
    for number in range(500):
        book.lane(f"lane{number}", concurrency=1)
        last = book.actor(lambda: None, actor_name=f"actor{number}", queue_name=f"lane{number}")
    surveys, reads, soonest, head = [], [], claimer.soonest, LaneState.head
    monkeypatch.setattr(claimer, "soonest", lambda *args: surveys.append(1) or soonest(*args))
    monkeypatch.setattr(LaneState, "head", lambda *args: reads.append(1) or head(*args))
    clock, threads = SkippingClock.of(book), threading.active_count()
    with book.worker():
        eventually(lambda: clock.skip(1) or len(surveys) >= 10)
        assert reads == []
        assert threading.active_count() - threads < 25
        with book.engine.connect() as connection:
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            count = f"SELECT count(*) FROM pg_stat_activity WHERE {others}"
            assert connection.exec_driver_sql(count).scalar() <= 10
        reaches(book, last.send(), "completed")


def test_a_write_that_must_go_alone_is_not_passed_over_for_ever_by_later_ones():
    line, alone = _Line(1, patience=0), _Backlog(None, [], failures=2)
    earlier, later = _Backlog(None, []), _Backlog(None, [])
    line.waiting += [earlier, alone]
    assert line.take(0) == [earlier]
    line.waiting.append(later)
    assert [line.take(0), line.take(0)] == [[alone], [later]]


@only("sqlite")
def test_a_hook_that_blocks_after_the_ending_keeps_no_other_job_from_a_thread(book, gate):
    began = threading.Event()

    class Blocks(dramatiq.Middleware):
        def after_ack(self, broker, message):
            if message.args == ("block",):
                began.set()
                gate.wait()

    book.broker.add_middleware(Blocks())
    book.lane("default", concurrency=1, deadline=60)
    clock, work = SkippingClock.of(book), book.actor(lambda how: None, actor_name="work")
    with book.worker():
        reaches(book, work.send("block"), "completed")
        assert began.wait(30)
        clock.skip(61)
        reaches(book, work.send("pass"), "completed")
        gate.set()


@only("sqlite")
def test_a_policy_that_exits_as_a_lane_claims_does_not_stop_the_lane(book):
    exits = [1]

    class Exits(Policy):
        lanes = ("default",)

        def limit_claims(self, connection, lane, wanted):
            return sys.exit(exits.pop()) if exits else Allowance(wanted)

    book.broker.add_middleware(Exits())
    work = book.actor(lambda: None, actor_name="work")
    with book.worker():
        reaches(book, work.send(), "completed")
    assert not exits


@only("sqlite")
def test_a_policy_that_exits_over_a_failed_completion_does_not_keep_the_job_active(book):
    class Exits(Policy):
        def classify(self, job, error):
            sys.exit(1)

    @book.actor(retry=Retry(attempts=1))
    def work():
        current_job().write_on_completion(sa.text("DELETE FROM nowhere"))

    book.broker.add_middleware(Exits())
    with book.worker():
        assert "nowhere" in reaches(book, work.send(), "failed").error


@only("sqlite")
def test_a_rule_that_exits_over_a_timeout_does_not_keep_the_job_active(book, gate):
    work = book.actor(
        lambda: gate.wait(), actor_name="work", deadline=0.05, retry_when=lambda *_: sys.exit(1)
    )
    with book.worker():
        message = work.send()
        eventually(lambda: "timeout" in outcomes(book.jobs.get(message.message_id)))
        gate.set()


@only("sqlite")
def test_a_worker_that_can_start_no_more_threads_goes_on_with_those_that_it_has(
    book, monkeypatch, caplog
):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    actors = [book.actor(lambda: None, actor_name=name, queue_name=name) for name in "abc"]
    with book.worker() as worker:
        reaches(book, actors[0].send(), "completed")
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            with book.transaction():
                sent = [actor.send() for actor in actors for _ in range(2)]
            assert all(reaches(book, message, "completed") for message in sent)
            helpers, ran, go = runtime_of(worker).helpers, [], threading.Event()
            for _ in range(20):
                helpers.submit(lambda: ran.append(go.wait(30)))
            go.set()
            eventually(lambda: len(ran) == 20)
    assert "cannot start a thread" in caplog.text


@only("sqlite")
def test_a_lane_that_gains_a_plain_actor_in_mid_claim_counts_its_threads(book, gate):
    asked = threading.Event()

    class Slow(Policy):
        def limits(self, lane):
            asked.set()
            return not gate.wait()

    @book.actor
    async def awaits():
        pass

    book.broker.add_middleware(Slow())
    with book.worker() as worker:
        coordinator, message = runtime_of(worker).coordinator, awaits.send()
        assert asked.wait(30)
        book.actor(lambda: None, actor_name="plain")
        eventually(lambda: coordinator.claimer.lanes["default"].needs_threads)
        gate.set()
        reaches(book, message, "completed")
        eventually(lambda: coordinator.slots.free_threads == coordinator.slots.threads)
