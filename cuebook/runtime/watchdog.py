"""Ends attempts at their deadlines, and says who is holding up the process or its event loop."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dramatiq.middleware import TimeLimitExceeded

from cuebook.job.attempt import Attempt
from cuebook.model.endings import UNSTARTED, Ending
from cuebook.model.states import Outcome
from cuebook.observability.logs import error_fields, log

if TYPE_CHECKING:
    from cuebook.runtime.runtime import Runtime

STALL = 1.0  # seconds for which the process or its loop may stand still before that is logged

_SCAN_PERIOD = 0.5
_GRACE = 1.0  # for an actor that was interrupted to clean up
_MOST_NAMED = 5


class Watchdog:
    """Keeps near deadlines in a heap. A scan finds them, so most jobs never enter it."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime, self._clock = runtime, runtime.clock
        self._heap: list[tuple[float, int, Attempt]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self.thread = runtime.logs.spawn("watchdog", self._run)

    def watch(self, attempt: Attempt) -> None:
        """Hear of an attempt's deadline, and keep it if the next scan would be too late."""
        if (deadline := attempt.deadline) < self._clock.now() + 2 * _SCAN_PERIOD:
            with self._changed:
                heapq.heappush(self._heap, (deadline, next(self._order), attempt))
                if self._heap[0][2] is attempt:
                    self._changed.notify()

    def close(self) -> None:
        """End the thread."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _run(self) -> None:
        next_scan, awake_at = 0.0, time.monotonic()
        while not self._closed:
            before, awake_at = awake_at, time.monotonic()  # a stall may begin in a scan too
            if (stall := awake_at - before - _SCAN_PERIOD) > STALL:
                _guarded(self._log_stall, stall)
            elif self._clock.now() >= next_scan:
                next_scan = self._clock.now() + _SCAN_PERIOD
                _guarded(self._scan)
            for attempt in self._wait_for_due(next_scan):
                _guarded(self._expire, attempt)

    def _wait_for_due(self, until: float) -> list[Attempt]:
        with self._changed:
            if not self._closed:
                wake_at = min(until, self._heap[0][0]) if self._heap else until
                self._changed.wait(self._clock.nap(wake_at - self._clock.now()))
            due, now = [], self._clock.now()
            while self._heap and self._heap[0][0] <= now:
                due.append(heapq.heappop(self._heap)[2])
            return due

    def _expire(self, attempt: Attempt) -> None:
        now, of = self._clock.now(), attempt.deadline_of
        if attempt.is_free or attempt.deadline > now:
            return
        if attempt.interrupt(TimeLimitExceeded):
            attempt.set_limits((now + _GRACE, of))
        elif place := self._runtime.places.get(attempt):
            ending = Ending(Outcome.TIMEOUT, f"{of} passed its deadline")
            self._runtime.abandon(place.job, ending, TimeLimitExceeded)

    def _scan(self) -> None:
        runtime, now = self._runtime, self._clock.now()
        claimer, loop = runtime.coordinator.claimer, runtime.executors.loop
        is_blocked = (lag := loop.lag()) > STALL
        if is_blocked and not claimer.loop_is_blocked:
            remedy = "await in async actors, use job.aeffect, or make the actor a plain def"
            fields = {**loop.blocker(), "seconds": round(lag, 1), "remedy": remedy}
            log(logging.WARNING, "the event loop is blocked", **fields)
        claimer.loop_is_blocked = is_blocked
        for attempt, place in runtime.places.copy().items():
            if attempt.deadline < now + 2 * _SCAN_PERIOD and not attempt.is_free:
                self.watch(attempt)
            elif not attempt.started_at and now - attempt.claimed_at > attempt.lane.lease:
                runtime.abandon(place.job, UNSTARTED)  # so that a worker that can run it may

    def _log_stall(self, seconds: float) -> None:
        """Log the actors that were running throughout, since one of them may have held the GIL."""
        began = self._clock.now() - seconds
        attempts = [a for a in self._runtime.places.copy() if 0 < a.started_at <= began + STALL]
        names = sorted({each.claim.actor for each in attempts if not each.lane.isolated})
        if names:
            log(
                logging.WARNING,
                "no thread could run, so leases were not renewed",
                seconds=round(seconds, 1),
                actors=",".join(names[:_MOST_NAMED]),
                remedy="if an actor holds the GIL in one long call, give its lane isolated=True",
            )


def _guarded(work: Callable[..., None], *arguments: Any) -> None:
    """Log a failure and go on. The next scan finds any deadline that was missed by it."""
    try:
        work(*arguments)
    except Exception as error:
        log(logging.ERROR, "the watchdog failed", **error_fields(error))
