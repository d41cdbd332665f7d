"""Every change of state other than a claim or a plain completion: lock, reread, change, save."""

from collections.abc import Sequence
from dataclasses import fields

import sqlalchemy as sa

from cuebook.model.endings import describe
from cuebook.model.errors import WrongState
from cuebook.model.jobs import Ticket
from cuebook.model.locked_job import LockedJob
from cuebook.model.states import State
from cuebook.persistence.connections.failures import is_passing
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.progress import dispatch_row
from cuebook.persistence.records import read_dispatches, read_records
from cuebook.persistence.sql import Now, upsert
from cuebook.persistence.tables import attempts, dispatches, jobs

_READ = [jobs.c[field.name] for field in fields(LockedJob) if field.name in jobs.c]
_FIXED = ("number", "id", "lane", "actor", "worker", "started_at")
_SAVED = [column.name for column in _READ if column.name not in _FIXED]
_SAVE = jobs.update().where(jobs.c.number == sa.bindparam("target"))
_LEARNED = ("fate", "result", "returned", "resolved", "contradicted")


def lock_jobs(
    connection: sa.Connection,
    numbers: Sequence[int],
    *,
    state: State | None = None,
    skip_locked: bool = False,
) -> list[LockedJob]:
    """Locks in number order, and reads the dispatches only once the locks are held."""
    query = sa.select(*_READ, Now().label("now")).where(jobs.c.number.in_(numbers))
    if state is not None:
        query = query.where(jobs.c.state + "" == state.value)  # stay on the primary key
    query = query.order_by(jobs.c.number).with_for_update(skip_locked=skip_locked)
    rows = connection.execute(query).mappings().all()
    calls = read_dispatches(connection, [row["number"] for row in rows]) if rows else {}
    locked = [LockedJob(**row) for row in rows]
    for job in locked:
        job.state = State(job.state)
        job.dispatches = {dispatch.token: dispatch for dispatch in calls.get(job.number, [])}
    return locked


def save_jobs(ledger: Ledger, connection: sa.Connection, locked: Sequence[LockedJob]) -> None:
    """Write the changes, tell each actor's `on_change`, and announce the jobs that now wait."""
    moved = [job for job in locked if job.moved and job.state is not State.COMPLETED]
    for job in moved:
        if ledger.catalog.knows(job.actor):
            job.watched = ledger.catalog.rules(job.lane, job.actor).on_change is not None
        elif job.watched:
            raise WrongState(
                f"actor {job.actor!r} has an on_change hook, so its jobs can only be changed"
                " by a process that loads its application"
            )
    _save_dispatches(connection, locked)
    if history := [job.history for job in locked if job.history]:
        connection.execute(attempts.insert(), history)
    _save_rows(connection, [job for job in locked if job.edited])
    _tell_hooks(ledger, connection, [job for job in moved if job.watched])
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


def _save_dispatches(connection: sa.Connection, locked: Sequence[LockedJob]) -> None:
    rows = [
        dispatch_row(job.number, d)
        | {"marked_at": d.marked_at, "resolved": d.resolved, "contradicted": d.contradicted}
        for job in locked
        for d in map(job.dispatches.__getitem__, job.edited_dispatches)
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
    records = {record.id: record for record in read_records(connection, query)}
    for job in watched:
        hook = ledger.catalog.rules(job.lane, job.actor).on_change
        assert hook is not None
        try:
            with connection.begin_nested(), ledger.database.lend(connection):
                hook(connection, records[job.id])
        except BaseException as error:
            if is_passing(error) or isinstance(error, KeyboardInterrupt):
                raise
            job.move(State.HELD)
            job.error = f"on_change raised {describe(error)}"
            _save_rows(connection, [job])
