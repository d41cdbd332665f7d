"""One worker from boot to stop: its coordinator, executors, watchdog and periodic tasks."""

import logging
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.connection import Connection

from dramatiq.middleware import Shutdown

from cuebook.broker.broker import LedgerBroker
from cuebook.job.attempt import Attempt, Stop
from cuebook.job.job import Job, attempt_of
from cuebook.job.pending import Result
from cuebook.middleware.metrics import Metrics
from cuebook.middleware.settlements import Settlement
from cuebook.model.clock import Clock
from cuebook.model.endings import INTERRUPTED, Ending
from cuebook.model.jobs import Claim
from cuebook.model.lanes import Lane
from cuebook.model.states import Outcome, State
from cuebook.observability.logs import LogQueue, error_fields, log
from cuebook.persistence.jobs.rescans import Rescans
from cuebook.persistence.jobs.transitions import HOOK_LIMIT, Overdue
from cuebook.runtime import lane_controls
from cuebook.runtime.coordinator import Coordinator
from cuebook.runtime.executors.child import Child
from cuebook.runtime.executors.choice import Executors
from cuebook.runtime.executors.fork_server import ForkServer
from cuebook.runtime.executors.loop import Lifespan
from cuebook.runtime.executors.processes import ProcessExecutor
from cuebook.runtime.helpers import Helpers, Queue
from cuebook.runtime.inbox import Inbox
from cuebook.runtime.maintenance import reporting, restores, running_jobs, waiting_jobs
from cuebook.runtime.maintenance.leases import Leases
from cuebook.runtime.maintenance.periodic import PeriodicTask
from cuebook.runtime.maintenance.pruning import Pruner
from cuebook.runtime.owner import BaseOwner
from cuebook.runtime.run import ending_for
from cuebook.runtime.watchdog import Watchdog
from cuebook.transport import Transport
from cuebook.transport.ledger import LedgerTransport

_RELEASE_TIMEOUT = 5.0
_JOIN_TIMEOUT = 3.0
_MOST_UNHEARD = 100_000  # endings that wait for a slow `after_settle`


@dataclass
class Setup:
    """What the workers of one book have in common."""

    transport: Transport
    lifespan: Lifespan | None = None
    clock: Clock = field(default_factory=Clock)
    metrics: Metrics = field(default_factory=Metrics)


