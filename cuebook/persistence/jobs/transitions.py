"""Every change of state other than a claim or a plain completion: lock, reread, change, save."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from cuebook.model.endings import describe
from cuebook.model.jobs import Ticket
from cuebook.model.locked_job import LockedJob
from cuebook.model.records import JobRecord
from cuebook.model.states import State
from cuebook.persistence.connections.atomic import (
    RolledBack,
    check_savepoints,
    in_transaction,
    savepoint,
)
from cuebook.persistence.connections.failures import checking_deferred, is_passing, is_refusal
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.jobs.batched_writes import call_row
from cuebook.persistence.jobs.erasing import erase
from cuebook.persistence.jobs.follow_ups import follow
from cuebook.persistence.jobs.history import add_history
from cuebook.persistence.jobs.locking import COLUMNS
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.reads.records import read_records
from cuebook.persistence.sql import upsert
from cuebook.persistence.tables import dispatches, jobs
from cuebook.persistence.upkeep import restores

_FIXED = ("number", "id", "lane", "actor", "worker", "started_at", "role", "past_key")
_SAVED = [column.name for column in COLUMNS if column.name not in _FIXED]
_SAVE = jobs.update().where(jobs.c.number == sa.bindparam("target"))
_LEARNED = ("fate", "result", "returned", "resolved", "contradicted")

T = TypeVar("T")


HOOK_LIMIT = 8.0  # seconds; the server ends a transaction that stands idle for ten

# Calls a host's code, and raises `Overdue` if that has not returned within the seconds given.
Limiter = Callable[[Callable[[], object], float], object]


class Overdue(BaseException):
    """A host's code is still running past its time limit, on a thread that has been given up."""


@dataclass
class _Hooks:
    """What `change_jobs` and the calls of `on_change` within it tell each other."""

    limiter: Limiter | None = None
    called: bool = False
    checked: bool = False
    # The errors of hooks that took the whole transaction with them, by their jobs' IDs.
    fatal: dict[str, BaseException] = field(default_factory=dict)


_hooks: ContextVar[_Hooks | None] = ContextVar("cuebook_hooks", default=None)


def change_jobs(
    pool: Pool,
    work: Callable[[sa.Connection], T],
    limiter: Limiter | None = None,
    lock_wait: float | None = None,
) -> T:
    """Run work that saves jobs in a transaction of its own, and return its result.

    A deferred constraint may refuse at the commit what an `on_change` hook wrote, and a hook may
    outlast the `limiter`, or make SQLite roll everything back. The work then runs again, in such
    a way that only that job is held.
    """
    token = _hooks.set(run := _Hooks(limiter))
    try:
        while True:
            committing, fatal = False, len(run.fatal)
            try:
                with pool.transaction(lock_wait) as connection:
                    result, committing = work(connection), True
                return result
            except (Exception, Overdue) as error:
                if committing and run.called and not run.checked and is_refusal(error):
                    run.checked = True
                elif len(run.fatal) == fatal:
                    raise
    finally:
        _hooks.reset(token)


def save_jobs(ledger: Ledger, connection: sa.Connection, locked: Sequence[LockedJob]) -> None:
    """Write the changes, tell `on_change`, make what follows, and announce the jobs that now wait.

    What follows may change other jobs, such as a parent, and those are saved in the same way.
    """
    while locked:
        _save(ledger, connection, locked)
        locked = follow(ledger, connection, locked)


