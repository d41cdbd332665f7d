"""The jobs that are due and still waiting."""

from typing import NamedTuple

import sqlalchemy as sa

from cuebook.persistence.sql import NOW_ONCE
from cuebook.persistence.tables import NOT_WAITING, WAITING, jobs

c = jobs.c

# A job that was sent with a past `run_at` has waited only since it was sent.
_DUE_SINCE = sa.case((c.run_at > c.changed_at, c.run_at), else_=c.changed_at)


class Backlog(NamedTuple):
    lane: str
    actor: str
    jobs: int
    oldest_seconds: float


def read_backlog(connection: sa.Connection) -> list[Backlog]:
    query = sa.select(c.lane, c.actor, sa.func.count(), NOW_ONCE - sa.func.min(_DUE_SINCE))
    rows = connection.execute(query.where(WAITING, c.run_at <= NOW_ONCE).group_by(c.lane, c.actor))
    return sorted(Backlog(lane, actor, n, max(ms, 0) / 1000) for lane, actor, n, ms in rows)


def read_census(connection: sa.Connection) -> tuple[dict[tuple[str, str], int], dict[str, float]]:
    """Counts by lane and state, and each lane's longest wait. It reads each job once."""
    delayed = sa.func.count().filter(c.run_at > NOW_ONCE)
    waiting = sa.select(c.lane, sa.func.count(), delayed, NOW_ONCE - sa.func.min(_DUE_SINCE))
    others = sa.select(c.lane, c.state, sa.func.count()).where(NOT_WAITING)
    rows = connection.execute(others.group_by(c.lane, c.state))
    counts, oldest = {(lane, state): count for lane, state, count in rows}, {}
    for lane, total, later, waited in connection.execute(waiting.where(WAITING).group_by(c.lane)):
        counts[lane, "waiting"], counts[lane, "delayed"] = total - later, later
        oldest[lane] = max(waited, 0) / 1000
    return counts, oldest


def oldest_due(backlog: list[Backlog], lane: str) -> float:
    return max((each.oldest_seconds for each in backlog if each.lane == lane), default=0)
