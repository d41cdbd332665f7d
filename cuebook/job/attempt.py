"""One run of one job, from its claim until its ending is saved and its place is free."""

import asyncio
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

import sqlalchemy as sa
from dramatiq.middleware import Shutdown
from dramatiq.threading import raise_thread_exception

from cuebook.job.branches import Branches, current_task
from cuebook.job.calls import CallLog
from cuebook.job.pending import Pending, Result, Waiter
from cuebook.job.replay import Replay
from cuebook.model.clock import Clock
from cuebook.model.effects import Call, EffectInfo
from cuebook.model.endings import COMPLETED, Ending
from cuebook.model.errors import Cancelled, ClaimLost, Suspended, WrongState
from cuebook.model.jobs import Claim, NewJob, Role
from cuebook.model.lanes import Lane, Rules
from cuebook.model.marks import is_marked
from cuebook.model.records import Progress
from cuebook.model.states import Outcome
from cuebook.model.steps import Step
from cuebook.persistence.connections.async_pool import AsyncPool
from cuebook.persistence.jobs.batched_writes import Kind
from cuebook.persistence.ledger import Ledger

Stop = type[BaseException]

_NOTHING: frozenset[Stop] = frozenset()


class Owner(Protocol):
    """What an attempt needs of the process that runs it."""

    ledger: Ledger
    clock: Clock
    stopping: bool
    resources: Mapping[str, Any]
    async_pool: AsyncPool

    @property
    def submit(self) -> Callable[[Pending], None]:
        """Has a write made, and returns at once."""

    @property
    def watch(self) -> Callable[["Attempt"], None]:
        """Hears that an attempt's deadline has moved."""

    def add_follow_ups(self, attempt: "Attempt", ending: Ending, value: object) -> Ending:
        """Return the ending with all that follows from it, given what the actor gave or raised."""

    def make_job(self, message: Any, id: str, role: Role, parent: str) -> NewJob:
        """Return a child or an undo job, or raise `InvalidInput`."""

    def around_effect(
        self,
    ) -> Sequence[Callable[[Any, EffectInfo], AbstractContextManager[object]]]:
        """Return the policies' wrappers of a call."""