class Runtime(BaseOwner):
    """Building one starts its threads and enters the lifespan. It claims nothing until `open`.

    It works the lanes that are `wanted`, or all, on at most so many `threads`. An `inline` one
    leaves claiming and running to its caller.
    """

    def __init__(
        self,
        broker: LedgerBroker,
        setup: Setup,
        wanted: Collection[str] | None,
        threads: int,
        *,
        inline: bool = False,
    ) -> None:
        super().__init__(broker, setup.clock)
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        # Tickets can be late or stale, and a test must find exactly the jobs that are due.
        self.transport = LedgerTransport() if inline else setup.transport
        self.metrics = setup.metrics
        self.saved_all = True
        self.halted = threading.Event()
        self.stop_lock = threading.RLock()  # a second thread that stops it waits for the first
        self.logs = LogQueue()
        self.inbox = Inbox()
        self.helpers = Helpers(self.logs, self.clock)
        self.controls = lane_controls.LaneControls(self.ledger.catalog, self.clock)
        self._wanted = wanted
        self._lanes: tuple[int, list[Lane]] = -1, []
        self._threads: list[threading.Thread] = []
        self._winding_up, self._observing = Queue(self.helpers, 16), Queue(self.helpers, 1)
        with ExitStack() as undo:
            processes = None if inline else self._fork_server(setup.lifespan, undo)
            self._open_pools(undo)
            self.logs.start()
            undo.callback(self.logs.close, _JOIN_TIMEOUT)
            self.controls.refresh(self.upkeep_pool)
            self.restores = restores.RestoreWatch(
                self.ledger, self.name, self._pools, self.helpers.call
            )
            self.executors = Executors(broker, processes, inline=inline)
            undo.callback(self.executors.loop.close)
            self.async_pool = self.executors.loop.pool
            self.resources = self.executors.loop.enter(setup.lifespan)
            self._resources_held = undo.pop_all()
        self.coordinator = Coordinator(self, threads)
        self.places, self.submit = self.coordinator.places, self.coordinator.submit
        self._watchdog = Watchdog(self)
        self.watch = self._watchdog.watch
        self._reporter = reporting.Reporter(self)
        self._start_maintenance()
        if not inline:  # whose caller does that between jobs, and so never finds one locked
            self._start_seeing_to_waiting_jobs()

    def _fork_server(self, lifespan: Lifespan | None, undo: ExitStack) -> ProcessExecutor | None:
        if not any(lane.isolated for lane in self.lanes):
            return None

        def serve(pipe: Connection) -> None:
            Child(self.broker, lifespan, pipe).serve()

        self.ledger.database.close()  # a SQLite connection must not cross a fork
        actors = self.ledger.catalog.actors
        processes = ProcessExecutor(ForkServer(serve), actors, self.helpers, self.abandon)
        undo.callback(processes.close)
        return processes

    def _open_pools(self, undo: ExitStack) -> None:
        """Give each kind of work its own connections, which are opened only as they are needed."""
        database = self.ledger.database
        self.pool = database.pool(2)  # the coordinator's
        self.lease_pool, self.helper_pool, self.upkeep_pool = others = [
            database.pool(size).sharing_turns_with(self.pool) for size in (1, 11, 4)
        ]
        self._pools = [database.pool(1, patience=restores.PATIENCE), self.pool, *others]
        for pool in self._pools:
            undo.callback(pool.close)

    def _start_maintenance(self) -> None:
        leases, running, pruner = Leases(self), running_jobs.RunningJobs(self), Pruner(self)
        self._within(reporting.PATIENCE, self._reporter.report, "the worker could not register")
        for task in (
            PeriodicTask("renew", leases.period, leases.renew),
            PeriodicTask("reap", leases.period, leases.reap),
            PeriodicTask("restores", restores.CHECK_PERIOD, self.restores.check),
            PeriodicTask(
                "controls", lane_controls.PERIOD, partial(self.controls.refresh, self.upkeep_pool)
            ),
            PeriodicTask("progress", running_jobs.PERIOD, running.save_progress),
            PeriodicTask("stops", running_jobs.PERIOD, running.look_for_stops),
            PeriodicTask("prune", pruner.period, pruner.prune),
            PeriodicTask("report", reporting.PERIOD, self._reporter.report),
        ):
            self.every(task)

    def _start_seeing_to_waiting_jobs(self) -> None:
        expire = partial(waiting_jobs.expire_jobs, self)
        follow_ups = waiting_jobs.FollowUpSweep(self)
        index = partial(waiting_jobs.index_unpartitioned_jobs, self, Rescans())
        self.every(PeriodicTask("expire", waiting_jobs.PERIOD, expire))
        self.every(PeriodicTask("index", waiting_jobs.PERIOD, index))
        self.every(PeriodicTask("follow-ups", follow_ups.period, follow_ups.sweep))

    def every(self, task: PeriodicTask) -> None:
        """Run a task at its intervals until the worker halts."""
        run = partial(task.run_until, self.halted, self.clock)
        self._threads.append(self.logs.spawn(task.name, run))

    @property
    def lanes(self) -> list[Lane]:
        """The lanes that this worker works, as declared."""
        catalog, wanted = self.ledger.catalog, self._wanted
        if self._lanes[0] != (version := catalog.version):
            declared = list(catalog.lanes.values())
            self._lanes = version, [lane for lane in declared if not wanted or lane.name in wanted]
        return self._lanes[1]

    @property
    def shortest_renewal(self) -> float:
        """The shortest time after which one of its lanes renews a lease."""
        return min([lane.renewal_period for lane in self.lanes], default=math.inf)

    # Starting and stopping

    def open(self) -> None:
        """Begin or resume claiming."""
        self.coordinator.claimer.is_open = not self.stopping
        self.wake()

    def pause(self) -> None:
        """Claim no more until `open`. Jobs that are running go on."""
        self.coordinator.claimer.is_open = False
        self.wake()

    def wake(self) -> None:
        """Have the coordinator look for what has been declared since its last round."""
        self.inbox.put(tuple)

    def join(self, deadline: float = math.inf, lane: str | None = None) -> bool:
        """Wait until no job is claimed, in one lane or in any, and say whether that was in time."""
        states = self.coordinator.claimer.lanes

        def is_empty() -> bool:
            claimed = (each.claimed for each in list(states.values()) if lane in (None, each.name))
            return not any(claimed)

        return self.coordinator.wait_until(is_empty, deadline)

    def drain(self) -> bool:
        """Claim no more, and give back what outlasts its lane's drain. Says if all was saved."""
        self.stopping, began = True, self.clock.now()
        self.pause()
        log(logging.INFO, "draining", worker=self.name, running=len(self.places))
        for attempt in self.places.copy():
            attempt.interrupt(Shutdown)
        if self.executors.processes:
            self.executors.processes.tell_of_stop()
        for lane in sorted(self.lanes, key=lambda lane: lane.drain):
            if not self.coordinator.wait_until(partial(self._is_idle, lane), began + lane.drain):
                for place in self.places.copy().values():
                    if place.lane.name == lane.name:
                        self.abandon(place.job, INTERRUPTED, Shutdown)
        has_joined = self.join(self.clock.now() + _RELEASE_TIMEOUT)
        self.saved_all &= has_joined and not self.places
        return self.saved_all

    def _is_idle(self, lane: Lane) -> bool:
        return not any(place.lane.name == lane.name for place in self.places.copy().values())

    def halt(self) -> None:
        """End the threads that claim and run. One that waits on a silent database is left to it."""
        heard = threading.Event()
        self._observing.submit(heard.set)
        heard.wait(reporting.PATIENCE)
        self._within(reporting.PATIENCE, self._reporter.sign_off, "the last metrics were not saved")
        self.halted.set()
        self._watchdog.close()
        self.coordinator.close()
        threads = [self.coordinator.thread, self._watchdog.thread, *self._threads]
        deadline = time.monotonic() + _JOIN_TIMEOUT
        _join([*threads, *self.executors.threads.close()], deadline)
        _join(self.helpers.close(), deadline)

    def close(self) -> None:
        """Leave the lifespan, and release the loop, the child processes and the connections."""
        self._resources_held.close()

    def _within(self, seconds: float, work: Callable[[], object], otherwise: str) -> None:
        try:
            self.helpers.call(work, seconds)
        except (Exception, Overdue) as error:
            log(logging.WARNING, otherwise, worker=self.name, **error_fields(error))

    # Endings that do not come from the actor

    def abandon(self, job: Job, ending: Ending, stop: Stop = Shutdown) -> None:
        """End an attempt from outside: cancel its task, kill its child, or give up its thread."""
        attempt = attempt_of(job)
        is_first, was_running = attempt.abandon(ending, self.executors.threads.abandon)
        attempt.cancel_now(stop)

        def wind_up() -> None:
            try:
                if self.executors.processes:
                    self.executors.processes.kill(attempt)
                attempt.sever()
            finally:
                attempt.save(
                    self._with_follow_ups(attempt, ending) if is_first else None, frees=was_running
                )

        if is_first or was_running:
            self._winding_up.submit(wind_up)

    def fail_completion(self, attempt: Attempt, error: Exception) -> None:
        """End an attempt with the error of a statement that it had for its completion."""
        job = self.places[attempt].job

        def wind_up() -> None:
            ending = Ending.of(Outcome.ERROR, error)
            with suppress(Exception, Overdue):
                classify = partial(ending_for, self.broker.chain, job, error)
                ending = self.helpers.call(classify, HOOK_LIMIT)
            attempt.note_error(error_fields(error), error)
            attempt.save(self._with_follow_ups(attempt, ending, error))

        self._winding_up.submit(wind_up)

    def _with_follow_ups(
        self, attempt: Attempt, ending: Ending, error: Exception | None = None
    ) -> Ending:
        ending = self.follow_from_outside(attempt.claim, ending, error)
        return replace(ending, progress=attempt.progress)

    def follow_from_outside(
        self, claim: Claim, ending: Ending, error: Exception | None = None
    ) -> Ending:
        """Return an ending with its follow-ups, by the options that are stored with the job."""
        rules = self.ledger.catalog.rules(claim.lane, claim.actor)
        add = partial(self.broker.options.add_follow_ups_as_stored, claim, rules, ending, error)
        try:
            return self.helpers.call(add, HOOK_LIMIT)
        except (Exception, Overdue) as failure:
            log(logging.ERROR, "a follow-up failed", job=claim.id, **error_fields(failure))
            return ending

    # Endings that the ledger has answered

    def settled(self, endings: list[tuple[Job, Result]]) -> None:
        """Tell the policies how some attempts ended. It is called on the coordinator's thread."""
        settlements: list[Settlement] = []
        for job, result in endings:
            attempt_of(job).note_result(result)
            if isinstance(result, Exception):
                self.saved_all &= not self.stopping
                settlements.append((job, Outcome.LOST, None))
            else:
                settlements.append((job, result.outcome or Outcome.LOST, result.state))
        chain = self.broker.last_chain
        for observer in chain.observers:
            try:
                observer.after_settle_all(settlements)
            except Exception as error:  # the others must hear all the same
                log(logging.ERROR, "a hook failed", hook="after_settle", **error_fields(error))
        for settlement in settlements if chain.after_settle else ():
            for hook in chain.after_settle:
                if len(self._observing) < _MOST_UNHEARD:
                    self._observing.submit(partial(self._observe, hook, *settlement))

    def _observe(
        self, hook: Callable[..., None], job: Job, outcome: Outcome, state: State | None
    ) -> None:
        try:
            self.helpers.call(partial(hook, job, outcome, state), HOOK_LIMIT)
        except BaseException as error:
            log(logging.ERROR, "a hook failed", hook="after_settle", **error_fields(error))


def _join(threads: list[threading.Thread], deadline: float) -> None:
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(deadline - time.monotonic(), 0))
