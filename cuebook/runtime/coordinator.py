"""The one thread that claims a worker's jobs and commits their writes.

Each round takes whatever has gathered, and sends the writes and the next claims to the ledger as
one commit. It then hands over: it tells the policies of the endings, gives the new jobs to the
executors, and wakes those that waited for a write. If another round is ready by then, that is sent
first, so that all this happens while the database works. It runs none of the host's code, waits
for no row lock, and writes no log line itself.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from cuebook.job.attempt import Attempt
from cuebook.job.job import Job, attempt_of
from cuebook.job.pending import Pending
from cuebook.model.endings import GIVEN_BACK, UNSTARTED
from cuebook.model.jobs import Claim
from cuebook.model.states import Outcome
from cuebook.observability.logs import error_fields, log
from cuebook.persistence.connections.pool import PinnedConnection
from cuebook.persistence.jobs.batched_writes import Kind
from cuebook.persistence.jobs.claims import write_and_claim
from cuebook.runtime.claimer import Claimer
from cuebook.runtime.committer import Answers, Committer, save_late
from cuebook.runtime.inbox import Item, Wakeups
from cuebook.runtime.lanes import LaneState, Order
from cuebook.runtime.slots import Slots

if TYPE_CHECKING:
    from cuebook.runtime.runtime import Runtime

T = TypeVar("T")

_LONGEST_WAIT = 1.0
_KEEP_CONNECTION = 0.1
_IDLE, _HAS_TIME_FOR = 0.003, 0.05  # after so long with no work, it has time to spare for a while
_LAST_WRITES = 2.0  # seconds for them at a stop


@dataclass(slots=True)
class Place:
    """What a job has of its worker, until its actor has stopped and its ending is saved."""

    job: Job
    lane: LaneState
    has_thread: bool
    has_slot: bool = True  # which it has not handed on to the next job
    is_running: bool = True
    is_saved: bool = False


class Coordinator:
    """Owns the claimer and the committer. Other threads reach it through `submit` and `ask`."""

    def __init__(self, runtime: "Runtime", threads: int) -> None:
        self.places: dict[Attempt, Place] = {}
        self.turned_at = runtime.clock.now()  # when a round last ended
        self._runtime, self._inbox, self._clock = runtime, runtime.inbox, runtime.clock
        self._rung: set[str] = set()  # first, since the listener may ring at once
        listener = runtime.transport.listen(self._ring, runtime.logs.spawn)
        self.slots = Slots(threads)
        self.claimer = Claimer(
            runtime, listener, self.slots, self._start_jobs, self._give_back, self._wake_if_idle
        )
        self._committer = Committer(
            runtime.ledger,
            runtime.helper_pool,
            self._clock,
            self._inbox,
            runtime.helpers,
            self._answer,
            runtime.fail_completion,
        )
        self._connection = PinnedConnection(runtime.pool)
        self._wakeups = Wakeups()
        self._declared: object = None
        self._watchers, self._changed = 0, threading.Condition()
        self._has_time_until = 0.0
        self._stop_at: float | None = None
        self._closed, self._closing = False, threading.Lock()
        self.thread = runtime.logs.spawn("coordinator", self._run)

    # From other threads

    def submit(self, pending: Pending) -> None:
        """Have an attempt's write made."""
        successor = self._hand_on(pending.attempt) if pending.frees else None
        self._inbox.put(pending)
        if successor is not None:
            self._runtime.executors.start_next(successor)
        if self._closed:  # an abandoned call can return after the stop, and its result counts
            self._save_late()

    def ask(self, function: Callable[[], T]) -> Future[T]:
        """Have a function called on the coordinator's thread."""
        future = Future[T]()

        def call() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        self._inbox.put(call)
        return future

    def wait_until(self, condition: Callable[[], object], deadline: float) -> bool:
        """Wait for something that a round brings about, and say whether it came in time."""
        with self._changed:
            self._watchers += 1
            while not (holds := condition()) and (left := deadline - self._clock.now()) > 0:
                self._changed.wait(self._clock.nap(min(left, _LONGEST_WAIT)))
            self._watchers -= 1
        return bool(holds)

    def close(self) -> None:
        """Make the last writes, if that is quick, and end the thread."""
        self._stop_at = time.monotonic() + _LAST_WRITES
        self._inbox.put(tuple)

    def _hand_on(self, attempt: Attempt) -> Job | None:
        """Give the slot of a job that has completed to one in reserve, and return that."""
        place, executors = self.places[attempt], self._runtime.executors
        lane, has_thread = place.lane, place.has_thread
        if not (lane.reserve and self.claimer.is_open and executors.is_running_here(attempt)):
            return None
        if attempt.ending is None or attempt.ending.outcome is not Outcome.COMPLETED:
            if attempt.ending is not None and attempt.ending.slows_lane:
                lane.reserve.expire()
            return None
        reserved = lane.reserve.take(
            attempt.ended_at,
            lambda next: executors.needs_thread(next.actor, lane.lane) == has_thread,
        )
        if reserved is None:
            return None
        place.has_slot = False
        return self._place(lane, *reserved, has_thread=has_thread)

    def _ring(self, lane: str) -> None:
        if lane not in self._rung:
            self._rung.add(lane)
            self._inbox.call(self._hear_ring, lane)

    def _save_late(self) -> None:
        with self._closing:
            pendings = [item for item in self._inbox.gather(0) if isinstance(item, Pending)]
        wakeups = Wakeups()
        for pending, result in zip(
            pendings, save_late(self._runtime.ledger, pendings), strict=True
        ):
            if pending.waiter is not None:
                wakeups.tell(pending.waiter, result)
        wakeups.flush()

    # On its own thread

    def _run(self) -> None:
        wait = 0.0
        while not self._is_done():
            try:
                wait = self._turn(wait)
            except BaseException as error:
                _log_failure(error)
                self._hand_over()
                wait = _KEEP_CONNECTION
        self._committer.give_up()
        self._wakeups.flush()
        self._closed = True
        self.claimer.close()
        self._connection.release()
        self._save_late()

    def _is_done(self) -> bool:
        if self._stop_at is None:
            return False
        return (self._committer.is_idle and self._inbox.empty()) or time.monotonic() > self._stop_at

    def _turn(self, wait: float) -> float:
        """Do one round, and return how long there is nothing to do, unless something arrives."""
        self._wakeups.linger()
        self._accept(self._gather(wait))
        self._notice_declarations()
        writes = self._committer.take_round(has_time=time.monotonic() < self._has_time_until)
        try:
            orders = self.claimer.plan(self._clock.now())
        except BaseException:
            self._committer.note_round(writes, set())
            raise
        if writes or orders:
            self._commit(writes, orders)
            self._wakeups.linger()
        now = self.turned_at = self._clock.now()
        next_helper = self._committer.start_helpers(now)
        wait = self._idle_until(next_helper) - now
        if wait > 0 or not (writes or orders):
            self._hand_over()
            wait = self._idle_until(next_helper) - now
        if self._watchers:
            with self._changed:
                self._changed.notify_all()
        return min(wait, _LONGEST_WAIT if self._stop_at is None else _KEEP_CONNECTION)

    def _idle_until(self, next_helper: float) -> float:
        return min(self.claimer.wakes_at(), next_helper) if self._inbox.empty() else -math.inf

    def _hand_over(self) -> None:
        self._call(self._committer.answer)
        self._wakeups.flush()

    def _wake_if_idle(self) -> None:
        if self._committer.is_idle:  # or else the endings are told first
            self._wakeups.flush()

    def _gather(self, wait: float) -> list[Item]:
        """Return what arrives within the wait, and give up the connection once it stands idle."""
        if self._connection.is_held:
            wait = min(wait, _KEEP_CONNECTION)
        began = time.monotonic()
        items = self._inbox.gather(self._clock.nap(wait))
        if (now := time.monotonic()) - began > _IDLE:
            self._has_time_until = now + _HAS_TIME_FOR
        if not items and wait >= _KEEP_CONNECTION:
            self._connection.release()
        return items

    def _call(self, function: Callable[..., object], *arguments: object) -> None:
        try:
            function(*arguments)
        except Exception as error:
            _log_failure(error)

    def _commit(self, pendings: list[Pending], orders: Sequence[Order]) -> None:
        writes = [each for each in pendings if each.kind is not Kind.SAVED]
        requests = [(order.request, order.room) for order in orders if order.request]
        written: set[tuple[int, int]] = set()
        claimed: list[list[Claim]] = []
        try:
            if writes or requests:
                work = partial(write_and_claim, writes=writes, requests=requests)
                written, claimed = self._connection.write(work, self._hand_over)
        except Exception as error:
            for order in orders:
                self.claimer.failed(order, error)
            orders = ()
        self._hand_over()  # the last round, if this one sent nothing
        self._committer.note_round(pendings, written)
        for order, claims in zip(orders, claimed, strict=True):
            self.claimer.claimed(order, claims)

    def _hear_ring(self, lane: str) -> None:
        self._rung.discard(lane)
        self.claimer.ring(lane)

    def _notice_declarations(self) -> None:
        """Take in any lane, actor or middleware that has been added."""
        runtime = self._runtime
        if (declared := (runtime.ledger.catalog.version, runtime.broker.chain)) != self._declared:
            self._declared, executors = declared, runtime.executors
            on_loop = executors.plan(runtime.lanes)
            self.claimer.serve(runtime.lanes, executors.actors_of, on_loop, declared[1])

    def claim_one(self, lanes: Sequence[str]) -> Job | None:
        """Claim the next job of the first of these lanes that has one, for the caller to run."""
        self._notice_declarations()
        for name in lanes:
            state, began = self.claimer.lanes[name], self._clock.now()
            for claim in self.claimer.claim_now(state, self._runtime.ledger.catalog.actors):
                return self._admit(state, claim, began)
        return None

    def _start_jobs(self, lane: LaneState, claims: list[Claim], began: float) -> None:
        """Give each claim a place, and hand its job to an executor."""
        runtime, executors = self._runtime, self._runtime.executors
        for claim in claims:
            job = self._admit(lane, claim, began)
            if not self.claimer.is_open:  # it was paused or told to stop meanwhile
                runtime.abandon(job, UNSTARTED)
            else:
                executors.start(job, lane.lane, self._wakeups)
        executors.threads.provide(self.slots.threads - max(self.slots.free_threads, 0))

    def _admit(self, lane: LaneState, claim: Claim, began: float) -> Job:
        """Return a claim's job, which has a place from now on."""
        has_thread = self._runtime.executors.needs_thread(claim.actor, lane.lane)
        self.slots.take(lane, has_thread=has_thread)
        return self._place(lane, claim, began, has_thread=has_thread)

    def _place(self, lane: LaneState, claim: Claim, began: float, *, has_thread: bool) -> Job:
        attempt = Attempt(self._runtime, claim, lane.lane, began)
        place = self.places[attempt] = Place(Job(attempt), lane, has_thread)
        return place.job

    def _give_back(self, lane: LaneState, claim: Claim, began: float) -> None:
        """Have a job in reserve wait again, as if it had not been claimed."""
        attempt = attempt_of(self._place(lane, claim, began, has_thread=False))
        self.places[attempt].has_slot = False
        attempt.conclude(GIVEN_BACK)

    def _accept(self, items: list[Item]) -> None:
        """Call the functions, and give the committer the writes."""
        pendings, reports, now = [], [], self._clock.now()
        for item in items:
            if not isinstance(item, Pending):
                self._call(item)
                continue
            pendings.append(item)
            if item.call is not None:
                if item.kind is not Kind.MARK:
                    reports.append(item)
                continue
            try:
                if item.frees:
                    self._count_stop(item.attempt, now)
                if (ending := item.ending) is not None and ending.slows_lane:
                    self._runtime.controls.slow(item.attempt.lane.name, ending.delay or 0)
            except Exception as error:  # the writes must be made all the same
                _log_failure(error)
        self._committer.add(pendings)
        self._call(self._runtime.restores.memory.add, reports)

    def _count_stop(self, attempt: Attempt, now: float) -> None:
        place = self.places[attempt]
        place.is_running = False
        if place.has_slot:
            self.slots.release(place.lane, had_thread=place.has_thread)
        place.lane.reserve.count_stop(attempt, now)
        if place.is_saved:
            self._vacate(attempt, place)

    def _answer(self, answers: Answers) -> None:
        """Tell the waiters what became of their writes, and the policies of the endings."""
        marks, saved, endings = [], [], []
        for pending, result in answers:
            try:
                if pending.waiter is not None:
                    if pending.kind is Kind.MARK and getattr(result, "accepted", False):
                        marks.append(pending)
                    self._wakeups.tell(pending.waiter, result)
                if pending.ending is not None:
                    saved.append((pending.attempt, place := self.places[pending.attempt]))
                    if pending.ending is not GIVEN_BACK:
                        endings.append((place.job, result))
            except Exception as error:  # the others must have their answers all the same
                _log_failure(error)
        self._call(self._runtime.restores.memory.add, marks)
        if endings:
            self._call(self._runtime.settled, endings)
        for attempt, place in saved:
            if not (place.is_saved or place.is_running):
                self._vacate(attempt, place)
            place.is_saved = True

    def _vacate(self, attempt: Attempt, place: Place) -> None:
        del self.places[attempt]
        self.claimer.count_ending(place.lane, attempt.ended_at)


def _log_failure(error: BaseException) -> None:
    log(logging.ERROR, "the coordinator failed", **error_fields(error))
