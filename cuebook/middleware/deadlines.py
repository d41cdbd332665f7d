"""Ends an attempt on time, even one that is blocked in I/O, by abandoning its thread."""

import threading
import time
from typing import Any

from dramatiq import Broker, Middleware
from dramatiq.middleware import TimeLimitExceeded

from cuebook.job.attempt import Attempt
from cuebook.model.endings import Ending
from cuebook.model.states import Outcome

# The watchdog looks at least this often, so only a shorter deadline needs to wake it.
_LONGEST_SLEEP = 1.0
_GRACE = _LONGEST_SLEEP  # for an actor that was interrupted to clean up


class Deadlines(Middleware):
    def __init__(self) -> None:
        self._running: set[Attempt] = set()
        self._wake = threading.Event()
        self._workers: set[object] = set()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def before_worker_boot(self, broker: Broker, worker: object) -> None:
        with self._lock:
            self._workers.add(worker)
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._watch, name="cuebook-deadlines", daemon=True
                )
                self._thread.start()

    def after_worker_shutdown(self, broker: Broker, worker: object) -> None:
        with self._lock:
            self._workers.discard(worker)
            if not self._workers and self._thread is not None:
                self._wake.set()
                self._thread.join()
                self._thread = None

    def before_process_message(self, broker: Broker, message: Any) -> None:
        attempt = message.attempt
        attempt.on_earlier_deadline = self._notice
        self._running.add(attempt)
        attempt.set_deadline(attempt.started_at + attempt.rules.deadline, "the actor")

    def after_process_message(self, broker: Broker, message: Any, **outcome: Any) -> None:
        self._running.discard(message.attempt)

    def after_skip_message(self, broker: Broker, message: Any) -> None:
        self._running.discard(message.attempt)

    def _notice(self, deadline: float) -> None:
        if deadline <= time.monotonic() + _LONGEST_SLEEP:
            self._wake.set()

    def _watch(self) -> None:
        while self._workers:
            now = time.monotonic()
            wake_at = now + _LONGEST_SLEEP
            for attempt in self._running.copy():
                deadline, of = attempt.deadline, attempt.deadline_of
                if deadline <= now and attempt.interrupt(TimeLimitExceeded):
                    attempt.set_deadline(now + _GRACE, of)
                elif deadline <= now:
                    self._running.discard(attempt)
                    attempt.abandon(Ending(Outcome.TIMEOUT, f"{of} passed its deadline"))
                else:
                    wake_at = min(wake_at, deadline)
            if self._wake.wait(wake_at - time.monotonic()):
                self._wake.clear()
