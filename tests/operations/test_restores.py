"""A ledger that goes back in time repeats no call on its own, and mixes up no jobs."""

import asyncio
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psycopg
import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from cuebook import (
    ClaimLost,
    Cuebook,
    LedgerUnavailable,
    NotSent,
    OutcomeUnknown,
    Permanent,
    Retry,
    current_job,
)
from cuebook.job.job import attempt_of
from cuebook.model.effects import Call, CallOutcome, IfUnknown
from cuebook.model.jobs import Claim
from cuebook.operations.status import read_status
from cuebook.persistence import tables
from cuebook.persistence.jobs.batched_writes import Kind, Write
from cuebook.persistence.jobs.locking import lock_jobs
from cuebook.persistence.jobs.settling import ACCEPTED, settle
from cuebook.persistence.sql import Now
from cuebook.persistence.upkeep import restores as stored
from cuebook.persistence.upkeep import schedules, workers
from cuebook.runtime.maintenance import call_memory, restores
from cuebook.scheduler.firing import ScheduleFirer
from cuebook.scheduler.metrics import LedgerCollector
from cuebook.web import create_app
from cuebook.web.dashboard.attention import concerns
from cuebook.worker import health
from tests.support.backends import only
from tests.support.clock import SkippingClock
from tests.support.proxy import Proxy
from tests.support.servers import Postgres
from tests.support.waiting import eventually, look_for_jobs, reaches, runs

BY_A_HOOK = ["a failure", "a hold", "expiry", "lost lease"]


class Provider:
    """Declares an actor for each `if_unknown`, and counts the calls that each job makes."""

    def __init__(self, book, lane="default"):
        self.calls, self.known, self.claimed = Counter(), {}, []
        for policy in "hold", "repeat", self.known.get:
            name = policy if isinstance(policy, str) else "lookup"
            work = self._work(policy)
            setattr(self, name, book.actor(work, actor_name=f"{lane}-{name}", queue_name=lane))

    def _work(self, policy):
        def work(n):
            def call(reference):
                self.calls[n] += 1
                return self.known.setdefault(reference, f"receipt {n}")

            def before(connection):
                self.claimed.append(n)

            current_job().effect("pay", call, policy, settle_after=0, before=before)

        return work


@pytest.fixture
def backup(book, backend):
    """Gives a function that takes a backup, and returns one that restores it under the book."""

    def of_sqlite():
        def copy(source, target):
            with closing(source), closing(target):
                source.backup(target)

        live = backend.database_url.removeprefix("sqlite:///")
        copy(sqlite3.connect(live), sqlite3.connect(f"{live}.bak"))
        return lambda: copy(sqlite3.connect(f"{live}.bak"), sqlite3.connect(live, timeout=30))

    def of_postgres():
        tables = sa.MetaData()
        with book.transaction(isolation="repeatable read") as connection:
            tables.reflect(connection)
            rows = {
                t: connection.execute(t.select()).mappings().all() for t in tables.sorted_tables
            }

        def restore():
            with book.transaction() as connection:
                connection.exec_driver_sql(f"TRUNCATE {', '.join(tables.tables)}")
                for table in filter(rows.get, rows):
                    connection.execute(table.insert(), rows[table])
                rewind = "setval('cuebook_jobs_number_seq', coalesce(max(number), 0) + 1, false)"
                connection.exec_driver_sql(f"SELECT {rewind} FROM cuebook_jobs")

        return lambda: eventually(lambda: succeeds(restore))  # it may lose a deadlock

    return of_sqlite if backend.name == "sqlite" else of_postgres


def succeeds(function, *arguments, **options):
    try:
        return function(*arguments, **options) or True
    except LedgerUnavailable:
        return False


def test_after_the_command_each_effects_policy_decides(cli, book, backup):
    provider = Provider(book)
    made = [provider.hold.send(1), provider.repeat.send(2), provider.lookup.send(3)]
    restore = backup()
    with book.worker():
        for message in made:
            reaches(book, message, "completed")
    restore()
    never_made = provider.lookup.send(4)
    assert "Unfinished jobs marked: 4" in cli("restored --reason 'from the backup'")
    later = provider.hold.send(5)
    with book.worker():
        held = reaches(book, made[0], "held")
        for message in *made[1:], never_made, later:
            reaches(book, message, "completed")
        assert provider.calls == {1: 1, 2: 2, 3: 1, 4: 1, 5: 1}
        assert "went back in time" in held.error
        assert (held.effects["pay"].state, held.effects["pay"].calls) == ("unknown", 0)
        assert held.effects["pay"].reference in provider.known
        book.jobs.resolve(held.id, "pay", happened=True)
        reaches(book, made[0], "completed")
    assert (provider.calls[1], provider.claimed.count(1)) == (1, 2)


