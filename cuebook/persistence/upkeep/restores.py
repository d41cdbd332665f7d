"""Keeps the checkpoints that show a ledger went back in time, and the mark that then binds it.

A replica or a backup has the ledger's commits up to some moment, and none after it. So a worker
whose latest checkpoint is still there has lost none of its claims.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa

from cuebook.model.jobs import Claim
from cuebook.model.locked_job import LockedJob
from cuebook.model.records import to_datetime
from cuebook.model.restores import Restore
from cuebook.persistence.sql import SERVER_START, Dialect, Now, Statement, pack, upsert
from cuebook.persistence.tables import (
    checkpoints,
    dispatches,
    jobs,
    lanes,
    ledger,
    marked_jobs,
    schedules,
    workers,
)

# After the server changes, no job is claimed and no call is recorded until the workers have had
# time to compare notes: at least the first, and up to the second for one that is known to be live.
QUIET_MS = 2000
ROLL_CALL_MS = 10_000

_BEAT_MS = 7000  # a live worker beats more often
_OUTAGE_MS = 60_000  # after a longer one, every worker is trying to connect again

_OWN_KEPT_MS = 60_000  # a claim that is under way may still ask for an older one
_OTHERS_KEPT_MS = 7 * 86_400_000  # longer than any outage that a worker lives through

# Whether the jobs that this code sends may have been sent before, in the time that was lost.
sends_again: ContextVar[bool] = ContextVar("cuebook_sends_again", default=False)

HAS_SENT = "cuebook_has_sent"  # is in a connection's `info` once a job has been sent on it


class Checkpoint(NamedTuple):
    """Names a row that a worker saw committed, and the run of the server on which it did."""

    token: int
    server: str


class Sighting(NamedTuple):
    """Holds what the ledger says when a worker asks after its checkpoint."""

    has_checkpoint: bool
    server: str
    now: int
    is_marked: bool
    quiet_ms: int  # what is left of the spell in which no job is claimed


def _server(sql: Dialect) -> str:
    return f"CAST({SERVER_START} AS text)" if sql.postgres else "''"


_HAS_CHECKPOINT = "EXISTS (SELECT 1 FROM cuebook_checkpoints WHERE token = :last)"


def is_unbroken(sql: Dialect) -> str:
    """Spell the condition that the ledger is as `:last` and `:server` knew it, and open."""
    quiet_until = "SELECT quiet_until FROM cuebook_ledger WHERE id = 1"
    return f"{_HAS_CHECKPOINT} AND {_server(sql)} = :server AND ({quiet_until}) <= {sql.now}"


def mark_on(number: str, lane: str = ":lane") -> str:
    """Spell the time of the mark that binds this job, which is null if none does."""
    later = f"EXISTS (SELECT 1 FROM cuebook_marked_jobs AS later WHERE later.job = {number})"
    # The first query is run once for all jobs, and as a rule spares each of them the second.
    return f"""CASE WHEN (SELECT last_marked FROM cuebook_ledger WHERE id = 1) IS NOT NULL THEN (
        SELECT restored_at FROM cuebook_ledger AS mark
        WHERE mark.id = 1 AND (last_marked >= {number} OR {later})
        AND NOT EXISTS (SELECT 1 FROM cuebook_lanes WHERE name = {lane} AND lifted = restored_at)
    ) END"""


@contextmanager
def sending_again(is_so: bool) -> Iterator[None]:
    """If it is so, have the mark bind the jobs that are sent in this block."""
    token = sends_again.set(is_so or sends_again.get())
    try:
        yield
    finally:
        sends_again.reset(token)


@Statement
def _pass_on(sql: Dialect) -> str:
    return f"""
        INSERT INTO cuebook_marked_jobs (job) SELECT job FROM {sql.rows("sent", job="bigint")}
        WHERE true ON CONFLICT DO NOTHING
    """


def pass_on_mark(connection: sa.Connection, numbers: Sequence[int]) -> None:
    """Have the mark bind these jobs, in the transaction that sends them."""
    _pass_on(connection, sent=pack([{"job": number} for number in numbers]))


def may_have_fired(connection: sa.Connection, at: int) -> bool:
    """Whether the tick that was due at this time may have fired in time that the ledger lost.

    It may while it is too soon to say, since a mark that is being made cannot see the tick's job.
    """
    if _last_marked(connection)[0][0] is None:
        return True
    c = ledger.c
    return bool(connection.scalar(sa.select(c.id).where(c.last_marked >= 0, c.restored_at >= at)))


def last_marked(sql: Dialect) -> str:
    """Spell the number of the last marked job: 0 for none, and null while it is too soon to say.

    It goes by the transaction's start, since a snapshot from then may lack the mark.
    """
    return f"""(
        SELECT coalesce(last_marked, 0) FROM cuebook_ledger
        WHERE cuebook_ledger.id = 1 AND server = {_server(sql)} AND quiet_until <= {sql.began}
    )"""


def add_checkpoint_if(sql: Dialect, condition: str) -> str:
    """Spell the insert of the checkpoint `:token`."""
    return f"INSERT INTO cuebook_checkpoints (token, at) SELECT :token, {sql.now} WHERE {condition}"


_add = Statement(lambda sql: add_checkpoint_if(sql, "true"))


def add_checkpoint(connection: sa.Connection, token: int) -> None:
    """Add a checkpoint, in a transaction that has just looked for the last."""
    _add(connection, token=token)


@Statement
def _look(sql: Dialect) -> str:
    return f"""
        SELECT {_HAS_CHECKPOINT} AND id IS NOT NULL, {_server(sql)}, {sql.now},
            last_marked IS NOT NULL, coalesce(quiet_until, 0) - {sql.now}
        FROM (SELECT 1) AS always LEFT JOIN cuebook_ledger ON id = 1
    """


def look(connection: sa.Connection, token: int) -> Sighting:
    """Ask after a checkpoint."""
    ((found, server, now, marked, quiet),) = _look(connection, last=token)
    return Sighting(bool(found), server, now, bool(marked), quiet)


def prune_own_checkpoints(connection: sa.Connection, first: int, latest: int) -> int:
    """Delete a worker's older checkpoints from `first` on, and return where to begin next time."""
    c = checkpoints.c
    old = checkpoints.delete().where(
        c.token >= first, c.token < latest, c.at < Now() - _OWN_KEPT_MS
    )
    return max(connection.scalars(old.returning(c.token)), default=first)


