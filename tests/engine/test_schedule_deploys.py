"""A deploy renames a schedule's actor or moves its lane while the last tick's job is unfinished."""

import threading
from contextlib import ExitStack, closing

import pytest

from cuebook import Cuebook, WrongState, current_job
from cuebook.operations.schedules import run_now
from cuebook.persistence.tables import dispatches, jobs, ledger
from cuebook.persistence.upkeep import restores
from cuebook.persistence.upkeep.schedules import schedules
from cuebook.scheduler import firing
from cuebook.scheduler.firing import ScheduleFirer
from tests.support.backends import only
from tests.support.waiting import eventually

on_both = only("sqlite", "postgres")
either_change = pytest.mark.parametrize("change", [{"actor_name": "new"}, {"queue_name": "new"}])


class Version:
    """One version of an application, with its own sidecar."""

    def __init__(self, book, work, options):
        self.book = book
        actor = book.actor(work, **{"actor_name": "old", "queue_name": "old", **options})
        book.schedule("digest", actor, every=3600)
        self.ticks = ScheduleFirer(book.broker, book.broker.ledger.database.short_pool)

    def tick(self):
        """Makes the schedule due and fires it. Gives the states of all jobs, oldest first."""
        with self.book.engine.begin() as connection:
            connection.execute(schedules.update().values(next_at=1))
        return self.look()

    def look(self):
        self.ticks.fire_due()
        return self.states()

    def states(self):
        return [job.state for job in reversed(self.book.jobs.list())]

    def first_job(self):
        return self.book.jobs.get(self.book.jobs.list()[-1].id)


@pytest.fixture
def deploy(book):
    with ExitStack() as books:
        yield lambda work=lambda: None, **options: Version(
            books.enter_context(closing(Cuebook())), work, options
        )


def set_lease(book, until):
    """Leaves the only job as a worker does that claimed it and died."""
    claimed = {"state": "active", "attempts": 1, "starts": 1, "worker": "gone", "started_at": 1}
    with book.engine.begin() as connection:
        connection.execute(jobs.update().values(**claimed, lease_until=until))


def mark_a_call(book):
    call = {"name": "mail", "reference": "r", "if_unknown": "hold", "fate": "unknown"}
    when = {"fence": 0, "ordinal": 0, "marked_at": 1, "settle_ms": 1, "returned": False}
    with book.engine.begin() as connection:
        connection.execute(dispatches.insert().values(job=1, **call, **when))


@on_both
@either_change
def test_a_job_that_no_worker_serves_is_cancelled_and_replaced(deploy, change):
    told = []
    hook = {"on_change": lambda connection, job: told.append(job.state)}
    assert deploy(**hook).tick() == ["waiting"]
    new = deploy(**hook, **change)
    with new.book.worker():
        assert new.tick()[0] == "cancelled"
        eventually(lambda: new.states() == ["cancelled", "completed"])
    assert "its schedule has moved" in new.first_job().error
    assert [(each.action, each.by) for each in new.first_job().actions] == [("cancel", "scheduler")]
    assert ("cancelled" in told) == ("actor_name" not in change)


@on_both
@either_change
@pytest.mark.slow
def test_a_job_is_left_to_an_old_worker_for_as_long_as_one_lives(deploy, change):
    old = deploy()
    old.book.lanes.pause("old")
    old.tick()
    new = deploy(**change)
    with old.book.worker():
        assert [new.tick(), old.tick(), new.tick()] == [["waiting"]] * 3
    assert new.tick() == ["cancelled", "waiting"]


@on_both
def test_old_and_new_sidecars_never_overlap_a_running_job(deploy):
    release = threading.Event()
    old = deploy(lambda: release.wait(60))
    old.tick()
    new = deploy(lambda: release.wait(60), queue_name="new")
    with old.book.worker(), new.book.worker():
        eventually(lambda: new.states() == ["active"])
        assert [new.tick(), old.tick()] == [["active"]] * 2
        release.set()
        eventually(lambda: new.states() == ["completed"])
        release.clear()
        new.tick()
        eventually(lambda: new.states() == ["completed", "active"])
        assert old.tick() == ["completed", "active"]
        release.set()


@on_both
@either_change
def test_a_held_job_stops_the_ticks_until_it_is_resolved(deploy, change):
    def lose_the_answer(*_):
        raise TimeoutError

    old = deploy(lambda: current_job().effect("mail", lose_the_answer))
    old.tick()
    with old.book.worker():
        eventually(lambda: old.states() == ["held"])
    new = deploy(**change)
    assert new.tick() == ["held"]
    new.book.jobs.resolve(new.first_job().id, "mail", happened=True)
    assert new.tick() == ["cancelled", "waiting"]


@on_both
def test_a_dead_workers_job_is_taken_back_once_its_lease_stays_lapsed(deploy, book, monkeypatch):
    monkeypatch.setattr(firing, "_LOOKS_AT_LAPSED_LEASE", 3)
    deploy().tick()
    set_lease(book, 2**50)
    new = deploy(actor_name="new")
    assert [new.tick() for _ in range(5)] == [["active"]] * 5
    for renewed_until in 1, 2:
        set_lease(book, renewed_until)
        assert [new.tick(), new.look(), new.look()] == [["active"]] * 3
    assert new.look() == ["cancelled", "waiting"]
    assert [attempt.outcome for attempt in new.first_job().history] == ["lost"]


@on_both
def test_a_lapsed_lease_is_not_watched_afresh_after_its_hook_had_to_wait(deploy, book, monkeypatch):
    monkeypatch.setattr(firing, "_LOOKS_AT_LAPSED_LEASE", 2)
    hook = {"on_change": lambda connection, job: None}
    deploy(**hook).tick()
    set_lease(book, 1)
    new = deploy(**hook, queue_name="new")
    with book.engine.begin() as connection:
        connection.execute(ledger.update().values(server=None))  # as until a worker has checked it
    assert [new.tick(), new.look(), new.look()] == [["active"]] * 3
    with book.engine.begin() as connection:
        restores.note_server(connection, restores.look(connection, 0).server, "a worker")
    assert new.look() == ["cancelled", "waiting"]


@on_both
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_job_whose_worker_died_in_a_call_is_held(deploy, book, monkeypatch, by_hand):
    monkeypatch.setattr(firing, "_LOOKS_AT_LAPSED_LEASE", 0)
    deploy().tick()
    mark_a_call(book)
    set_lease(book, 1)
    new = deploy(actor_name="new")
    if by_hand:
        with pytest.raises(WrongState, match="has not finished"):
            run_now(new.book.broker, "digest")
    else:
        new.tick()
    assert new.states() == ["held"]
    new.book.jobs.resolve(new.first_job().id, "mail", happened=False)
    assert new.tick() == ["cancelled", "waiting"]


@on_both
@either_change
def test_running_it_by_hand_replaces_the_job_too(deploy, change):
    deploy().tick()
    new = deploy(**change)
    run_now(new.book.broker, "digest")
    assert new.states() == ["cancelled", "waiting"]


@only("postgres")
def test_a_hook_that_is_refused_at_the_commit_holds_the_job(deploy, book):
    with book.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE one (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")

    def hook(connection, job):
        if job.state == "cancelled":
            connection.exec_driver_sql("INSERT INTO one VALUES (1), (1)")

    book.actor(print)
    book.worker().start().stop()  # no hook is called on a server that no worker has checked
    deploy(on_change=hook).tick()
    assert deploy(on_change=hook, queue_name="new").tick() == ["held"]