@only("sqlite", "postgres")
def test_a_call_that_was_refused_before_the_backup_is_in_doubt_too(cli, book):
    calls = []

    @book.actor(retry=Retry(backoff=3600))
    def pay():
        def call(reference):
            calls.append(reference)
            raise NotSent

        current_job().effect("done", str)
        current_job().effect("pay", call)

    with book.worker():
        reaches(book, message := pay.send(), "delayed")
        cli("restored")
        book.jobs.retry(message.message_id)
        effects = reaches(book, message, "held").effects
    assert (len(calls), effects["done"].state, effects["pay"].state) == (1, "happened", "unknown")


@only("sqlite", "postgres")
def test_lifting_releases_a_lane_or_all(cli, book):
    sms, mail = Provider(book, "sms"), Provider(book, "mail")
    texts, letter = [sms.hold.send(n) for n in range(3)], mail.hold.send(0)
    not_begun = sms.hold.send_with_options(args=(9,), delay=10**7)
    really_unknown = book.actor(
        lambda: current_job().effect("pay", lambda reference: 1 / 0), queue_name="sms"
    ).send()
    with book.worker(["sms"]):
        reaches(book, really_unknown, "held")
        for message in texts:
            reaches(book, message, "completed")
    texts = [sms.hold.send(n) for n in range(3, 6)]
    cli("restored")
    with book.worker():
        for message in *texts, letter:
            reaches(book, message, "held")
        assert "Jobs released: 3" in cli("restored --lift --lane sms --by sam")
        book.jobs.retry(not_begun.message_id)
        records = [reaches(book, message, "completed") for message in (*texts, not_begun)]
        assert (records[0].attempts, records[0].actions[0].by) == (1, "sam")
        assert cli("status --json")["restore"]["lifted_lanes"] == ["sms"]
        assert book.jobs.get(letter.message_id).state == "held"
        assert "Jobs released: 1" in cli("restored --lift")
        reaches(book, letter, "completed")
    assert book.jobs.get(really_unknown.message_id).state == "held"
    assert (set(sms.calls.values()), cli("status --json")["restore"]) == ({1}, None)
    assert "--lift" in cli("restored --lane sms", 2)


def test_a_survivor_marks_the_ledger_and_writes_back(cli, book, backup, caplog, monkeypatch):
    monkeypatch.setattr(call_memory, "MOST_CALLS", 3)
    monkeypatch.setattr(health, "PERIOD", 0.1)
    provider = Provider(book)
    book.lane("default", concurrency=1)
    forgotten, *remembered = [provider.hold.send(n) for n in range(3)]
    restore = backup()
    with book.worker():
        reaches(book, lost := provider.hold.send(3), "completed")
        restore()
        reaches(book, forgotten, "held")
        later = provider.hold.send(4)
        records = [reaches(book, message, "completed") for message in (*remembered, later)]
        eventually(lambda: "healthy, but the ledger went back in time" in cli("health"))
    assert provider.calls == dict.fromkeys(range(5), 1)
    assert [record.effects["pay"].result for record in records] == [
        f"receipt {n}" for n in (1, 2, 4)
    ]
    assert Counter(provider.claimed) == {0: 2, 1: 2, 2: 2, 3: 1, 4: 1}  # again where it was undone
    assert "the ledger went back in time calls_to_write_back=2" in caplog.text
    assert f"has lost a job that made a call job={lost.message_id}" in caplog.text

    ledger = book.broker.ledger
    metrics = LedgerCollector(ledger.database.short_pool, ledger.catalog).collect()
    assert [m.samples[0].value for m in metrics if m.name == "cuebook_ledger_restored"] == [1]
    assert concerns(read_status(ledger), [], 1000)[0].what == "The ledger went back in time"
    assert "went back in time" in TestClient(create_app(book)).get("/healthz").json()["notice"]
    assert cli("status").startswith("Attention: the ledger went back in time")