def prune_checkpoints(connection: sa.Connection) -> None:
    """Delete those that workers left behind long ago."""
    c = checkpoints.c
    old = sa.select(c.token).where(c.at < Now() - _OTHERS_KEPT_MS).with_for_update(skip_locked=True)
    connection.execute(checkpoints.delete().where(c.token.in_(old)))


def _lock(connection: sa.Connection) -> sa.Row[Any]:
    """Lock the ledger's one row, which is made anew if somebody has emptied the tables."""
    connection.execute(upsert(connection, ledger).values(id=1).on_conflict_do_nothing())
    return connection.execute(ledger.select().with_for_update(key_share=True)).one()


def note_server(connection: sa.Connection, server: str, worker: str) -> None:
    """Record that a worker has checked this run of the server for lost commits.

    The first to do so begins the quiet spell, and the last of those that were live cuts it short.
    """
    known, w = _lock(connection), workers.c
    if known.server is None:  # no worker has been here, so none can have lost anything
        connection.execute(ledger.update().values(server=server))
        return
    if is_new := known.server != server:
        latest = sa.select(sa.func.max(workers.alias().c.beat_at)).scalar_subquery()
        bounds = latest - _BEAT_MS, Now() - _OUTAGE_MS, known.restored_at or 0
        was_live = sa.and_(*(w.beat_at > bound for bound in bounds))
        connection.execute(workers.update().values(awaited_since=sa.case((was_live, Now()))))
    since = connection.scalar(sa.select(sa.func.coalesce(sa.func.max(w.awaited_since), Now())))
    own = workers.update().where(w.name == worker, w.awaited_since.is_not(None))
    if connection.execute(own.values(awaited_since=None)).rowcount or is_new:
        awaited = connection.scalar(sa.select(sa.func.count(w.awaited_since)))
        until = (since or 0) + (ROLL_CALL_MS if awaited else QUIET_MS)
        connection.execute(ledger.update().values(server=server, quiet_until=until))


