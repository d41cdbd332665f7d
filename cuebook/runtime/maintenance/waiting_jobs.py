"""What a worker does for the jobs that wait in its lanes."""

import logging
from functools import partial
from typing import TYPE_CHECKING

from cuebook.observability.logs import log
from cuebook.persistence.jobs.rescans import Rescans
from cuebook.persistence.lanes import partitions
from cuebook.persistence.upkeep import expiry, follow_ups

if TYPE_CHECKING:
    from cuebook.runtime.runtime import Runtime

PERIOD = 1.0


def expire_jobs(runtime: "Runtime") -> None:
    """Cancel the jobs that are past their `expires_at`."""
    lanes, pool = [lane.name for lane in runtime.lanes], runtime.upkeep_pool
    while not runtime.halted.is_set():
        if not (expired := expiry.expire(runtime.ledger, pool, lanes, runtime.helpers.call)):
            return
        for job in expired:
            fields = {"job": job.id, "lane": job.lane, "actor": job.actor, "state": job.state}
            log(logging.WARNING, "job expired", **fields)


class FollowUpSweep:
    """Makes the wake-ups and undos that were left, and looks more often while there are some."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._found: set[int] = set()
        self._is_busy = False

    def period(self) -> float:
        """Return the rest before the next pass."""
        return PERIOD / (20 if self._is_busy else 2)

    def sweep(self) -> None:
        """Make one pass."""
        runtime, before, self._is_busy = self._runtime, self._found, False
        self._found = follow_ups.sweep(runtime.ledger, runtime.upkeep_pool, runtime.helpers.call)
        self._is_busy = not self._found <= before


def index_unpartitioned_jobs(runtime: "Runtime", scans: Rescans) -> None:
    """Put in the partitions' index the jobs whose sender did not know of the lane's limits."""
    if scans.is_due:
        with scans.scanning():
            for lane in runtime.lanes:
                if lane.flow is not None:
                    partitions.index_unpartitioned_jobs(runtime.upkeep_pool, lane.name)


def catch_up(runtime: "Runtime") -> None:
    """Expire jobs, make every due follow-up and index partitions now, for a caller that claims."""
    expire_jobs(runtime)
    before: set[int] = set()
    sweep = partial(follow_ups.sweep, runtime.ledger, runtime.upkeep_pool, runtime.helpers.call)
    while (found := sweep()) and found != before:
        before = found
    index_unpartitioned_jobs(runtime, Rescans())