@only("sqlite", "postgres")
def test_a_survivor_marks_before_it_compares_its_calls(book, backup, monkeypatch):
    """Comparing them all can outlast the 3 s for which other workers wait."""
    provider, marks, read = Provider(book), [], restores.read_calls_by_job

    def read_and_note(*arguments):
        marks.append(read_status(book.broker.ledger)["restore"])
        return read(*arguments)

    monkeypatch.setattr(restores, "read_calls_by_job", read_and_note)
    with book.worker():
        for n in range(2):  # the second time, there is a mark already
            restore, earlier = backup(), read_status(book.broker.ledger)["restore"]
            reaches(book, provider.hold.send(n), "completed")
            marks.clear()
            restore()
            assert eventually(marks.copy)[0] not in (None, earlier)
            reaches(book, provider.hold.send(n + 10), "completed")


@only("sqlite", "postgres")
def test_a_result_that_is_written_back_late_releases_its_job(cli, book, backup):
    book.lane("default", concurrency=1)
    calls, answer = [], threading.Event()

    @book.actor
    def pay():
        current_job().effect("pay", lambda ref: calls.append(ref) or (answer.wait(30) and "paid"))

    message, restore = pay.send(), backup()
    with book.worker():
        eventually(lambda: calls)
        restore()
        eventually(lambda: book.jobs.get(message.message_id).effects)
        with book.worker():
            reaches(book, message, "held")
            answer.set()
            record = reaches(book, message, "completed")
    assert (len(calls), record.effects["pay"].result) == (1, "paid")


@pytest.fixture
def _patient_roll_call(monkeypatch):
    """After a failover, wait for every registered worker to answer, and for nothing else."""
    monkeypatch.setattr(stored, "ROLL_CALL_MS", 60_000)
    monkeypatch.setattr(stored, "_BEAT_MS", 60_000)
    monkeypatch.setattr(stored, "QUIET_MS", 0)


class Cluster(ExitStack):
    """A primary behind a name, and a book that knows only the name."""

    def __enter__(self):
        self.primary = self.enter_context(Postgres())
        self.name = self.enter_context(Proxy(self.primary.url))
        self.book = self.enter_context(closing(Cuebook(self.name.url)))
        self.book.migrate()
        return self

    def fail_over(self, standby):
        self.primary.stop()
        standby.promote()
        self.name.point_at(standby.url)


def test_an_old_attempt_touches_no_job_that_took_its_number(redis_server, monkeypatch, tmp_path):
    monkeypatch.setenv("CUEBOOK_REDIS_URL", redis_server.url)
    monkeypatch.setenv("CUEBOOK_NAMESPACE", tmp_path.name)
    gates, began, refused = {"old": threading.Event(), "new": threading.Event()}, [], []
    with Cluster() as cluster:
        book = cluster.book
        book.lane("default", lease=3)

        def wait(age):
            began.append(age)
            gates[age].wait(60)

        @book.actor
        def charge(age):
            current_job().effect("charge", lambda ref: wait(age) or 1 / (age == "old"))

        @book.actor
        def credit(age):
            job = current_job()
            job.progress(len(began) + 1 if age == "old" else 0)
            wait(age)
            try:
                with job.transaction(complete=True):
                    pass
            except ClaimLost:
                refused.append(age)

        plain = book.actor(wait)
        standby = cluster.enter_context(cluster.primary.replica(streaming=False))
        with book.worker():
            for actor in charge, credit, plain:
                actor.send("old")
            eventually(lambda: len(began) == 3)
            cluster.fail_over(standby)
            new = [eventually(lambda a=a: succeeds(a.send, "new")) for a in (charge, credit, plain)]
            eventually(lambda: len(began) == 6)
            gates["old"].set()
            eventually(lambda: refused == ["old"])
            reaches(book, book.actor(print).send(), "completed")
            records = [book.jobs.get(message.message_id) for message in new]
            assert [record.state for record in records] == ["active"] * 3
            assert records[1].progress in (None, (0, None))
            gates["new"].set()
            assert reaches(book, new[0], "held").effects["charge"].state == "unknown"
            for message in new[1:]:
                assert runs(reaches(book, message, "completed")) == ["completed"]
        with book.transaction() as connection:
            assert connection.scalar(sa.text("SELECT min(number) FROM cuebook_jobs")) == 1


