"""Everything that touches the insides of Dramatiq's Worker: its queue and its threads."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, cast

import dramatiq

from cuebook.job.wakeups import Wakeups
from cuebook.model.errors import WrongState


class HandOff:
    """Stands in for the worker's priority queue. Each claimed job has a thread, so none queues."""

    unfinished_tasks = 0

    def __init__(
        self, open_feed: Callable[[str], Any], join: Callable[[], object], wakeups: Wakeups
    ) -> None:
        self.open_feed = open_feed
        self.join = join
        self._items: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._wakeups = wakeups

    def put(self, item: object) -> None:
        self._wakeups.sent()
        self._items.put(item)

    def get(self, block: bool = True, timeout: float | None = None) -> object:
        item = self._items.get(block, timeout)
        self._wakeups.received()
        if item is None:
            raise queue.Empty
        return item

    def get_nowait(self) -> object:
        return self.get(block=False)

    def task_done(self) -> None:
        pass


def take_over_consumer_thread() -> HandOff:
    """Dramatiq does not say which worker asks, but its consumer thread holds that one's queue."""
    thread: Any = threading.current_thread()
    if not isinstance(hand_off := getattr(thread, "work_queue", None), HandOff):
        raise WrongState("only a Dramatiq Worker can consume from Cuebook")
    thread.handle_delayed_messages = lambda: None  # it looks after each job, and none is parked
    return hand_off


class ThreadPool:
    def __init__(self, worker: dramatiq.Worker, hand_off: HandOff) -> None:
        self._worker = cast(Any, worker)
        self._worker.work_queue = self._hand_off = hand_off
        self._abandoned: list[threading.Thread] = []
        self._stopped = False
        self._lock = threading.Lock()

    @property
    def abandoned(self) -> int:
        """Threads that are still stuck in an attempt which has ended."""
        return sum(thread.is_alive() for thread in self._abandoned)

    def replace(self, thread: Any) -> None:
        with self._lock:
            if thread not in self._worker.workers:  # a test's own, running a job inline
                return
            thread.stop()
            self._abandoned = [t for t in self._abandoned if t.is_alive()] + [thread]
            self._worker.workers = [t for t in self._worker.workers if t is not thread]
            if not self._stopped:
                self._worker._add_worker()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            _stop([*self._worker.consumers.values(), *self._worker.workers])
            for _ in self._worker.workers:
                self._hand_off.put(None)
        # Dramatiq leaves this behind, and it would start consumers for the stopped worker.
        broker = self._worker.broker
        broker.middleware = [
            middleware
            for middleware in broker.middleware
            if type(middleware).__name__ != "_WorkerMiddleware"
            or middleware.worker is not self._worker
        ]


def _stop(threads: Iterable[Any]) -> None:
    for thread in threads:
        # A thread that has only just started would undo the stop by setting `running`.
        while not thread.running and thread.is_alive():
            time.sleep(0.001)
        thread.stop()
