"""Finds and cancels a schedule's last job when a deploy has left no worker that could run it.

Such a job would hold up every later tick. It is cancelled under its row's lock, and not just
passed over, so that no worker can ever start it beside the job that replaces it.
"""

import sqlalchemy as sa

from cuebook.broker.broker import LedgerBroker
from cuebook.model.states import State
from cuebook.persistence.actions import Action, record_action
from cuebook.persistence.jobs.locking import lock_jobs
from cuebook.persistence.jobs.settling import LOST
from cuebook.persistence.jobs.transitions import save_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.upkeep import restores, schedules
from cuebook.persistence.upkeep.schedules import Cursor, UnfinishedJob
from cuebook.persistence.upkeep.workers import live_workers

_REASON = "its schedule has moved to another actor or lane, and no worker was left to run it"


def find_stranded(
    broker: LedgerBroker, connection: sa.Connection, cursor: Cursor
) -> UnfinishedJob | None:
    """Return the last job if it is for a former actor or lane, which no live worker serves.

    A held job waits for a person and not for a worker, and one with a lease may be running.
    """
    job = schedules.unfinished_job(connection, cursor.last_job)
    if job is None or job.state is State.HELD or (job.lease_until or 0) >= cursor.now:
        return None
    actor = broker.get_actor(cursor.schedule.actor)
    if (job.actor, job.lane) == (actor.actor_name, actor.queue_name):
        return None
    served = (job.actor in w.actors and job.lane in w.lanes for w in live_workers(connection))
    return None if any(served) else job


def cancel_stranded(ledger: Ledger, connection: sa.Connection, seen: UnfinishedJob) -> bool:
    """Cancel the job unless it has changed since. One with an unknown call is held instead.

    It says False if that must wait, because the job's hook may not send yet.
    """
    for job in lock_jobs(connection, [seen.number], state=seen.state, skip_locked=True):
        if job.lease_until != seen.lease_until:
            break
        if ledger.has_hook(job) and not restores.SendGate(connection).allows(job):
            return False
        job.cancel()
        if job.state is State.ACTIVE:  # only a worker that serves it would take it back
            job.end_attempt(LOST, ledger.catalog.rules(job.lane, job.actor))
        if job.state is State.CANCELLED:
            job.error = _REASON
        job.watched = False  # its hook went with its actor; saving looks again if that is known
        record_action(connection, Action("cancel", "scheduler", _REASON), [job])
        save_jobs(ledger, connection, [job])
    return True