class Attempt:
    """Holds all that changes during a run. Others read its fields, and change them by its methods.

    The actor's thread, the event loop and the worker's own threads all come here. The lock guards
    the ending, the thread and tasks that run the actor, its limits and its open transactions.
    """

    # Most attempts never change these, and so never pay for setting them.
    started_at = ended_at = 0.0
    deadline, deadline_of = math.inf, "the actor"
    ending: Ending | None = None
    result: Result | None = None  # of saving the ending
    message: Any = None  # as Dramatiq's middleware sees it, while the actor runs
    thread: int | None = None
    stopped_by: Stop | None = None  # what the cancelling of its task stands for
    cancel_requested = handed_on = is_free = False
    reported: object = None  # stands for the latest report that was sent without waiting
    _saved: object = None  # what `reported` was before the latest write that is known to be made
    is_saving_itself = False  # its child process commits the ending, which moves the fence on
    heeds_cancel = False  # the actor looks at `cancel_requested` itself
    progress: Progress | None = None
    error_fields: Mapping[str, str] = {}
    late_error: Exception | None = None  # of a statement that was to run on completion
    replay: Replay | None = None
    suspension: Ending | None = None  # how the attempt ends, whatever its actor does from now on
    branches: Branches | None = None
    _limits: tuple[tuple[float, str], ...] = ()
    _tasks: tuple["asyncio.Task[Any]", ...] = ()
    _connections: tuple[sa.Connection, ...] = ()
    _severed: Mapping[sa.Connection, threading.Event] = {}  # each is set once that is cut off
    _statements: tuple[tuple[Any, Any], ...] = ()
    _expected = _NOTHING  # the interrupts that the actor has asked for
    _is_in_actor = False
    _deferred: Stop | None = None
    _behind_ending: list[Pending] | None = None  # writes that wait while an ending is worked out

    def __init__(self, owner: Owner, claim: Claim, lane: Lane, claimed_at: float) -> None:
        self.owner, self.claim, self.lane = owner, claim, lane
        self.rules = owner.ledger.catalog.rules(claim.lane, claim.actor)
        self.calls = CallLog(is_loaded=claim.is_first)
        self.claimed_at = self.renewed_at = claimed_at  # no later than the lease's true start
        self._effects: set[str] = set()  # those under way
        self._lock = threading.Lock()

    # Running

    def start(self, task: "asyncio.Task[Any] | None" = None) -> bool:
        """Begin to run on this thread or task, unless the attempt is already over."""
        with self._lock:
            if self.ending is not None:
                return False
            self.started_at = self.owner.clock.now()
            if task is None:
                self.thread = threading.get_ident()
            else:
                self._tasks = (task,)
            return True

    def show_as(self, message: Any) -> None:
        """Keep the message that stands for this attempt, or with None let go of it."""
        self.message = message

    def adopt(self, rules: Rules, interrupts: frozenset[Stop]) -> None:
        """Take on what Dramatiq's options say for this message."""
        self.rules, self._expected = rules, interrupts

    def enter_actor(self) -> None:
        """Allow interrupts, since the actor is about to be called. Raises if it must not be."""
        self._is_in_actor = True
        self.check()
        if self.owner.stopping:  # and its one interrupt may have come too early
            with self._lock:
                if Shutdown in self._expected:
                    self._expected -= {Shutdown}
                    raise Shutdown

    def leave_actor(self) -> None:
        """Allow no more interrupts."""
        with self._lock:
            self._is_in_actor, self._tasks = False, ()

    def add_task(self, task: "asyncio.Task[Any]") -> None:
        """Note a task that runs the actor while its thread waits. Raises if it must not start."""
        with self._lock:
            self.check()
            self._tasks += (task,)

    def check(self) -> None:
        """Raise if the attempt is over."""
        if self.ending is not None:
            raise ClaimLost(f"this attempt of job {self.claim.id} is over: {self.ending.outcome}")
        if self.suspension is not None:
            raise Suspended

    def lost_error(self) -> ClaimLost:
        """Return the error for a write that the ledger refuses because the fence has moved."""
        return ClaimLost(f"job {self.claim.id} has passed to another attempt")

    def note_progress(self, progress: Progress) -> None:
        """Keep the job's progress, for the worker to save."""
        self.progress = progress

    def note_renewal(self, at: float) -> None:
        """Hear that the lease began again no earlier than this."""
        self.renewed_at = at

    def note_error(self, fields: Mapping[str, str], late: Exception | None = None) -> None:
        """Keep what may be logged of the error that ended the attempt, and a `late` one itself."""
        self.error_fields, self.late_error = fields, late

    def note_cancel(self, *, requested: bool) -> None:
        """Hear that the actor has asked whether it is cancelled, and what the ledger answered."""
        self.heeds_cancel = True
        self.cancel_requested |= requested

    def note_own_saving(self) -> None:
        """Hear that the child process is about to commit the ending."""
        self.is_saving_itself = True

    def hand_on(self) -> None:
        """Hear that the message was enqueued again, as another job, which does any retrying."""
        self.handed_on = True

    def add_statement(self, statement: Any, parameters: Any) -> None:
        """Keep a statement for the commit that completes the job."""
        with self._lock:
            self.check()
            self._statements += ((statement, parameters),)

    def hold(self, connection: sa.Connection) -> None:
        """Note an open transaction, which is cut off if the attempt is abandoned."""
        with self._lock:
            self.check()
            self._connections += (connection,)

    def let_go(self, connection: sa.Connection) -> bool:
        """Forget a transaction, and say whether it may have been cut off."""
        with self._lock:
            self._connections = tuple(each for each in self._connections if each is not connection)
            has_ended = self.ending is not None
        if connection in self._severed:  # it must stay open until then
            self._severed[connection].wait()
        return has_ended

    # Steps

    def begin_replay(self) -> Replay:
        """Return its place among its job's steps, which only a job that has steps keeps."""
        if self.replay is None:
            with self._lock:
                self.replay = self.replay or Replay(self.claim.fence, is_loaded=self.claim.is_first)
        return self.replay

    @property
    def counts_as(self) -> int:
        """Its place in the budget of attempts, which a workflow begins again with each new step."""
        is_afresh = self.replay and self.replay.has_advanced and self.rules.workflow
        return 1 if is_afresh else self.claim.attempt

    def note_task(self, task: "asyncio.Task[Any]") -> None:
        """Hear that the actor's code has created a task, which may be a branch of its steps."""
        self.branches = self.branches or Branches()
        self.branches.add(task)

    @property
    def is_actors_own_flow(self) -> bool:
        """Whether this code runs on the actor's own thread or task, and so in no branch."""
        task = current_task()
        return task in self._tasks if task else self.thread == threading.get_ident()

    @property
    def other_tasks(self) -> "dict[asyncio.Task[Any], int]":
        """The unfinished tasks that the actor created, with the identity of each one's creator."""
        return self.branches.unfinished(self._tasks) if self.branches else {}

    def suspend(self, ending: Callable[[], Ending | None]) -> None:
        """If no step or transaction is under way, take on any ending given, and raise for it."""
        with self._lock:
            if not (self.suspension or self._effects or self._connections):
                self.suspension = ending()
            self.check()

    # Deadlines

    @property
    def remaining(self) -> float:
        """Seconds until the deadline."""
        return max(self.deadline - self.owner.clock.now(), 0)

    @property
    def seconds(self) -> float:
        """How long the attempt ran, once it has ended."""
        return self.ended_at - self.started_at if self.started_at else 0

    def add_limit(self, limit: tuple[float, str]) -> None:
        """End by this time, which is named for whose it is. The earliest limit counts."""
        if self._is_in_actor:  # which may have several threads
            with self._lock:
                self._keep_limits((*self._limits, limit))
            if self.deadline == limit[0]:
                self.owner.watch(self)
            return
        self._limits += (limit,)
        if limit[0] < self.deadline:
            self.deadline, self.deadline_of = limit
            self.owner.watch(self)

    def remove_limit(self, limit: tuple[float, str]) -> None:
        """Undo `add_limit`."""
        with self._lock:
            self._keep_limits(tuple(each for each in self._limits if each is not limit))
        self.owner.watch(self)

    def set_limits(self, *limits: tuple[float, str]) -> None:
        """Replace every limit."""
        with self._lock:
            self._keep_limits(limits)
        self.owner.watch(self)

    def _keep_limits(self, limits: tuple[tuple[float, str], ...]) -> None:
        self._limits = limits
        self.deadline, self.deadline_of = min(limits, default=(math.inf, "the actor"))

    # Effects and interrupts

    def begin_effect(self, name: str) -> None:
        """Keep interrupts off until `end_effect`, since one would lose the call's answer."""
        with self._lock:
            self.check()
            if name in self._effects:
                raise WrongState(
                    f"effect {name!r} is already under way; give each call its own name"
                )
            if self._deferred is Cancelled:
                raise Cancelled("the job was cancelled, so it makes no further call")
            self._effects.add(name)

    def end_effect(self, name: str) -> None:
        """Let through what had to wait for the effects."""
        self._effects.discard(name)
        if self._deferred is not None and not self._effects:
            if self._deferred is not Cancelled:
                stop, self._deferred = self._deferred, None
                self.interrupt(stop)
            elif self._is_its_loop_here():  # a thread is left to the next `cancel`
                self._cancel_tasks(Cancelled)

    def _is_its_loop_here(self) -> bool:
        try:
            return any(task.get_loop() is asyncio.get_running_loop() for task in self._tasks)
        except RuntimeError:
            return False

    def interrupt(self, stop: Stop) -> bool:
        """Raise this in the actor, once, if it has asked for that and no effect is under way."""
        with self._lock:
            if stop not in self._expected or not self._is_in_actor or self.is_free:
                return False
            if self._effects:
                self._deferred = self._deferred or (stop if stop is Shutdown else None)
                return False
            self._expected -= {stop}
            if any(not task.done() for task in self._tasks):
                self._on_the_loop(self._cancel_tasks, stop)
            else:
                raise_thread_exception(self.thread, stop)  # type: ignore[no-untyped-call]
            return True

    @property
    def is_on_the_loop(self) -> bool:
        """Whether a task is running the actor."""
        return bool(self._tasks)

    def request_cancel(self) -> None:
        """Hear that somebody wants the job cancelled."""
        self.cancel_requested = True

    def cancel(self) -> None:
        """Cancel the actor's task, once its running effects have returned."""
        if self.stopped_by is None:
            self._on_the_loop(self._cancel_tasks, Cancelled)

    def _on_the_loop(self, function: Callable[..., object], *arguments: Any) -> None:
        for loop in {task.get_loop() for task in self._tasks}:
            if not loop.is_closed():
                loop.call_soon_threadsafe(function, *arguments)

    def _cancel_tasks(self, stop: Stop, at_once: bool = False) -> None:
        if self._effects and not at_once and stop in (Cancelled, Shutdown):
            self._deferred = stop
            self._expected |= {stop}
            return
        self.stopped_by, self._deferred = stop, None
        for task in self._tasks:
            task.cancel()

    # Writing

    def submit(
        self,
        kind: Kind,
        call: Call | None = None,
        waiter: Waiter | None = None,
        step: Step | None = None,
    ) -> None:
        """Send the ledger a mark, report or step, or ask to hear once earlier writes are made."""
        # Another attempt's call may have been answered meanwhile, so it must be read again.
        is_plain = step.is_plain if step else call is None or call.fence == self.claim.fence
        if kind is Kind.REPORT and call and self.claim.role is None and is_marked(call.result):
            is_plain = False  # its row must say that no earlier release may claim it
        self._send(
            Pending(
                kind, self.claim, call, None, step, attempt=self, is_plain=is_plain, waiter=waiter
            )
        )
        if kind is Kind.REPORT:
            self.reported = object()

    @property
    def has_unsaved(self) -> bool:
        """Whether a report that was sent without waiting may still be on its way."""
        return self.reported is not self._saved

    def note_saved(self, reported: object) -> None:
        """Hear that the reports up to this one are in the ledger."""
        self._saved = reported

    def retract(self, call: Call) -> None:
        """Report a call that was not made after all, whether or not its mark committed."""
        self._send(Pending(Kind.REPORT, self.claim, call, attempt=self, is_plain=False))

    def _send(self, pending: Pending) -> None:
        if self._behind_ending is not None:
            with self._lock:
                if self._behind_ending is not None:
                    return self._behind_ending.append(pending)
        return self.owner.submit(pending)

    def with_follow_ups(self, ending: Ending, value: object = None) -> Ending:
        """Return the ending with everything that is to be saved along with it."""
        ending = self.owner.add_follow_ups(self, ending, value)
        if self._statements and ending is COMPLETED:  # for which `replace` is slow
            ending = Ending(Outcome.COMPLETED, statements=self._statements)
        elif self._statements and ending.outcome is Outcome.COMPLETED:
            ending = replace(ending, statements=self._statements)
        return ending if self.progress is None else replace(ending, progress=self.progress)

    @property
    def statements(self) -> int:
        """How many statements the job has to write on completion."""
        return len(self._statements)

    def conclude(self, ending: Ending, *, kind: Kind = Kind.END, frees: bool = True) -> None:
        """Send the ledger the ending, unless there was an earlier one.

        `frees` says that the actor has stopped running, so that another job may have its place.
        """
        with self._lock:
            is_first = self._note_ending(ending)
            frees, self.is_free = frees and not self.is_free, self.is_free or frees
        if is_first:
            self.save(ending, kind=kind, frees=frees)
        elif frees:
            self.save(None, frees=True)

    def abandon(self, ending: Ending, give_up: Callable[[int | None], object]) -> tuple[bool, bool]:
        """End the attempt from outside, and have its thread given up if it is still running.

        Says whether that was its first ending and whether it was running, for the caller to `save`.
        """
        with self._lock:
            is_first, was_running = self._note_ending(ending), not self.is_free
            self.is_free, self._is_in_actor = True, False
            if is_first:
                self._behind_ending = []
            if was_running:
                give_up(self.thread)
        return is_first, was_running

    def _note_ending(self, ending: Ending) -> bool:
        if is_first := self.ending is None:
            self.ending, self.ended_at = ending, self.owner.clock.now()
        return is_first

    def save(self, ending: Ending | None, *, kind: Kind = Kind.END, frees: bool = False) -> None:
        """Send the ledger the ending, or with None say only that the actor has stopped."""
        is_plain = ending is None or (
            (ending is COMPLETED or ending.is_bare_completion) and self.calls.is_clear
        )
        kind = Kind.SAVED if ending is None else kind
        self.owner.submit(
            Pending(kind, self.claim, None, ending, attempt=self, is_plain=is_plain, frees=frees)
        )
        if ending is not None and self._behind_ending is not None:
            with self._lock:
                for pending in self._behind_ending:
                    self.owner.submit(pending)
                self._behind_ending = None

    def note_result(self, result: Result) -> None:
        """Hear what the ledger made of the ending."""
        self.result = result

    def cancel_now(self, stop: Stop) -> None:
        """Cancel the actor's task, even in the middle of an effect."""
        self._on_the_loop(self._cancel_tasks, stop, True)

    def sever(self) -> None:
        """Cut off the transactions of an attempt that was abandoned. It may take a second.

        So it does not keep the lock, which the event loop needs, and it begins with the loop's own.
        """
        database = self.owner.ledger.database
        with self._lock:
            connections = sorted(self._connections, key=lambda each: not each.dialect.is_async)
            self._severed = {each: threading.Event() for each in connections}
        try:
            for connection, severed in self._severed.items():
                database.sever(connection)
                database.ambient.forget_writer(connection)
                self.owner.async_pool.sever(connection)
                severed.set()
        finally:
            for severed in self._severed.values():
                severed.set()
