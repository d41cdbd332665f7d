"""Inserts jobs. A repeated key or ID adds nothing and locks no live row, unless it asks to."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from cuebook.model.jobs import NewJob, Role, Ticket
from cuebook.model.locked_job import LockedJob
from cuebook.model.states import Cause, State
from cuebook.persistence.connections.failures import LedgerContended
from cuebook.persistence.jobs import successors
from cuebook.persistence.jobs.locking import lock_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.sql import Bound, Dialect, Statement, pack, run_together, while_waiting
from cuebook.persistence.tables import jobs
from cuebook.persistence.upkeep import restores

CHUNK_ROWS = 1000
_CHUNK_BYTES = 4 * 1024 * 1024
_CHUNK_SECONDS = 1.0  # of building its jobs, since the server ends a transaction that stands idle
_TRIES = 3
_RACES = 20  # each is lost to a send that made a successor, whose job has since been claimed
_COLUMNS = "id, lane, actor, key, priority, watched, payload, partition, expires_at"


class Earlier(NamedTuple):
    """Describes the job that already had a key."""

    id: str
    lane: str
    payload: str
    number: int
    state: str


def _insert(sql: Dialect, source: str, more: str = "", *, may_repeat: bool = True) -> str:
    return f"""
        INSERT INTO cuebook_jobs ({_COLUMNS}, run_at, created_at, changed_at{more}) {source}
        {"ON CONFLICT DO NOTHING" if may_repeat else ""}
        RETURNING id, priority, run_at, number, lane, run_at - created_at
    """


@Statement
def _insert_one(sql: Dialect) -> str:
    run_at = f"coalesce(:run_at, {sql.now} + :delay_ms)"
    values = ":id, :lane, :actor, :key, :priority, :watched, :payload, :partition, :expires_at"
    return _insert(sql, f"VALUES ({values}, {run_at}, {sql.now}, {sql.now})")


def _insert_batch(sql: Dialect, *, may_repeat: bool = True, **more: str) -> str:
    text = dict.fromkeys(["id", "lane", "actor", "key", "payload", "partition"], "text") | more
    names = "".join(f", {name}" for name in more)
    whole = dict.fromkeys(["place", "priority", "run_at", "delay_ms", "expires_at"], "bigint")
    return _insert(
        sql,
        f"""SELECT {_COLUMNS}, coalesce(run_at, {sql.now} + delay_ms), {sql.now}, {sql.now}{names}
            FROM {sql.rows("batch", watched="boolean", **text, **whole)} ORDER BY place""",
        names,
        may_repeat=may_repeat,
    )


_insert_many = Statement(_insert_batch)
_insert_new = Statement(lambda sql: _insert_batch(sql, may_repeat=False))
_insert_with_roles = Statement(
    lambda sql: _insert_batch(sql, role="text", parent="text", followed="bigint")
)


def insert_jobs(
    connection: sa.Connection, new: Sequence[NewJob], *, expects_new: bool = False
) -> tuple[dict[str, Earlier], list[Ticket]]:
    """Return the job that stands for each duplicate, by the duplicate's ID, and the new tickets.

    With `expects_new`, a repeated ID may raise `IntegrityError`. That saves a fifth of an insert.
    """
    earlier: dict[str, Earlier] = {}
    tickets: dict[str, Ticket] = {}
    for chunk, inserted in _insert_chunks(connection, new, expects_new):
        # A second pass is for a key whose job was pruned between the insert and the read.
        for passes in range(_TRIES):
            if passes:
                [inserted] = run_together(connection, [_bind(chunk)])
            tickets.update((row[0], Ticket(*row[1:])) for row in inserted)
            chunk = [job for job in chunk if job.key is not None and job.id not in tickets]
            if chunk:
                earlier |= _find_earlier(connection, chunk)
            if not (chunk := [job for job in chunk if job.id not in earlier]):
                break
        else:
            _check_stored(connection, chunk)
    if earlier:
        asking = [job for job in new if job.if_exists and job.id in earlier]
        for job in sorted(asking, key=lambda job: earlier[job.id].number):  # the order of locks
            _supersede(connection, job, earlier, tickets)
    return earlier, list(tickets.values())


def _insert_chunks(
    connection: sa.Connection, new: Sequence[NewJob], expects_new: bool
) -> Iterator[tuple[list[NewJob], Sequence[Any]]]:
    """Yield each chunk and its inserted rows. The next is made while the database works."""
    chunks = ((chunk, _bind(chunk, expects_new)) for chunk in _chunks(new))
    if len(new) <= CHUNK_ROWS:
        yield from ((chunk, run_together(connection, [bound])[0]) for chunk, bound in chunks)
        return
    ahead: list[tuple[list[NewJob], Bound] | Exception | None] = []

    def make_next() -> None:
        try:
            if not ahead:
                ahead.append(next(chunks, None))
        except Exception as error:
            ahead.append(error)

    make_next()
    while (made := ahead.pop()) is not None:
        if isinstance(made, Exception):
            raise made
        with while_waiting(connection, make_next):
            [inserted] = run_together(connection, [made[1]])
        yield made[0], inserted
        make_next()


def _bind(chunk: Sequence[NewJob], expects_new: bool = False) -> Bound:
    rows = [_row(place, job) for place, job in enumerate(chunk)]
    if any(job.role for job in chunk):
        return _insert_with_roles, {"batch": pack(rows)}
    if len(rows) == 1:
        return _insert_one, rows[0]
    is_new = expects_new and all(job.key is None for job in chunk)
    return _insert_new if is_new else _insert_many, {"batch": pack(rows)}


def _supersede(
    connection: sa.Connection, job: NewJob, earlier: dict[str, Earlier], tickets: dict[str, Ticket]
) -> None:
    """Change the job that has this one's key, or else insert this one as its successor."""
    if connection.scalar(sa.select(jobs.c.number).where(jobs.c.id == job.id)) is not None:
        return  # this very message has been sent before
    plain = replace(job, if_exists=None)
    for _ in range(_RACES):
        found = earlier.pop(job.id)
        held = next(iter(lock_jobs(connection, [found.number])), None)
        if held is not None and held.past_key is None:  # or else another send got there first
            if successors.can_change(held):
                tickets[held.id] = successors.change(connection, held, job)
                earlier[job.id] = found._replace(payload=job.payload)
                return
            successors.give_up_key(connection, held)
            plain.role = Role.SUCCESSOR
        again, inserted = insert_jobs(connection, [plain])
        earlier |= again
        for ticket in inserted:
            tickets[job.id] = successors.put_behind(connection, ticket)
        if not again:
            return
    raise LedgerContended("the database is busy: a job with this key keeps being replaced")


