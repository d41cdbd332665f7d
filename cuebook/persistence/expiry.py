"""Cancelling the jobs that could not start before their `expires_at`."""

from collections.abc import Sequence

import sqlalchemy as sa

from cuebook.model.locked_job import LockedJob
from cuebook.model.states import State
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.sql import NOW_ONCE
from cuebook.persistence.tables import EXPIRING, jobs
from cuebook.persistence.transitions import lock_jobs, save_jobs

_BATCH = 200

c = jobs.c


def expire(ledger: Ledger, pool: Pool, lanes: Sequence[str]) -> list[LockedJob]:
    """One batch."""
    known = (c.actor + "").in_(ledger.catalog.actors)  # `+ ""` keeps the planner on our index
    late = sa.select(c.number).where(EXPIRING, c.lane.in_(lanes), c.expires_at <= NOW_ONCE, known)
    with pool.read() as connection:
        numbers = list(connection.scalars(late.limit(_BATCH)))
    if not numbers:
        return []
    with pool.transaction() as connection:
        locked = lock_jobs(connection, numbers, state=State.WAITING, skip_locked=True)
        expired = [j for j in locked if j.expires_at is not None and j.expires_at <= j.now]
        for job in expired:
            job.expire()
        save_jobs(ledger, connection, expired)
    return expired
