"""Runs Cuebook's runtime under a `dramatiq.Worker`. This is the one file that reaches into one.

Its hooks start and stop the runtime, so that Dramatiq's own command gets every guarantee too. The
worker's thread count becomes the runtime's budget, and it is left with only idle consumers.
"""

import importlib
import logging
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, cast

import dramatiq
from dramatiq.threading import is_gevent_active
from dramatiq.worker import ConsumerThread

from cuebook.broker.broker import LedgerBroker
from cuebook.compat.signatures import coroutine_function
from cuebook.model.checks import known_names
from cuebook.model.errors import ConfigurationError, WrongState
from cuebook.observability.export import export_traces
from cuebook.observability.logs import log
from cuebook.observability.misspelt import warn_of_misspelt
from cuebook.runtime.executors.child import ChildWorker
from cuebook.runtime.runtime import Runtime, Setup
from cuebook.runtime.signals import keep_handlers_from_forks
from cuebook.settings import Settings
from cuebook.worker.health import Health, forget_last_run
from cuebook.worker.process import arm_stop_deadline, fail_boot
from cuebook.worker.stock_boot import stop_watching_boot, watch_boot

JOIN_TIMEOUT_MS = 2000  # the drain is over by then, and every thread has been told to stop

_CONSUMER_HOOKS = ("after_consumer_thread_boot", "before_consumer_thread_shutdown")
_THREAD_HOOKS = ("after_worker_thread_boot", "before_worker_thread_shutdown")


class OwnWorker(dramatiq.Worker):
    """Is what middleware is shown of `book.worker()`, and of the test kit if `inline`."""

    def __init__(
        self, broker: LedgerBroker, lanes: set[str] | None, threads: int, *, inline: bool = False
    ) -> None:
        super().__init__(broker, queues=lanes, worker_threads=threads)
        self.inline = inline

    def start(self) -> None:
        """Boot, with no thread for each lane unless some middleware listens for those."""
        if any(map(cast(LedgerBroker, self.broker).chain.hooks, _CONSUMER_HOOKS)):
            super().start()
        else:
            self.broker.emit_before("worker_boot", self)
            self.broker.emit_after("worker_boot", self)


