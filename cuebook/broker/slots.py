"""Room to start jobs: each takes a slot of its lane and one of the worker's threads."""

import threading
import time
from collections import Counter

from cuebook.model.lanes import Lane


class Slots:
    def __init__(self, threads: int) -> None:
        self.closed = False
        self._threads = threads
        self._free_threads = threads
        self._used: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._freed: dict[str, threading.Condition] = {}
        self._emptied = threading.Condition(self._lock)

    def reserve(self, lane: Lane, timeout: float) -> int:
        """Take all the room that the lane has, waiting for some. Returns how much that is."""
        with self._lock:
            if not self._room(lane):
                if lane.name not in self._freed:
                    self._freed[lane.name] = threading.Condition(self._lock)
                self._freed[lane.name].wait_for(lambda: self.closed or self._room(lane), timeout)
            room = self._room(lane)
            self._used[lane.name] += room
            self._free_threads -= room
            return room

    def release(self, lane: str, count: int = 1) -> None:
        if not count:
            return
        with self._lock:
            was_out_of_threads = not self._free_threads
            self._used[lane] -= count
            self._free_threads += count
            if was_out_of_threads:
                # This lane is told last, so that one backlog cannot keep every thread.
                for name, freed in self._freed.items():
                    if name != lane:
                        freed.notify()
            if lane in self._freed:
                self._freed[lane].notify()
            if not self._used[lane]:
                self._emptied.notify_all()

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for freed in self._freed.values():
                freed.notify()

    def wait_until_empty(self, lane: str | None, deadline: float | None) -> bool:
        """Of one lane, or of all."""
        timeout = None if deadline is None else deadline - time.monotonic()
        with self._lock:
            return self._emptied.wait_for(
                lambda: not (self._used[lane] if lane else self._used.total()), timeout
            )

    def _room(self, lane: Lane) -> int:
        if self.closed:
            return 0
        return min((lane.concurrency or self._threads) - self._used[lane.name], self._free_threads)
