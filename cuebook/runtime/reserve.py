"""The jobs that a lane of quick jobs has claimed a moment before it can start them.

With them, a slot goes from one job straight to the next, and waits for no claim.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cuebook.job.attempt import Attempt
from cuebook.model.jobs import Claim
from cuebook.model.lanes import Lane

_QUICK = 0.05  # seconds that a job may take, if it is to count towards the reserve
_KEEP = 0.25  # seconds after which a claim that has not started is given back

_AHEAD = 0.05  # seconds of work
_LARGEST = 512
_SMALLEST = 4


class Reserved(NamedTuple):
    """A claim, and a time no later than the start of its lease."""

    claim: Claim
    began: float


def outlasts_the_wait(lane: Lane) -> bool:
    """Whether a lane's lease needs no renewal, which it would not get, while a claim is kept."""
    return lane.renewal_period >= _KEEP


class Reserve:
    """Any thread may `take` and `expire`. All else is for the coordinator."""

    def __init__(self) -> None:
        self.wanted = 0
        self._claims: deque[Reserved] = deque()
        self._stops: deque[float] = deque(maxlen=_LARGEST)
        self._keep = _KEEP
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._claims)

    @property
    def expires_at(self) -> float:
        """When the oldest claim has waited too long."""
        with self._lock:
            return self._claims[0].began + self._keep if self._claims else math.inf

    def count_stop(self, attempt: Attempt, now: float) -> None:
        """Count a job that has stopped running, if it was quick.

        A crash costs each job in reserve an attempt, so jobs that have only one do not count.
        """
        is_quick = attempt.started_at and attempt.ended_at - attempt.started_at < _QUICK
        if is_quick and attempt.rules.retry.attempts > 1:
            self._stops.append(now)

    def measure(self, now: float) -> None:
        """Want as many claims as the lane has got through in the last moment."""
        stops = self._stops
        while stops and stops[0] < now - _AHEAD:
            stops.popleft()
        self.wanted = len(stops) if len(stops) >= _SMALLEST else 0

    def add(self, claims: Iterable[Claim], began: float) -> None:
        """Keep some claims, behind those that are here."""
        self._claims.extend([Reserved(claim, began) for claim in claims])

    def take(self, now: float, fits: Callable[[Claim], bool] = bool) -> Reserved | None:
        """Remove the oldest claim, if there is one, and it has not waited too long and `fits`."""
        with self._lock:
            claims = self._claims
            if claims and now < claims[0].began + self._keep and fits(claims[0].claim):
                return claims.popleft()
        return None

    def expire(self) -> None:
        """Let no claim that is here start, even before the coordinator has heard why."""
        with self._lock:
            if self._claims:
                self._keep = -math.inf

    def take_all(self) -> list[Reserved]:
        """Remove every claim, and want no more until the lane has been quick again."""
        with self._lock:
            claims, self._claims, self._keep = list(self._claims), deque(), _KEEP
        self._stops.clear()
        self.wanted = 0
        return claims