@pytest.mark.usefixtures("_patient_roll_call")
def test_a_failover_that_loses_nothing_marks_nothing():
    with Cluster() as cluster:
        book, provider = cluster.book, Provider(cluster.book)
        standby = cluster.enter_context(cluster.primary.replica())
        with book.worker():
            reaches(book, provider.hold.send(1), "completed")
            backlog = provider.hold.send_with_options(args=(2,), delay=10**7)
            cluster.fail_over(standby)  # a clean stop waits for the standby to catch up
            eventually(lambda: succeeds(book.jobs.retry, backlog.message_id))
            reaches(book, backlog, "completed")
        assert read_status(book.broker.ledger)["restore"] is None


@pytest.mark.usefixtures("_patient_roll_call")
def test_a_claim_that_a_failover_brings_back_makes_no_call():
    """The replica has a cut-off worker's claims, and not that another worker then did the jobs."""
    calls, began, woken = Counter(), [], threading.Event()

    def declare(book, wait, lease):
        book.lane("default", lease=lease, retry=Retry(backoff=0))

        @book.actor
        def pay(with_before):
            wait()
            before = (lambda connection: None) if with_before else None
            current_job().effect("pay", lambda ref: calls.update([with_before]), before=before)

        return pay

    with Cluster() as cluster:
        link = cluster.enter_context(Proxy(cluster.primary.url))
        cut_off = cluster.enter_context(closing(Cuebook(link.url)))
        declare(cut_off, lambda: began.append(1) or woken.wait(60), lease=60)
        book, pay = cluster.book, declare(cluster.book, lambda: None, lease=3)
        messages, clock = [pay.send(False), pay.send(True)], SkippingClock.of(book)
        with cut_off.worker():
            eventually(lambda: len(began) == 2)
            with book.worker():
                standby = cluster.enter_context(cluster.primary.replica(streaming=False))
                link.cut()
                with book.transaction() as connection:  # as once the leases have run out
                    connection.execute(tables.jobs.update().values(lease_until=1))
                clock.skip(1)  # past the grace that a new worker gives the others
                for message in messages:
                    reaches(book, message, "completed")
                cluster.primary.stop()
                standby.promote()
                link.point_at(standby.url)
                link.restore()
                woken.set()
                eventually(lambda: succeeds(cut_off.jobs.get, messages[0].message_id))
                cluster.name.point_at(standby.url)  # the worker that knows of the loss comes second
                eventually(lambda: succeeds(book.jobs.get, messages[0].message_id))
                for message in messages:
                    reaches(cut_off, message, "completed")
    assert calls == {False: 1, True: 1}


@only("sqlite", "postgres")
@pytest.mark.parametrize("before", [None, lambda connection: None], ids=["alone", "with before"])
def test_the_mark_binds_a_job_that_is_running(cli, book, before):
    calls, began, marked = [], threading.Event(), threading.Event()

    @book.actor(retry=Retry(1))
    def pay():
        began.set()
        marked.wait(30)
        current_job().effect("pay", calls.append, before=before)

    with book.worker():
        message = pay.send()
        assert began.wait(30)
        cli("restored")
        marked.set()
        record = reaches(book, message, "held")
    assert (calls, record.attempts) == ([], 1)
    assert "went back in time" in record.error


@only("sqlite", "postgres")
@pytest.mark.parametrize("how", ["send", "pipeline", "callback", "on_change"])
def test_a_job_that_a_marked_one_sends_again_is_marked_too(cli, book, backup, how):
    calls = []
    child = book.actor(lambda *_: current_job().effect("pay", calls.append), actor_name="child")

    def tell(connection, record):
        child.send()

    @book.actor(on_change=tell if how == "on_change" else None)
    def parent():
        if how == "send":
            child.send()
        elif how == "on_change":
            raise Permanent

    def children():
        return [job.state for job in book.jobs.list() if job.actor == "child"]

    if how == "pipeline":
        book.send(parent.message() | child.message())
    else:
        parent.send_with_options(**{"on_success": child} if how == "callback" else {})
    restore = backup()
    with book.worker():
        eventually(lambda: children() == ["completed"])
    restore()
    cli("restored")
    with book.worker():
        eventually(lambda: children() == ["held"])
        assert len(calls) == 1
        cli("restored --lift")
        eventually(lambda: children() == ["completed"])
    assert len(calls) == 2


