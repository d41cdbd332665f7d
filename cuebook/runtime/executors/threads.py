"""Runs each job on a thread, and replaces a thread that is stuck."""

import contextvars
import logging
import queue
import threading
from collections.abc import Callable

import dramatiq

from cuebook.job.job import Job, attempt_of
from cuebook.model.endings import Ending
from cuebook.model.states import Outcome
from cuebook.observability.logs import error_fields, log

_Work = tuple[Callable[[Job], object], Job, Callable[[], object]]


class ThreadExecutor:
    """Starts threads as they are needed, and keeps them. `Slots` sees to their number."""

    def __init__(self, broker: dramatiq.Broker) -> None:
        self._broker = broker
        self._work: queue.SimpleQueue[_Work | None] = queue.SimpleQueue()
        self._threads: dict[int | None, threading.Thread] = {}
        self._abandoned: list[threading.Thread] = []
        self._lock = threading.Lock()

    @property
    def abandoned(self) -> int:
        """How many threads are still stuck in an attempt which has ended."""
        return sum(thread.is_alive() for thread in self._abandoned)

    def submit(
        self, run: Callable[[Job], object], job: Job, woke: Callable[[], object] = tuple
    ) -> None:
        """Have a thread call `woke`, and then `run` with the job."""
        self._work.put((run, job, woke))

    def provide(self, count: int) -> None:
        """Make sure that there are this many threads."""
        while len(self._threads) < count:
            with self._lock:
                thread = threading.Thread(target=self._run, name="cuebook-job", daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:  # the system allows no more, so jobs wait for one
                    log(logging.ERROR, "cannot start a thread", **error_fields(error))
                    return
                self._threads[thread.ident] = thread

    def abandon(self, ident: int | None) -> None:
        """Count on this thread no more. It ends if its actor ever returns."""
        with self._lock:
            if thread := self._threads.pop(ident, None):
                self._abandoned = [each for each in self._abandoned if each.is_alive()] + [thread]

    def close(self) -> list[threading.Thread]:
        """End each thread once it is idle, and return them."""
        with self._lock:
            for _ in self._threads:
                self._work.put(None)
            return list(self._threads.values())

    def _run(self) -> None:
        me = threading.current_thread()
        with self._lock:  # until it is on the list
            pass
        self._broker.emit_after("worker_thread_boot", me)
        while me.ident in self._threads and (work := self._work.get()):
            work[2]()
            try:
                contextvars.copy_context().run(work[0], work[1])
            except BaseException as error:
                end_after_escape(work[1], error)
            del work
        self._broker.emit_before("worker_thread_shutdown", me)


def end_after_escape(job: Job, error: BaseException) -> None:
    """End an attempt whose error got past `run`, as a late interrupt can."""
    log(logging.ERROR, "an attempt ended abruptly", job=job.id, **error_fields(error))
    attempt_of(job).conclude(Ending.of(Outcome.ERROR, error))
