"""The jobs that are due and still waiting."""

from typing import NamedTuple

import sqlalchemy as sa

from cuebook.persistence.sql import Now
from cuebook.persistence.tables import WAITING, jobs

c = jobs.c


class Backlog(NamedTuple):
    lane: str
    actor: str
    jobs: int
    oldest_seconds: float


def read_backlog(connection: sa.Connection) -> list[Backlog]:
    # A job that was sent with a past `run_at` has waited only since it was sent.
    due_since = sa.case((c.run_at > c.changed_at, c.run_at), else_=c.changed_at)
    query = sa.select(c.lane, c.actor, sa.func.count(), Now() - sa.func.min(due_since))
    rows = connection.execute(query.where(WAITING, c.run_at <= Now()).group_by(c.lane, c.actor))
    return sorted(Backlog(lane, actor, n, max(ms, 0) / 1000) for lane, actor, n, ms in rows)


def oldest_due(backlog: list[Backlog], lane: str) -> float:
    return max((each.oldest_seconds for each in backlog if each.lane == lane), default=0)