@only("sqlite", "postgres")
@pytest.mark.parametrize(
    "how", ["pipeline", "on_failure", "undo", "transaction", "the driver's", *BY_A_HOOK]
)
def test_no_job_sends_another_before_the_mark_can_be_made(book, monkeypatch, how):
    """After a failover a mark comes a moment late, and spares the jobs that are newer than it."""
    calls, began, go, refused = [], threading.Event(), threading.Event(), threading.Event()
    child = book.actor(lambda *_: current_job().effect("pay", calls.append), actor_name="child")
    is_watched, ask = how in BY_A_HOOK, stored._last_marked

    def noting_refusals(connection):
        if tuple((answer := ask(connection))[0]) == (None,):
            refused.set()
        return answer

    @book.actor(on_change=(lambda *_: child.send()) if is_watched else None, retry=Retry(1))
    def parent():
        if how == "undo":
            current_job().step("reserve", str, undo=child.message())
        elif how == "a hold":
            with suppress(OutcomeUnknown):
                current_job().effect("call", lambda reference: 1 / 0)
        began.set()
        go.wait(30)
        if how in ("transaction", "the driver's"):
            with current_job().transaction(complete=True) as connection:
                raw = connection.connection.driver_connection
                book.send(child.message(), session=None if how == "transaction" else raw)
        elif how not in ("pipeline", "a hold"):
            raise Permanent

    def children():
        return [job.state for job in book.jobs.list() if job.actor == "child"]

    def change(table, **values):
        with book.transaction() as connection:
            connection.execute(table.update().values(**values))

    options = {"on_failure": child} if how == "on_failure" else {}
    idle = {"expiry": {"expires_at": 1}, "lost lease": {"state": "active", "lease_until": 1}}
    message = parent.message_with_options(**options, delay=10**7 * (how in idle))
    book.send(message | child.message() if how == "pipeline" else message)
    book.lane("default", lease=3)
    clock = SkippingClock.of(book)
    monkeypatch.setattr(stored, "_last_marked", noting_refusals)
    with book.worker():
        assert how in idle or began.wait(30)
        change(tables.ledger, quiet_until=Now() + 10**7)
        if how in idle:
            change(tables.jobs, **idle[how], attempts=1, worker="gone", started_at=1)
            clock.skip(1)  # past the grace that a new worker gives the others
        go.set()
        eventually(lambda: refused.is_set() or children())
        with book.transaction() as connection:
            lost_at = connection.scalar(sa.select(sa.func.min(tables.jobs.c.created_at)))
            stored.mark(connection, "a survivor", lost_at)
        change(tables.ledger, quiet_until=0)
        eventually(lambda: children() in (["held"], ["completed"]))
    assert (children(), calls) == (["held"], [])


@only("sqlite", "postgres")
def test_a_late_result_tells_no_hook_before_the_mark_can_be_made(book):
    calls, ledger = [], book.broker.ledger
    child = book.actor(lambda: current_job().effect("pay", calls.append), actor_name="child")

    @book.actor(on_change=lambda _, record: record.state == "held" or child.send())
    def parent():
        current_job().effect("call", lambda reference: 1 / 0)

    def children():
        return [job.state for job in book.jobs.list() if job.actor == "child"]

    def report():
        with book.transaction() as connection:
            (job,) = lock_jobs(connection, [1])
            (call,) = job.calls.values()
            claim = Claim(1, call.fence, job.id, "", "", None, 0, 0, 0, "")
            late = Write(Kind.REPORT, claim, call.answered(CallOutcome.HAPPENED, "1"))
            return settle(ledger, connection, [late])

    with book.worker():
        reaches(book, parent.send(), "held")
    with book.transaction() as connection:
        connection.execute(tables.ledger.update().values(quiet_until=Now() + 10**7))
        connection.execute(tables.jobs.update().values(watched=False))  # as before a new hook
    assert report() == [None]
    with book.transaction() as connection:
        stored.mark(connection, "a survivor")
        connection.execute(tables.ledger.update().values(quiet_until=0))
    assert report() == [ACCEPTED]
    with book.worker():
        eventually(lambda: children() in (["held"], ["completed"]))
    assert (children(), calls) == (["held"], [])


@only("postgres")
def test_a_transaction_that_began_in_the_quiet_spell_cannot_tell_of_a_mark(book):
    book.actor(print)
    book.worker().start().stop()
    with book.transaction(isolation="repeatable read") as connection:
        connection.exec_driver_sql("SELECT pg_sleep(0.01)")
        connection.execute(tables.ledger.update().values(quiet_until=Now()))
        assert stored.marked_since(connection, []) is None
    with book.transaction() as connection:
        assert stored.marked_since(connection, []) == set()


