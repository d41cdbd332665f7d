"""Finds and counts jobs."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import sqlalchemy as sa

from cuebook.model.filters import ANYTHING, JobFilter
from cuebook.model.jobs import DEFAULT_PRIORITY
from cuebook.model.records import JobRecord, to_epoch_ms
from cuebook.model.signatures import group_of
from cuebook.model.states import State
from cuebook.persistence.jobs.head import read_head
from cuebook.persistence.jobs.successors import free_to_go
from cuebook.persistence.payloads import Codec
from cuebook.persistence.reads.records import SHOWN_STATE, read_records
from cuebook.persistence.reads.steps import HAS_STEPS, rests_beyond, sent_by, waits_for
from cuebook.persistence.sql import NOW_ONCE, Dialect, Statement, pack
from cuebook.persistence.tables import (
    FOLLOW_UPS_DUE,
    JOB_RANGE,
    NOT_WAITING,
    WAITING,
    jobs,
)

SHORT_ID = 8  # the fewest characters by which an ID is found

c = jobs.c


def matching(wanted: JobFilter) -> list[Any]:
    """Turn a filter into conditions on the table of jobs. Its `group` also needs `in_group`."""
    named = {name: getattr(wanted, name) for name in ("lane", "actor", "partition")}
    conditions: list[Any] = [c[name] == text for name, text in named.items() if text is not None]
    if wanted.state == State.WAITING:
        conditions += [WAITING, c.run_at <= NOW_ONCE]
    elif wanted.state == State.DELAYED:
        conditions += [WAITING, c.run_at > NOW_ONCE]
    elif wanted.state is not None:
        conditions += [NOT_WAITING, c.state == str(wanted.state)]
    if wanted.key is not None:
        conditions.append(sa.or_(c.key == wanted.key, c.past_key == wanted.key))
    if wanted.ids:
        conditions.append(c.id.in_(wanted.ids))
    if wanted.waiting_for is not None:
        conditions.append(waits_for(wanted.waiting_for))
    if wanted.parent is not None:
        conditions.append(sent_by(wanted.parent))
    if wanted.since is not None:
        conditions.append(c.changed_at >= to_epoch_ms(wanted.since))
    if wanted.until is not None:
        conditions.append(c.changed_at < to_epoch_ms(wanted.until))
    if wanted.group is not None:
        conditions.append(c.error.is_not(None))
    if wanted.error is not None:
        literal = re.sub(r"[/%_]", r"/\g<0>", wanted.error)
        conditions.append(c.error.icontains(literal.replace(ANYTHING, "%"), escape="/"))
    return conditions


def in_group(group: str) -> Callable[[str], bool]:
    """Return a test of whether an error is of the group with this ID or name."""
    ids = group.strip(), group_of(group)
    return lambda error: group_of(error) in ids


def _exactly(connection: sa.Connection, wanted: JobFilter, *also: Any) -> list[Any]:
    """Turn a whole filter into conditions. For a group, that reads the candidates' errors."""
    conditions = [*matching(wanted), *also]
    if wanted.group is None:
        return conditions
    is_wanted = in_group(wanted.group)
    rows = connection.execute(sa.select(c.number, c.error).where(*conditions))
    found = pack([number for number, error in rows if is_wanted(error)])
    among = Dialect(connection.dialect.name == "postgresql").among_list("grouped")
    return [sa.text(f"cuebook_jobs.number {among}").bindparams(grouped=found)]


def get(connection: sa.Connection, job_id: str, codec: Codec) -> JobRecord | None:
    """Return the record of the job with this ID, or None."""
    return next(iter(read_records(connection, sa.select(jobs).where(c.id == job_id), codec)), None)


_NUMBER_OF = sa.select(c.number).where(c.id == sa.bindparam("id"))


def number_of(connection: sa.Connection, job_id: str) -> int | None:
    """Return the number of the job with this ID, or None."""
    number: int | None = connection.scalar(_NUMBER_OF, {"id": job_id})
    return number


def alike(connection: sa.Connection, numbers: Sequence[int]) -> list[list[int]]:
    """Sort jobs into sets that any command treats alike. One with a call in doubt stands alone."""
    sets = defaultdict(list)
    for row in _traits(connection, numbers=pack(numbers)):
        sets[tuple(row[1:])].append(row[0])
    return list(sets.values())


@Statement
def _traits(sql: Dialect) -> str:
    in_doubt = """SELECT 1 FROM cuebook_dispatches d
        WHERE d.job = cuebook_jobs.number AND (d.fate IN ('unknown', 'dismissed') OR d.resolved)"""
    return f"""
        SELECT number, state, run_at > (SELECT {sql.now}), lane, actor, watched, cancel_requested,
            undo, role, followed = fence, {HAS_STEPS.name},
            substr(payload, 1, 9), due_at > (SELECT {sql.now}),
            CASE WHEN past_key IS NOT NULL OR EXISTS ({in_doubt}) THEN number END
        FROM cuebook_jobs WHERE number {sql.among_list("numbers")}
    """


def page(
    connection: sa.Connection,
    wanted: JobFilter,
    limit: int,
    before: int | None = None,
    codec: Codec | None = None,
) -> list[JobRecord]:
    """Return the records of the jobs that match, newest first, from below the number `before`.

    Without the ledger's `codec`, typed values stay JSON and encrypted ones are left out.
    """
    query = (
        sa.select(jobs).where(*_exactly(connection, wanted)).order_by(c.number.desc()).limit(limit)
    )
    query = query if before is None else query.where(c.number < before)
    return read_records(connection, query, codec or Codec())


