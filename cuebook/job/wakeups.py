"""Counts the job threads that have been woken but have not yet run.

Those threads need only the GIL to reach their next write. If the committer took it first, it
would split them into small batches that never merge again, and each batch costs a round trip.
"""

import threading

_PATIENCE = 0.02  # only a paused or starved thread takes this long


class Wakeups:
    def __init__(self) -> None:
        self._pending = 0
        self._lock = threading.Lock()
        self._all_ran = threading.Condition(self._lock)

    def sent(self) -> None:
        with self._lock:
            self._pending += 1

    def received(self) -> None:
        with self._lock:
            self._pending -= 1
            if not self._pending:
                self._all_ran.notify_all()

    def wait(self) -> None:
        with self._lock:
            if self._pending:
                self._all_ran.wait(_PATIENCE)