@only("sqlite", "postgres")
@pytest.mark.parametrize("is_marked_first", [True, False])
def test_a_tick_that_may_have_fired_before_is_marked(cli, book, is_marked_first):
    calls = []
    bill = book.actor(lambda: current_job().effect("pay", calls.append), actor_name="bill")
    book.schedule("billing", bill, every=3600, run_now=True)
    ledger = book.broker.ledger
    if is_marked_first:
        cli("restored")
    ScheduleFirer(book.broker, ledger.database.short_pool).fire_due()
    if not is_marked_first:
        with ledger.database.transaction() as connection:
            stored.mark(connection, "a survivor", lost_at=0)
    with book.worker():
        eventually(lambda: book.counts("default")["held"])
        reaches(book, bill.send(), "completed")
    assert len(calls) == 1


@only("postgres")
def test_a_tick_that_commits_just_after_the_mark_is_marked(book, monkeypatch):
    calls, pool, advance = [], book.broker.ledger.database.short_pool, schedules.advance
    bill = book.actor(lambda: current_job().effect("pay", calls.append), actor_name="bill")
    book.schedule("billing", bill, every=3600, run_now=True)

    def mark_meanwhile(*arguments):
        advance(*arguments)
        with pool.transaction() as other:
            stored.mark(other, "a survivor", lost_at=0)

    monkeypatch.setattr(schedules, "advance", mark_meanwhile)
    ScheduleFirer(book.broker, pool).fire_due()
    with book.worker():
        eventually(lambda: [job.state for job in book.jobs.list()] in (["held"], ["completed"]))
    assert not calls


@only("sqlite", "postgres")
def test_a_stranded_job_is_not_cancelled_before_its_hook_may_send(book):
    calls, pool = [], book.broker.ledger.database.short_pool
    child = book.actor(lambda: current_job().effect("pay", calls.append), actor_name="child")
    bill = book.actor(lambda: None, actor_name="bill", on_change=lambda *_: child.send())
    book.schedule("billing", bill, every=3600, run_now=True)
    ScheduleFirer(book.broker, pool).fire_due()
    with book.transaction() as connection:
        connection.execute(tables.jobs.update().values(lane="former"))
        connection.execute(tables.schedules.update().values(next_at=1))

    def fire():
        ScheduleFirer(book.broker, pool).fire_due()
        return sorted(job.actor for job in book.jobs.list())

    assert fire() == ["bill"]  # since no worker has checked this server
    with book.transaction() as connection:
        stored.mark(connection, "a survivor")
    with book.worker():
        eventually(lambda: fire() == ["bill", "bill", "child"])
        eventually(lambda: book.counts("default")["held"] or calls)
    assert not calls


@only("sqlite", "postgres")
def test_a_ledger_whose_tables_were_emptied_still_works(book):
    provider = Provider(book)
    with book.transaction() as connection:
        for table in reversed(tables.metadata.sorted_tables):
            connection.execute(table.delete())
    with book.worker():
        reaches(book, provider.hold.send(1), "completed")


@only("postgres")
def test_the_quiet_spell_lasts_until_the_live_workers_have_checked_the_new_server(book):
    def quiet_after(server, worker):
        with book.transaction() as connection:
            stored.note_server(connection, server, worker)
            return stored.look(connection, 0).quiet_ms

    def register(name, age_ms):
        with book.transaction() as connection:
            workers.record_beat(
                connection, workers.WorkerStatus(name, "", "", [], [], 0, False, 0), 1
            )
            own = tables.workers.update().where(tables.workers.c.name == name)
            connection.execute(own.values(beat_at=tables.workers.c.beat_at - age_ms))

    for name, age_ms in ("first", 0), ("second", 0), ("dead", 20_000):
        register(name, age_ms)
    assert quiet_after("old", "first") <= 0
    assert stored.QUIET_MS < quiet_after("new", "first") <= stored.ROLL_CALL_MS
    assert quiet_after("new", "newcomer") > stored.QUIET_MS
    assert quiet_after("new", "second") <= stored.QUIET_MS