def mark(connection: sa.Connection, by: str, lost_at: int | None = None) -> bool:
    """Mark the jobs that are there, and say whether that was still to do.

    `lost_at` is no earlier than some commit that was lost. A job sent later was sent to the
    ledger as it is now, and a mark made later is already about this loss.
    """
    c = ledger.c
    earlier = _lock(connection).restored_at
    newest = sa.select(jobs.c.number).order_by(jobs.c.number.desc()).limit(1)
    if lost_at is not None:
        if earlier is not None and earlier > lost_at:
            return False
        newest = newest.where(jobs.c.created_at <= lost_at)
    last = connection.scalar(newest) or 0
    at = sa.case((c.restored_at >= Now(), c.restored_at + 1), else_=Now())
    connection.execute(ledger.update().values(restored_at=at, restored_by=by, last_marked=last))
    connection.execute(marked_jobs.delete())
    ticks = sa.select(jobs.c.number).join(schedules, schedules.c.last_job == jobs.c.id)
    pass_on_mark(connection, connection.scalars(ticks.where(jobs.c.number > last)).all())
    return True


def lift(connection: sa.Connection, lane: str | None) -> None:
    """Lift the mark from a lane, or from all."""
    if lane is None:
        connection.execute(ledger.update().values(last_marked=None))
        connection.execute(marked_jobs.delete())
        return
    lifted = {"lifted": sa.select(ledger.c.restored_at).scalar_subquery()}
    insert = upsert(connection, lanes).values(name=lane, **lifted)
    connection.execute(insert.on_conflict_do_update(index_elements=[lanes.c.name], set_=lifted))


def read_restore(connection: sa.Connection) -> Restore | None:
    """Return the mark, unless there is none or it has been lifted from all lanes."""
    row = connection.execute(ledger.select().where(ledger.c.last_marked.is_not(None))).first()
    if row is None:
        return None
    lifted = connection.scalars(sa.select(lanes.c.name).where(lanes.c.lifted == row.restored_at))
    return Restore(to_datetime(row.restored_at), row.restored_by, row.last_marked, sorted(lifted))


_mark_of = Statement(lambda sql: f"SELECT {mark_on(':number')}, {sql.now}")


def age_of_mark(connection: sa.Connection, number: int, lane: str) -> int | None:
    """Return the milliseconds since the mark that binds this job, or None if none does."""
    ((at, now),) = _mark_of(connection, number=number, lane=lane)
    return None if at is None else max(int(now - at), 0)


_last_marked = Statement(lambda sql: f"SELECT {last_marked(sql)}")


def marked_since(connection: sa.Connection, claims: Sequence[Claim]) -> set[Claim] | None:
    """Return the claims that were made before their job's mark, or None if it is too soon to say.

    A ledger that went back in time honours such a claim again, although another attempt may have
    taken the job and made its calls in the time that was lost.
    """
    ((last,),) = _last_marked(connection)
    if last is None:
        return None
    marks = {
        c: _mark_of(connection, number=c.number, lane=c.lane) for c in claims if c.number <= last
    }
    return {claim for claim, ((at, _),) in marks.items() if at not in (None, claim.restored_at)}


class SendGate:
    """Keeps jobs from sending others until it is known whether a mark binds them.

    A job that is sent sooner would be too new for a mark that is still to come. It asks the ledger
    once, so make one for each transaction.
    """

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def allows(self, *senders: LockedJob) -> bool:
        """Say whether these jobs may send now, and note on each whether a mark binds it."""
        for job in senders:
            if not job.is_marked and job.number <= (self._last or 0):
                job.is_marked = age_of_mark(self._connection, job.number, job.lane) is not None
        return not senders or self._last is not None

    @cached_property
    def _last(self) -> int | None:
        last: int | None = _last_marked(self._connection)[0][0]
        return last


def count_marked(connection: sa.Connection) -> int:
    """Count the unfinished jobs that the latest mark was put on."""
    last = sa.select(ledger.c.last_marked).scalar_subquery()
    unfinished = jobs.c.state.in_(["waiting", "active", "held"])
    return (
        connection.scalar(sa.select(sa.func.count()).where(jobs.c.number <= last, unfinished)) or 0
    )


def with_assumed_calls(connection: sa.Connection, lane: str | None) -> list[int]:
    """Return the jobs that have a call in doubt only because of a mark. It reads every call."""
    d = dispatches.c
    query = sa.select(d.job).distinct().where(d.calls == 0, d.fate == "unknown").order_by(d.job)
    if lane is not None:
        query = query.join(jobs).where(jobs.c.lane == lane)
    return list(connection.scalars(query))
