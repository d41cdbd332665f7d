"""Cancels the jobs that could not start before their `expires_at`."""

from collections.abc import Sequence

import sqlalchemy as sa

from cuebook.model.locked_job import LockedJob
from cuebook.model.states import State
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.jobs.locking import lock_jobs
from cuebook.persistence.jobs.transitions import Limiter, change_jobs, save_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.sql import Dialect, Statement, pack
from cuebook.persistence.tables import EXPIRING
from cuebook.persistence.upkeep import restores

_BATCH = 200


@Statement
def _late(sql: Dialect) -> str:
    # `|| ''` keeps the planner off the index of all waiting jobs.
    return f"""
        SELECT number FROM cuebook_jobs
        WHERE {EXPIRING} AND lane {sql.among_list("lanes", "text")} AND expires_at <= {sql.now}
          AND actor || '' {sql.among_list("actors", "text")} LIMIT {_BATCH}
    """


def expire(
    ledger: Ledger, pool: Pool, lanes: Sequence[str], limiter: Limiter | None = None
) -> list[LockedJob]:
    """Cancel one batch of the jobs that are past their time, and return them."""
    with pool.read() as connection:
        late = _late(connection, lanes=pack(lanes), actors=pack(ledger.catalog.actors))
    numbers = [number for (number,) in late]
    if not numbers:
        return []

    def work(connection: sa.Connection) -> list[LockedJob]:
        locked = lock_jobs(connection, numbers, state=State.WAITING, skip_locked=True)
        expired = [j for j in locked if j.expires_at is not None and j.expires_at <= j.now]
        expired = list(filter(ledger.can_move, expired))
        if not restores.SendGate(connection).allows(*expired):
            return []
        for job in expired:
            job.expire()
        save_jobs(ledger, connection, expired)
        return expired

    return change_jobs(pool, work, limiter)
