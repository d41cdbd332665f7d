"""Counts a worker's threads and each lane's slots, and so how many jobs a lane may claim.

A job's slot is free as soon as it stops running, so the next claim overlaps the commit of its
ending. A lane of one slot waits for that commit, and so is strictly serial.
"""

from collections.abc import Iterable

from cuebook.runtime.lanes import LaneState

_REFILL = 0.9  # the share of half a reserve that must be missing for a claim to be worth making
_EVERY_ROUND = 24  # or so many jobs, in a lane whose every round uses up that many
_LARGEST_CLAIM = 256
_FEWEST_FOR_RESERVE = 8


class Slots:
    """Is changed only on the coordinator's thread."""

    def __init__(self, threads: int) -> None:
        self.threads = self.free_threads = threads

    def take(self, state: LaneState, *, has_thread: bool) -> None:
        """Count a job that now has a slot."""
        state.running += 1
        self.free_threads -= has_thread

    def release(self, state: LaneState, *, had_thread: bool) -> None:
        """Count a job whose actor has stopped running."""
        state.running -= 1
        self.free_threads += had_thread

    def keep(self, state: LaneState, count: int) -> None:
        """Keep slots for a claim that is under way, or with a negative count give them up."""
        state.running += count
        state.claimed += count
        self.free_threads -= count * state.needs_threads

    def free(self, state: LaneState) -> int:
        """Return how many more of a lane's jobs could start now."""
        free = self._of(state) - state.running
        return min(free, self.free_threads) if state.needs_threads else free

    def room(self, state: LaneState) -> tuple[int, int]:
        """Return how many jobs a lane may claim to start at once, and how many for its reserve."""
        slots, wanted = self._of(state), state.reserve.wanted
        most = (1 if slots == 1 else 2 * (slots + wanted)) - state.claimed
        if not state.needs_threads:
            most = min(most, _LARGEST_CLAIM)
        now = max(min(self.free(state), most), 0)
        # Half of the reserve at a time, so that one half runs while the other is claimed.
        half = wanted // 2
        ahead = max(min(half, wanted - len(state.reserve), most - now), 0)
        least = half * _REFILL
        if slots >= 2 * _EVERY_ROUND:  # its rounds are large, and a claim in each keeps them even
            least = min(least, _EVERY_ROUND)
        return now, ahead if now or ahead >= least else 0

    def may_reserve(self, state: LaneState, ready: Iterable[LaneState]) -> bool:
        """Whether claims ahead would get round no limit, and keep no thread from a ready lane."""
        is_limited = state.policies or state.lane.flow
        is_small = self._of(state) < _FEWEST_FOR_RESERVE
        if is_limited or is_small or state.lane.isolated or not state.can_wait:
            return False
        others = [each for each in ready if each.needs_threads and each is not state]
        if not (state.needs_threads and others):
            return True
        left = self.free_threads - max(self.free(state), 0)
        return left >= sum(max(self._of(each) - each.running, 0) for each in others)

    def _of(self, state: LaneState) -> int:
        is_serial = state.needs_threads and self.threads == 1
        return 1 if is_serial else state.lane.concurrency or self.threads