@only("sqlite", "postgres")
def test_old_checkpoints_are_pruned(book):
    c, day = tables.checkpoints.c, 86_400_000
    with book.transaction() as connection:
        for token, age in (1, 8 * day), (2, day), (10, day), (11, 0), (12, day):
            connection.execute(tables.checkpoints.insert().values(token=token, at=Now() - age))
        stored.prune_checkpoints(connection)
        assert stored.prune_own_checkpoints(connection, first=10, latest=12) == 10
        assert connection.scalars(sa.select(c.token).order_by(c.token)).all() == [2, 11, 12]


@pytest.mark.usefixtures("_patient_roll_call")
def test_a_survivor_whose_primary_went_silent_is_waited_for():
    with Cluster() as cluster:
        book, provider = cluster.book, Provider(cluster.book)
        backlog = provider.hold.send(1)
        book.lanes.pause("default")
        with book.worker():
            standby = cluster.enter_context(cluster.primary.replica(streaming=False))
            book.lanes.resume("default")
            reaches(book, backlog, "completed")
            cluster.name.stall()
            standby.promote()
            newcomer = cluster.enter_context(closing(Cuebook(standby.url)))
            others = Provider(newcomer)
            newcomer.lanes.resume("default")
            with newcomer.worker():
                look_for_jobs(newcomer)
                assert newcomer.jobs.get(backlog.message_id).attempts == 0
                cluster.name.point_at(standby.url)
                cluster.name.cut()
                cluster.name.restore()
                record = reaches(newcomer, backlog, "completed")
    assert (provider.calls, others.calls) == ({1: 1}, {})
    assert record.effects["pay"].result == "receipt 1"


@pytest.mark.usefixtures("_patient_roll_call")
@pytest.mark.parametrize("restarts", [False, True])
def test_a_call_of_a_locked_job_is_written_back_later_and_is_no_new_loss(caplog, restarts):
    with Cluster() as cluster:
        book, provider = cluster.book, Provider(cluster.book)
        backlog = provider.hold.send(1)
        book.lanes.pause("default")
        with book.worker():
            standby = cluster.enter_context(cluster.primary.replica(streaming=False))
            book.lanes.resume("default")
            reaches(book, backlog, "completed")
            cluster.primary.stop()
            standby.promote()
            with closing(psycopg.connect(standby.url)) as locker:
                locker.execute("SELECT FROM cuebook_jobs FOR UPDATE")
                with closing(Cuebook(standby.url)) as producer:
                    later = Provider(producer).hold.send(2)
                cluster.name.point_at(standby.url)
                eventually(lambda: succeeds(book.lanes.resume, "default"))
                reaches(book, later, "completed")
                assert f"is waiting to be written back job={backlog.message_id}" in caplog.text
                if restarts:
                    standby.stop()
                    standby.start()
            eventually(lambda: succeeds(book.jobs.get, backlog.message_id))
            reaches(book, backlog, "completed")
            eventually(lambda: "were written back left=0" in caplog.text)
        with book.transaction() as connection:
            assert stored.read_restore(connection).last_marked == 1
    assert provider.calls == {1: 1, 2: 1}


def survivor_of_one_lost_call(book):
    message, ledger = Provider(book).hold.send(1), book.broker.ledger
    watch = restores.RestoreWatch(ledger, "a survivor", [ledger.database.short_pool])
    claim = Claim(1, 7, message.message_id, "", "", None, 0, 0, 0, "")
    watch.memory.add([Write(Kind.MARK, claim, Call(7, 0, "pay", "r", IfUnknown.HOLD, 0))])
    watch.last = watch.last._replace(server="the old primary")
    return watch


@only("postgres")
def test_a_mark_that_is_lost_before_the_next_checkpoint_is_made_again(book, monkeypatch):
    """All that the ledger lost is one call, and its job is locked."""
    watch, ledger = survivor_of_one_lost_call(book), book.broker.ledger

    def fail_over_again(connection, *_):
        raise LedgerUnavailable("the server has changed again")

    with closing(Cuebook()) as other, other.transaction() as locker:
        lock_jobs(locker, [1])
        with monkeypatch.context() as patch:
            patch.setattr(stored, "note_server", fail_over_again)
            assert not succeeds(watch.check)
        with ledger.database.transaction() as connection:
            connection.execute(tables.ledger.update().values(restored_at=None, last_marked=None))
        watch.check()
    assert watch.restore.last_marked == 1


