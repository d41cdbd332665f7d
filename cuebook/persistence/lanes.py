"""What Dramatiq's `join` and `flush` need of a lane."""

import sqlalchemy as sa

from cuebook.persistence.tables import NOT_WAITING, WAITING, dispatches, jobs

c = jobs.c


def is_busy(connection: sa.Connection, lane: str) -> bool:
    """One statement, so that a job on the move is seen."""
    waiting = sa.exists().where(WAITING, c.lane == lane)
    active = sa.exists().where(NOT_WAITING, c.lane == lane, c.state == "active")
    return bool(connection.scalar(sa.select(waiting | active)))


def flush(connection: sa.Connection, lane: str) -> None:
    """Spares the jobs that are running, held or completed, and any with an unknown call."""
    in_doubt = sa.exists().where(dispatches.c.job == c.number, dispatches.c.fate == "unknown")
    flushed = c.state.in_(["waiting", "failed", "cancelled"])
    connection.execute(jobs.delete().where(c.lane == lane, flushed, ~in_doubt))