def add_jobs(
    ledger: Ledger, connection: sa.Connection, new: Sequence[NewJob], sender: LockedJob
) -> list[LockedJob]:
    """Send the jobs that follow from a locked one, and return any that this revives."""
    earlier, tickets = insert_jobs(connection, new)
    if sender.is_marked or restores.sends_again.get():
        restores.pass_on_mark(connection, [ticket.number for ticket in tickets])
    ledger.announce(connection, tickets)
    return revive(connection, new, earlier, strict=False)


def _check_stored(connection: sa.Connection, left: list[NewJob]) -> None:
    """Raise unless these jobs, which were neither inserted nor found by key, are there by ID."""
    ids = {job.id for job in left}
    if ids - set(connection.scalars(sa.select(jobs.c.id).where(jobs.c.id.in_(ids)))):
        raise LedgerContended("the database is busy: a job with this key keeps coming and going")


def _find_earlier(connection: sa.Connection, repeats: list[NewJob]) -> dict[str, Earlier]:
    c = jobs.c
    query = sa.select(c.actor, c.key, c.number, c.state, c.id, c.lane, c.payload).where(
        c.key.in_({job.key for job in repeats}), c.actor.in_({job.actor for job in repeats})
    )
    by_key = {(row.actor, row.key): row for row in connection.execute(query)}
    pairs = [(job, row) for job in repeats if (row := by_key.get((job.actor, job.key)))]
    return {
        job.id: Earlier(row.id, row.lane, row.payload, row.number, row.state) for job, row in pairs
    }


def revive(
    connection: sa.Connection,
    new: Sequence[NewJob],
    earlier: Mapping[str, Earlier],
    *,
    strict: bool,
) -> list[LockedJob]:
    """Restart the failed jobs whose duplicates ask for that, and return them to be saved.

    One that cannot run again stays as it is, and if `strict` raises `WrongState`.
    """
    asked = ((job, earlier.get(job.id)) for job in new if job.revive)
    wanted = {found.number: job for job, found in asked if found and found.state == State.FAILED}
    failed = lock_jobs(connection, list(wanted), state=State.FAILED) if wanted else []
    revived = [locked for locked in failed if strict or not locked.why_final]
    for locked in revived:
        job = wanted[locked.number]
        locked.restart(
            locked.now + job.delay_ms if job.run_at is None else job.run_at, Cause.REVIVE
        )
        locked.expires_at = job.expires_at
    return revived


def check_revivals(connection: sa.Connection, new: Sequence[NewJob]) -> None:
    """Raise what a strict `revive` would, before anything is inserted. This saves no job."""
    earlier: dict[str, Earlier] = {}
    for chunk in _chunks([job for job in new if job.revive]):
        earlier |= _find_earlier(connection, chunk)
    revive(connection, new, earlier, strict=True)


def _row(place: int, job: NewJob) -> dict[str, object]:
    row: dict[str, object] = {
        "place": place,
        "id": job.id,
        "lane": job.lane,
        "actor": job.actor,
        "key": job.key,
        "priority": job.priority,
        "watched": job.watched,
        "payload": job.payload,
        "run_at": job.run_at,
        "delay_ms": job.delay_ms,
        "partition": job.partition,
        "expires_at": job.expires_at,
    }
    if job.role is not None:
        row.update(role=job.role.value, parent=job.parent, followed=0)
    return row


def _chunks(new: Sequence[NewJob]) -> Iterator[list[NewJob]]:
    chunk: list[NewJob] = []
    size, until = 0, time.monotonic() + _CHUNK_SECONDS
    for job in new:
        chunk.append(job)
        size += len(job.payload)
        if len(chunk) == CHUNK_ROWS or size >= _CHUNK_BYTES or time.monotonic() > until:
            yield chunk
            chunk, size, until = [], 0, time.monotonic() + _CHUNK_SECONDS
    if chunk:
        yield chunk
