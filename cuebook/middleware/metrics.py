"""Counts what happens in this process, in memory, until a worker takes it to the ledger."""

import math
import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from dramatiq import Broker

from cuebook.job.job import attempt_of
from cuebook.middleware.settlements import Settlement, SettlementObserver
from cuebook.model.locked_job import LockedJob
from cuebook.model.states import Outcome
from cuebook.persistence.upkeep.metrics import Activity, Key

ATTEMPTS, FENCED, THROTTLED, RUN, WAIT = "attempts", "fenced", "throttled", "run", "wait"
SUM = "sum"

# Seconds. The ledger keeps a count for each bound, so one may be added but none removed.
BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21600, math.inf)
BUCKETS = tuple("+Inf" if bound == math.inf else str(float(bound)) for bound in BOUNDS)

_MOST_UNCOUNTED = 2000
_FAILURES = frozenset({Outcome.ERROR, Outcome.TIMEOUT, Outcome.LOST, Outcome.HELD})


def activity_of(counts: Mapping[Key, float]) -> dict[str, Activity]:
    """What the dashboard charts, for each lane that did anything."""
    sums: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for (name, lane, _, part), amount in counts.items():
        if name == WAIT:
            sums[lane]["waited" if part == SUM else "started"] += amount
        elif name == ATTEMPTS and part == Outcome.COMPLETED:
            sums[lane]["completed"] += amount
        elif name == ATTEMPTS and part in _FAILURES:
            sums[lane]["failed"] += amount
    return {lane: Activity(**fields) for lane, fields in sums.items()}


class Metrics(SettlementObserver):
    """Counts attempts, their times, and the waits for a rate."""

    def __init__(self) -> None:
        self._counts: defaultdict[Key, float] = defaultdict(float)
        # The seconds that attempts ran and the milliseconds they waited, in turn, to count in bulk.
        self._times: defaultdict[tuple[str, str, Outcome], list[float]] = defaultdict(list)
        self._lock = threading.Lock()

    def take(self) -> dict[Key, float]:
        """Everything counted since the last call."""
        with self._lock:
            for key in list(self._times):
                self._count_times(key)
            counts, self._counts = self._counts, defaultdict(float)
        return counts

    def before_worker_boot(self, broker: Broker, worker: object) -> None:
        """Count a zero for each actor, or Prometheus would not see its first failure as a rise."""
        for actor in list(broker.actors.values()):
            self._add((FENCED, actor.queue_name, actor.actor_name, ""), 0)

    def after_settle_all(self, settlements: Sequence[Settlement]) -> None:
        with self._lock:
            for job, outcome, state in settlements:
                attempt = attempt_of(job)
                if state is not None:
                    times = self._times[key := (job.lane, job.actor, outcome)]
                    times += attempt.seconds, attempt.claim.waited_ms
                    if len(times) >= _MOST_UNCOUNTED:
                        self._count_times(key)
                elif not isinstance(attempt.result, Exception):  # or else its reaper counts it
                    self._counts[FENCED, job.lane, job.actor, ""] += 1

    def count_lost(self, job: LockedJob) -> None:
        """Count an attempt whose lease ran out."""
        self._add((ATTEMPTS, job.lane, job.actor, Outcome.LOST), 1)

    def count_throttle(self, lane: str, seconds: float) -> None:
        """Count time in which a lane waited for its rate or its provider."""
        self._add((THROTTLED, lane, "", ""), seconds)

    def _add(self, key: Key, amount: float) -> None:
        with self._lock:
            self._counts[key] += amount

    def _count_times(self, key: tuple[str, str, Outcome]) -> None:
        (lane, actor, outcome), times = key, self._times.pop(key)
        self._counts[ATTEMPTS, lane, actor, outcome] += len(times) // 2
        waits = [ms / 1000 if ms > 0 else 0 for ms in times[1::2]]
        for name, seconds in (RUN, times[::2]), (WAIT, waits):
            self._counts[name, lane, actor, SUM] += sum(seconds)
            for bucket, count in Counter(map(partial(bisect_left, BOUNDS), seconds)).items():
                self._counts[name, lane, actor, BUCKETS[bucket]] += count
