"""Lets time pass for workers in other processes."""

import math
from unittest.mock import patch

from cuebook import Retry
from cuebook.model import endings
from cuebook.persistence.tables import dispatches, jobs
from cuebook.persistence.upkeep import time_travel
from cuebook.runtime.maintenance.leases import Leases
from tests.support.waiting import eventually

HOUR_MS = 3_600_000

# An application that has this line takes an expired job back, and runs it again, at once.
QUICK_RECOVERY = f"import {__name__}; {__name__}.recover_quickly()"


def recover_quickly():
    """Drop this process's waits for a look at the leases, for an outage's grace and for a retry."""
    patch.object(Leases, "period", lambda _: 0.1).start()
    patch.object(Leases, "_reachable_for", lambda _: math.inf).start()
    patch.object(Retry, "delay", lambda *_: 0.01).start()
    patch.object(endings, "LOST_SPREAD", 0).start()


def expire_leases(book):
    """Let an hour pass for the claims and calls so far, whose workers are dead or frozen."""
    with book.transaction() as connection:
        active = jobs.update().filter_by(state="active")
        connection.execute(active.values(lease_until=jobs.c.lease_until - HOUR_MS))
        connection.execute(dispatches.update().values(marked_at=dispatches.c.marked_at - HOUR_MS))


def let_pass(book, seconds):
    """Let this much time pass for the ledger's jobs, while none is running."""
    with book.broker.ledger.database.writing() as connection:
        time_travel.age(connection, math.ceil(seconds * 1000))


def skip_to_renewal(book, clock, lease):
    """Skip to when the active jobs' leases are due, and see that each is extended."""

    def leases():
        with book.engine.connect() as connection:
            active = connection.execute(jobs.select().filter_by(state="active"))
            return {(job.number, job.fence): job.lease_until for job in active}

    before = leases()
    assert before
    clock.skip(lease // 3)
    eventually(lambda: all(leases()[claim] > until for claim, until in before.items()))