@only("postgres")
def test_a_waiting_call_that_memory_has_dropped_outlives_another_change_of_server(book, caplog):
    watch = survivor_of_one_lost_call(book)
    with closing(Cuebook()) as other, other.transaction() as locker:
        lock_jobs(locker, [1])
        watch.check()
    caplog.clear()
    watch.memory = call_memory.CallMemory()
    watch.last = watch.last._replace(server="the next primary")
    watch.check()
    (record,) = book.jobs.list()
    assert book.jobs.get(record.id).effects["pay"].state == "unknown"
    assert "went back in time" not in caplog.text


@only("sqlite", "postgres")
def test_a_call_that_was_cancelled_as_it_was_marked_is_not_written_back(book, backup):
    """A cancel waits for one effect, and so lands as the next waits for its mark."""

    @book.actor
    async def order():
        async def reserve(reference):
            await asyncio.to_thread(book.jobs.cancel, job.id)
            await asyncio.to_thread(eventually, lambda: attempt_of(job)._deferred)

        job = current_job()
        await job.aeffect("reserve", reserve)
        await job.aeffect("charge", lambda reference: asyncio.sleep(0))

    message = order.send()
    book.lanes.pause("default")  # so that the restored job does not run again
    restore = backup()
    book.lanes.resume("default")
    with book.worker():
        assert reaches(book, message, "cancelled").effects["charge"].state == "not_happened"
        restore()
        assert list(eventually(lambda: book.jobs.get(message.message_id).effects)) == ["reserve"]


@only("sqlite", "postgres")
def test_a_cancel_that_a_running_job_has_heard_outlasts_a_restore(book, backup):
    heard, restored = threading.Event(), threading.Event()

    @book.actor
    async def order():
        try:
            await asyncio.Event().wait()
        finally:
            heard.set()
            await asyncio.to_thread(restored.wait, 30)

    message = order.send()
    with book.worker():
        reaches(book, message, "active")
        restore = backup()
        book.jobs.cancel(message.message_id)
        assert heard.wait(30)
        restore()
        assert not book.jobs.get(message.message_id).cancel_requested
        restored.set()
        assert runs(reaches(book, message, "cancelled")) == ["cancelled"]


@only("sqlite", "postgres")
@pytest.mark.parametrize("fate", [CallOutcome.NOT_SENT, CallOutcome.REJECTED])
@pytest.mark.parametrize("loses_reply", [False, True])
def test_a_refusal_that_overtakes_the_writing_back_of_its_call_is_kept(
    book, monkeypatch, fate, loses_reply
):
    watch, ledger = survivor_of_one_lost_call(book), book.broker.ledger
    (lost,) = watch.memory.calls()
    claim = Claim(1, 7, lost.id, "", "", None, 0, 0, 0, "")
    refusal = Write(Kind.REPORT, claim, lost.call.answered(fate))

    def refuse_and_write_back(calls):
        monkeypatch.delattr(watch, "_report")
        watch.memory.add([refusal])
        with ledger.database.short_pool.transaction() as connection:
            assert settle(ledger, connection, [refusal]) == [ACCEPTED]
        busy = watch._report(calls)
        if loses_reply:
            raise LedgerUnavailable("the connection was cut")
        return busy

    monkeypatch.setattr(watch, "_report", refuse_and_write_back)
    assert succeeds(watch.check) is not loses_reply
    if loses_reply:
        watch.check()
    assert book.jobs.get(lost.id).effects["pay"].state == "not_happened"


def test_a_repeated_send_waits_for_the_synchronous_standby():
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    with Cluster() as cluster, ThreadPoolExecutor(1) as sender:
        actor = cluster.book.actor(print)
        standby = cluster.enter_context(cluster.primary.replica())
        cluster.primary.set("synchronous_standby_names", "*")
        with psycopg.connect(cluster.primary.url, autocommit=True) as admin:
            is_sync = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
            eventually(lambda: admin.execute(is_sync).rowcount)
            standby.stop()
            first = sender.submit(succeeds, actor.send_with_options, key="k")
            while not first.done():  # each try is cut off, though the first has committed here
                admin.execute(f"SELECT pg_terminate_backend(pid) {waiting}")
            assert first.result() is False
            assert cluster.book.counts("default")["waiting"] == 1
        standby.start()
        assert eventually(lambda: succeeds(actor.send_with_options, key="k"))
