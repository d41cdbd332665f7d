"""Fires the schedules that are due by the database's clock."""

import json
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial

import sqlalchemy as sa

from cuebook.broker.broker import LedgerBroker
from cuebook.model.errors import LedgerUnavailable
from cuebook.observability.logs import error_fields, log
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.jobs.transitions import change_jobs
from cuebook.persistence.upkeep import restores, schedules
from cuebook.scheduler.stranded import cancel_stranded, find_stranded

# After an outage every lease has run out, though its worker may be alive and about to renew it.
# These are counted, and not timed, so that only time in which the ledger answers goes by.
_LOOKS_AT_LAPSED_LEASE = 100


def send_unless_busy(
    broker: LedgerBroker, connection: sa.Connection, cursor: schedules.Cursor
) -> str | None:
    """Send a locked schedule's job and return its ID, or None while its last is unfinished."""
    if schedules.unfinished_job(connection, cursor.last_job):
        return None
    actor = broker.get_actor(cursor.schedule.actor)
    with broker.ledger.database.ambient.enter(connection):
        sent = actor.send(*json.loads(cursor.schedule.args)).message_id
    schedules.record_run(connection, cursor, sent)
    return sent


class ScheduleFirer:
    """Sends the job of each due schedule, once for each tick however many sidecars run."""

    def __init__(self, broker: LedgerBroker, pool: Pool) -> None:
        self._broker, self._pool, self._catalog = broker, pool, broker.ledger.catalog
        self._failing: set[str] = set()
        self._looks: Counter[schedules.UnfinishedJob] = Counter()

    def declare(self) -> None:
        """Store the schedules that the application declares."""
        for schedule in self._catalog.schedules.values():
            with self._pool.transaction() as connection:
                schedules.store(connection, schedule, declared=True)

    def fire_due(self) -> None:
        """Fire every schedule that is due.

        A schedule that cannot fire stays due, shows as late, and holds up no other.
        """
        looks, self._looks = self._looks, Counter()  # a look that fails starts the count again
        with self._pool.read() as connection:
            due = schedules.due_names(connection, self._catalog.schedules, self._catalog.actors)
        for name in due:
            try:
                if report := change_jobs(self._pool, partial(self._fire, name, looks)):
                    report()
                self._failing.discard(name)
            except LedgerUnavailable:
                raise
            except Exception as error:
                if name not in self._failing:
                    log(logging.ERROR, "cannot fire", schedule=name, **error_fields(error))
                self._failing.add(name)

    def _fire(
        self, name: str, looks: Counter[schedules.UnfinishedJob], connection: sa.Connection
    ) -> Callable[[], None] | None:
        """Fires or skips a tick, and gives the call that logs that once it has committed."""
        if (cursor := schedules.lock_due(connection, name)) is None:
            return None
        if stranded := find_stranded(self._broker, connection, cursor):
            if stranded.lease_until and looks[stranded] < _LOOKS_AT_LAPSED_LEASE:
                self._looks[stranded] = looks[stranded] + 1
                return None  # the tick stays due
            if not cancel_stranded(self._broker.ledger, connection, stranded):
                self._looks[stranded] = looks[stranded]
                return None
        with restores.sending_again(restores.may_have_fired(connection, cursor.next_at)):
            sent, last = send_unless_busy(self._broker, connection, cursor), cursor.last_job
        schedules.advance(connection, cursor)
        if sent is None:
            return partial(log, logging.WARNING, "tick skipped", schedule=name, unfinished=last)
        if stranded:
            return partial(
                log, logging.WARNING, "tick fired", schedule=name, job=sent, replaces=last
            )
        return partial(log, logging.INFO, "tick fired", schedule=name, job=sent)