def _save(ledger: Ledger, connection: sa.Connection, locked: Sequence[LockedJob]) -> None:
    moved = [
        job
        for job in locked
        if job.moved
        and job.state is not State.COMPLETED
        and not (job.is_suspending or job.is_put_off)
    ]
    for job in moved:
        if ledger.catalog.knows(job.actor):
            job.watched = ledger.catalog.is_watched(job.lane, job.actor)
        ledger.check_hook(job)
    if watched := list(filter(ledger.has_hook, moved)):
        check_savepoints(connection)
    for job in locked:
        if job.edited:
            ledger.codec.seal_errors(job)
    _save_calls(connection, locked)
    add_history(connection, [job for job in locked if job.history])
    _save_rows(connection, [job for job in locked if job.edited])
    erase(connection, [job for job in locked if job.is_erasing])
    _tell_hooks(ledger, connection, watched)
    tickets = [
        Ticket(job.priority, job.run_at, job.number, job.lane, job.run_at - job.now)
        for job in locked
        if job.edited and job.state is State.WAITING
    ]
    ledger.announce(connection, tickets)


def _save_rows(connection: sa.Connection, edited: Sequence[LockedJob]) -> None:
    if edited:
        rows = [{name: getattr(job, name) for name in _SAVED} for job in edited]
        for job, row in zip(edited, rows, strict=True):
            row.update(target=job.number, state=job.state.value)
        connection.execute(_SAVE, rows)


def _save_calls(connection: sa.Connection, locked: Sequence[LockedJob]) -> None:
    rows = [
        call_row(job.number, call)
        | {"marked_at": call.marked_at, "resolved": call.resolved}
        | {"contradicted": call.contradicted, "written_back": call.written_back}
        for job in locked
        for call in map(job.calls.__getitem__, job.edited_calls)
    ]
    if rows:
        insert = upsert(connection, dispatches)
        learned = {name: insert.excluded[name] for name in _LEARNED}
        key = list(dispatches.primary_key)
        connection.execute(insert.on_conflict_do_update(index_elements=key, set_=learned), rows)


def _tell_hooks(ledger: Ledger, connection: sa.Connection, watched: Sequence[LockedJob]) -> None:
    if not watched:
        return
    query = sa.select(jobs).where(jobs.c.number.in_([job.number for job in watched]))
    records = {record.id: record for record in read_records(connection, query, ledger.codec)}
    run = _hooks.get() or _Hooks()
    run.called = True
    for job in watched:
        if job.id in run.fatal:
            _hold(ledger, connection, job, run.fatal[job.id])
            continue
        try:
            check = checking_deferred(connection) if run.checked else nullcontext()
            with savepoint(connection), check, restores.sending_again(job.is_marked):
                _call_hooks(ledger, connection, replace(records[job.id], cause=job.cause), run)
        except BaseException as error:
            if isinstance(error, RolledBack):
                run.fatal[job.id] = error
            if connection.invalidated or is_passing(error) or isinstance(error, KeyboardInterrupt):
                raise
            _hold(ledger, connection, job, error)


def _hold(ledger: Ledger, connection: sa.Connection, job: LockedJob, error: BaseException) -> None:
    job.move(State.HELD)
    if isinstance(error, RolledBack):
        job.error = f"on_change made SQLite roll back: {describe(error.__cause__ or error)}"
    else:
        job.error = f"on_change raised {describe(error)}"
    ledger.codec.seal_errors(job)
    _save_rows(connection, [job])


def _call_hooks(ledger: Ledger, connection: sa.Connection, record: JobRecord, run: _Hooks) -> None:
    for hook in ledger.catalog.on_change(record.lane, record.actor):
        with ledger.database.ambient.enter(connection):
            if run.limiter is None:
                hook(connection, record)
                continue
            try:
                run.limiter(partial(hook, connection, record), HOOK_LIMIT)
            except Overdue:
                late = TimeoutError(f"it had not returned after {HOOK_LIMIT:g} seconds")
                run.fatal[record.id] = late
                ledger.database.give_up(connection)
                raise


def change_as_caller(ledger: Ledger, session: object, work: Callable[[sa.Connection], T]) -> T:
    """Run work that saves jobs in the caller's transaction, or else in a short one of its own."""
    if (connection := ledger.database.callers_connection(session)) is not None:
        with in_transaction(connection):
            return work(connection)
    return change_jobs(ledger.database.short_pool, work)