class Bridge(dramatiq.Middleware):
    """Starts a runtime for each worker that boots. It is first in the chain, and so last after."""

    def __init__(self, settings: Settings, setup: Setup) -> None:
        self.setup = setup
        self.preflights: list[Callable[[Sequence[str]], object]] = []
        self.runtimes: dict[dramatiq.Worker, Runtime] = {}
        self._settings = settings
        self._health: dict[dramatiq.Worker, Health] = {}
        self._has_booted = False
        self._is_command = False  # its process is a worker and nothing else
        self._under_cli: tuple[dramatiq.Worker, Callable[[], None]] | None = None
        warn_of_misspelt(settings, is_loaded=False)
        if "dramatiq.cli" in _calling_modules():
            watch_boot()

    def consumer(self) -> dramatiq.Consumer:
        """Return an idle consumer, for the thread of a `dramatiq.Worker` that asks."""
        thread = threading.current_thread()
        if not isinstance(thread, ConsumerThread) or not isinstance(thread.work_queue, _Handle):
            raise WrongState("only a worker can consume from Cuebook, since a claim needs a lease")
        return _IdleConsumer(thread, thread.work_queue.stopped)

    def serves(self, lane: str) -> bool:
        """Whether a worker in this process works the lane."""
        return any(each.name == lane for r in list(self.runtimes.values()) for each in r.lanes)

    def stop_workers(self) -> None:
        """Stop every worker that is running."""
        for worker in list(self.runtimes):
            worker.stop(JOIN_TIMEOUT_MS)

    def after_process_boot(self, broker: dramatiq.Broker) -> None:
        if not self._has_booted:  # or else this is an isolated lane's child
            self._is_command = True
            forget_last_run(self._settings)

    def after_declare_actor(self, broker: dramatiq.Broker, actor: object) -> None:
        for runtime in list(self.runtimes.values()):
            runtime.wake()

    def before_worker_boot(self, broker: Any, worker: dramatiq.Worker) -> None:
        if isinstance(worker, ChildWorker):
            return
        with refusing_boot():
            if under_cli := ("dramatiq.worker", "dramatiq.cli") in pairwise(_calling_modules()):
                self._adopt_cli(worker)
            wanted = worker.consumer_whitelist or None
            self._check(broker, wanted, must_exist=under_cli)
            warn_of_misspelt(self._settings, is_loaded=True)
            import_for_async_actors(broker)
            health = Health(self._settings, is_command=self._is_command)
            inline, self._has_booted = isinstance(worker, OwnWorker) and worker.inline, True
            runtime = Runtime(broker, self.setup, wanted, worker.worker_threads, inline=inline)
        self.runtimes[worker], self._health[worker] = runtime, health
        worker.work_queue = handle = _Handle(runtime)
        worker.worker_threads, worker.workers = 0, [cast(Any, handle.thread)]

    def after_worker_boot(self, broker: Any, worker: dramatiq.Worker) -> None:
        if (runtime := self.runtimes.get(worker)) is None:
            return
        worker.worker_threads = threads = runtime.coordinator.slots.threads
        self._health[worker].start(runtime)
        lanes = ",".join(lane.name for lane in runtime.lanes)
        log(logging.INFO, "worker started", worker=runtime.name, lanes=lanes)
        if not (isinstance(worker, OwnWorker) and worker.inline):
            if any(map(broker.chain.hooks, _THREAD_HOOKS)):
                runtime.executors.threads.provide(threads)
            runtime.open()

    def before_worker_shutdown(self, broker: Any, worker: dramatiq.Worker) -> None:
        """Drain here, because `Worker.stop` gives up on its threads too early."""
        if (runtime := self.runtimes.get(worker)) is None:
            return
        with runtime.stop_lock:
            if runtime.stopping:
                return
            if self._under_cli and self._under_cli[0] is worker:
                arm_stop_deadline(runtime.lanes)
            if not runtime.drain():
                log(logging.ERROR, "some jobs could not be released; their leases will expire")

    def after_worker_shutdown(self, broker: Any, worker: dramatiq.Worker) -> None:
        if (runtime := self.runtimes.pop(worker, None)) is None:
            return
        runtime.close()
        self._health.pop(worker).close()
        # Dramatiq leaves this behind, and it would start consumers for the stopped worker.
        broker.middleware = [each for each in broker.middleware if not _is_leftover(each, worker)]
        log(logging.INFO, "worker stopped", worker=runtime.name)
        if self._under_cli and self._under_cli[0] is worker:
            self._under_cli[1]()
            if not runtime.saved_all:
                broker.close()
                sys.exit(1)

    def _check(
        self, broker: LedgerBroker, wanted: Collection[str] | None, must_exist: bool
    ) -> None:
        if is_gevent_active():  # type: ignore[no-untyped-call]
            raise ConfigurationError(
                "a worker cannot run under gevent, whose greenlets no deadline could end;"
                " use threads, or async actors"
            )
        if must_exist:  # a program may go on to declare it, but on a command line it is a slip
            known_names("lane", wanted or (), broker.queues, ConfigurationError)
        database = broker.ledger.database
        with closing(database.pool(1)) as pool:
            database.check_schema(pool)
        for preflight in self.preflights:
            preflight(sorted(wanted or broker.queues))
        self.setup.transport.probe()

    def _adopt_cli(self, worker: dramatiq.Worker) -> None:
        """Give a process of the `dramatiq` command Cuebook's logs, traces and signals."""
        from cuebook.observability.formatter import restyle_stock_logs  # slow to import

        stop_watching_boot()
        restyle_stock_logs(self._settings)
        keep_handlers_from_forks()
        self._under_cli = worker, export_traces(self._settings, "worker")


class _Handle(queue.PriorityQueue[Any]):
    """Stands in for a worker's queue and threads, to join, pause and stop the runtime."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.stopped = threading.Event()
        self._runtime = runtime
        self.thread = SimpleNamespace(
            pause=runtime.pause,
            paused_event=SimpleNamespace(wait=self.join),
            resume=runtime.open,
            stop=self._stop,
            join=lambda timeout=None: None,
            is_alive=lambda: not self.stopped.is_set(),
        )

    def join(self) -> None:
        self._runtime.join()

    def _stop(self) -> None:
        with self._runtime.stop_lock:
            if not self.stopped.is_set():
                self.stopped.set()
                self._runtime.halt()


class _IdleConsumer(dramatiq.Consumer):
    """Never has a message."""

    def __init__(self, thread: ConsumerThread, stopped: threading.Event) -> None:
        self._thread, self._stopped = thread, stopped

    def __next__(self) -> None:
        if self._stopped.wait(self._thread.worker_timeout / 1000):
            self._thread.stop()  # one that has only just started would miss the worker's own stop

    def ack(self, message: Any) -> None:
        """Do nothing, since there is never a message."""

    nack = ack


def import_for_async_actors(broker: LedgerBroker) -> None:
    """Import now the ORM that a first `atransaction` would, while no job is running.

    A thread that builds a statement can fail while another is halfway through that import.
    """
    if any(map(coroutine_function, broker.actors.values())):
        importlib.import_module("sqlalchemy.orm")


def _is_leftover(middleware: object, worker: dramatiq.Worker) -> bool:
    is_dramatiqs = type(middleware).__module__ == "dramatiq.worker"
    return is_dramatiqs and getattr(middleware, "worker", None) is worker


def _calling_modules() -> list[str]:
    """Return the modules on the stack, innermost first. No hook says which command is running."""
    return [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]


@contextmanager
def refusing_boot() -> Iterator[None]:
    """Under the `dramatiq` command, make an error in here a boot failure and not a traceback."""
    try:
        yield
    except Exception as error:
        if "dramatiq.cli" in _calling_modules():
            fail_boot("worker", error)
        raise