def numbers(
    connection: sa.Connection, wanted: JobFilter, among: Sequence[int] | None = None
) -> list[int]:
    """Return the numbers of the jobs that match, oldest first."""
    conditions = _exactly(connection, wanted, *([] if among is None else [c.number.in_(among)]))
    return list(connection.scalars(sa.select(c.number).where(*conditions).order_by(c.number)))


@Statement
def _by_reference(sql: Dialect) -> str:
    """Look in each range of jobs that has calls, newest first."""
    newest = f"SELECT max({JOB_RANGE}) FROM cuebook_dispatches"
    calls = f"cuebook_dispatches WHERE {JOB_RANGE} = ranges.id AND reference = :reference"
    if sql.postgres:  # which a plain join would let read every call
        calls = f"LATERAL (SELECT job FROM {calls} OFFSET 0) AS calls"
    return f"""
        WITH RECURSIVE ranges (id) AS (
            {newest} UNION ALL
            SELECT ({newest} WHERE {JOB_RANGE} < ranges.id) FROM ranges WHERE id IS NOT NULL
        )
        SELECT DISTINCT job FROM ranges CROSS JOIN {calls} LIMIT :limit
    """


def named_by(connection: sa.Connection, text: str, limit: int) -> list[int]:
    """Return the jobs whose ID or key is this, whose ID begins so, or that used this reference."""
    by_id = sa.select(c.number, c.id).where(c.id >= text).order_by(c.id).limit(limit)
    found = [
        number
        for number, id in connection.execute(by_id)
        if id == text or (len(text) >= SHORT_ID and id.startswith(text))
    ]
    by_key = sa.select(c.number).where(sa.or_(c.key == text, c.past_key == text))
    found += connection.scalars(by_key.limit(limit))
    found += [job for (job,) in _by_reference(connection, reference=text, limit=limit)]
    return list(dict.fromkeys(found))[:limit]


def tally(connection: sa.Connection, wanted: JobFilter, by: str) -> list[tuple[str | None, int]]:
    """Count how many of the jobs have each value of a column."""
    column = SHOWN_STATE if by == "state" else c[by]
    found = sa.select(column.label("value")).where(*_exactly(connection, wanted))
    value = found.subquery().c.value
    rows = connection.execute(sa.select(value, sa.func.count()).group_by(value))
    return [(text, count) for text, count in rows]


def no_counts() -> dict[str, int]:
    """Return the counts of a lane that has no jobs."""
    return dict.fromkeys([*(state.value for state in State), "prioritized"], 0)


def counts(connection: sa.Connection, lane: str | None = None) -> dict[str, dict[str, int]]:
    """Count jobs by lane and state.

    It is one statement, so that a job on the move is counted exactly once.
    """
    in_lane = [] if lane is None else [c.lane == lane]
    due = c.run_at <= NOW_ONCE
    zero = sa.literal_column("0", sa.Integer)
    waiting = sa.select(
        c.lane,
        sa.literal_column("'waiting'", sa.Text),
        sa.func.count(),
        sa.func.count().filter(~due),
        sa.func.count().filter(due, c.priority < DEFAULT_PRIORITY),
    )
    others = sa.select(c.lane, c.state, sa.func.count(), zero, zero)
    query = sa.union_all(
        waiting.where(WAITING, *in_lane).group_by(c.lane),
        others.where(NOT_WAITING, *in_lane).group_by(c.lane, c.state),
    )
    found: dict[str, dict[str, int]] = defaultdict(no_counts)
    for name, state, total, delayed, prioritized in connection.execute(query):
        found[name][state] = total - delayed
        found[name]["delayed"] += delayed
        found[name]["prioritized"] += prioritized
    return dict(found)


@Statement
def _unheard_ending(sql: Dialect) -> str:
    # An undo job's link stays open unless it completes, so nothing is owed for one that has not.
    lanes, actors = sql.among_list("lanes", "text"), sql.among_list("actors", "text")
    ours = f"(SELECT lane {lanes} AND actor {actors} FROM cuebook_jobs WHERE number = link.parent)"
    completed = "SELECT state = 'completed' FROM cuebook_jobs WHERE number = link.job"
    links = f"SELECT 1 FROM cuebook_children link WHERE state = 'open' AND {ours}"
    return f"""
        {links} AND job {sql.among(f"SELECT number FROM cuebook_jobs WHERE {FOLLOW_UPS_DUE}")}
          AND (kind = 'children' OR ({completed}))
        UNION ALL {links} AND job IS NULL LIMIT 1
    """


def has_work(connection: sa.Connection, lanes: Sequence[str], actors: Sequence[str]) -> bool:
    """Return whether a job of these actors is due or running in these lanes.

    So is one that has yet to hear that a child of its own has ended, or has been removed.
    """
    active = sa.select(c.number).where(
        NOT_WAITING, c.lane.in_(lanes), c.state == "active", c.actor.in_(actors)
    )
    # Asked on both sides, because a job can move either way between two statements.
    return (
        connection.scalar(active.limit(1)) is not None
        or bool(_unheard_ending(connection, lanes=pack(lanes), actors=pack(actors)))
        or bool(free_to_go(connection))  # the next sweep makes these due
        or any(read_head(connection, lane, actors, 1, expired_too=True) for lane in lanes)
        or connection.scalar(active.limit(1)) is not None
    )


def is_busy(connection: sa.Connection, lane: str, actors: Collection[str] | None = None) -> bool:
    """Whether a job of any or these actors waits or runs. It asks both at once, to miss none.

    A workflow that rests for more than a minute yet does not count, since that can be weeks.
    """
    ours = [c.lane == lane, *([] if actors is None else [c.actor.in_(actors)])]
    waiting = sa.exists().where(WAITING, *ours, ~rests_beyond(60_000))
    active = sa.exists().where(NOT_WAITING, *ours, c.state == "active")
    return bool(connection.scalar(sa.select(waiting | active)))
