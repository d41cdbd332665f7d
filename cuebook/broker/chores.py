"""A worker's small periodic duties towards jobs."""

import logging
import time
from typing import TYPE_CHECKING

from cuebook.logs import log
from cuebook.persistence import claims, expiry, partitions

if TYPE_CHECKING:
    from cuebook.broker.shift import Shift

EXPIRY_PERIOD = 1.0
PROGRESS_PERIOD = 0.5
LOOSE_PERIOD = 1.0
_REST_AFTER_SCAN = 50  # times as long as it took


def expire_jobs(shift: "Shift") -> None:
    lanes = [lane.name for lane in shift.lanes]
    while not shift.halted.is_set() and (expired := expiry.expire(shift.ledger, shift.pool, lanes)):
        for job in expired:
            fields = {"job": job.id, "lane": job.lane, "actor": job.actor, "state": job.state}
            log(logging.WARNING, "job expired", **fields)


def index_loose_jobs(shift: "Shift") -> None:
    began = time.monotonic()
    for lane in shift.lanes:
        if lane.flow is not None:
            partitions.index_loose_jobs(shift.pool, lane.name)
    shift.halted.wait((time.monotonic() - began) * _REST_AFTER_SCAN)


def save_progress(shift: "Shift") -> None:
    news = {
        attempt: step
        for attempt in shift.attempts.copy()
        if (step := attempt.progress) is not None and step != attempt.saved_progress
    }
    if news:
        with shift.pool.write() as connection:
            claims.report_progress(connection, [(a.claim, step) for a, step in news.items()])
        for attempt, step in news.items():
            attempt.saved_progress = step
