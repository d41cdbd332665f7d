"""The running job, as its actor sees it."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime
from functools import partial
from inspect import CO_COROUTINE, iscoroutinefunction
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

import sqlalchemy as sa
from dramatiq import Message

from cuebook.job.attempt import Attempt
from cuebook.job.effects import Before, EffectRun, read_calls, report
from cuebook.job.steps import StepRun
from cuebook.job.transaction import (
    fenced_atransaction,
    fenced_transaction,
    refuse_inside_transaction,
)
from cuebook.job.waits import Blocking, Commit, Waits, adrive, drive
from cuebook.model.checks import Duration, known_names, label, seconds, whole_number
from cuebook.model.effects import CallOutcome, Effect, IfUnknown, blockers, effects_of
from cuebook.model.errors import InvalidInput, LedgerUnavailable, OutcomeUnknown, WrongState
from cuebook.model.filters import due_at
from cuebook.model.jobs import MAX_KEY_LENGTH
from cuebook.model.policies import Retry
from cuebook.model.records import Progress
from cuebook.model.snooze import MissingKey
from cuebook.model.steps import StepKind
from cuebook.observability.logs import running
from cuebook.persistence.jobs.claims import disturbed
from cuebook.persistence.reads.records import readable

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

T = TypeVar("T")

MOST_STATEMENTS = 1000

_CANCEL_POLL = 0.5
_MOST_ITEMS = 2**53
_POLICIES = {"hold": IfUnknown.HOLD, "repeat": IfUnknown.REPEAT}


def current_job() -> "Job":
    """Return the job that this thread or task runs.

    A thread that the actor starts needs `contextvars.copy_context().run`.

    Raises:
        WrongState: No job is running here.
    """
    if (job := running.get()) is None:
        raise WrongState("current_job() works only inside an actor that a worker is running")
    return cast(Job, job)


class Job:
    """Gives an actor its running job, and safe ways to touch the world. See `current_job`.

    Once the attempt has lost the job, the methods that write or call raise `ClaimLost`.

    Attributes:
        id: The job's ID, which is its message's.
        key: The key that it was sent with, or None.
        lane: Its lane's name.
        actor: Its actor's name.
        attempt: The number of this attempt, from 1.
    """

    _next_cancel_poll = 0.0

    def __init__(self, attempt: Attempt) -> None:
        claim = attempt.claim
        self.id = claim.id
        self.key = claim.key
        self.lane = claim.lane
        self.actor = claim.actor
        self.attempt = claim.attempt
        self._attempt = attempt

    @property
    def retry(self) -> Retry:
        """The job's budget and backoff, from its message, its actor or its lane."""
        return self._attempt.rules.retry

    @property
    def is_last_attempt(self) -> bool:
        """Whether the job fails for good if this attempt does."""
        retry, attempt = self.retry, self._attempt.counts_as
        starts = self._attempt.claim.starts if attempt == self.attempt else 1
        return attempt >= retry.attempts or not retry.allows_start_after(starts)

    @property
    def deadline(self) -> float:
        """The seconds that an attempt is allowed, by its message, its actor or its lane."""
        return self._attempt.rules.deadline

    @property
    def remaining(self) -> float:
        """Seconds until the deadline."""
        return self._attempt.remaining

    @property
    def worker_stopping(self) -> bool:
        """Whether the worker is draining. Long work can then save its place and snooze."""
        return self._attempt.owner.stopping

    @property
    def resources(self) -> Mapping[str, Any]:
        """What the book's `lifespan` yielded in this process."""
        return self._attempt.owner.resources

    @property
    def effects(self) -> Mapping[str, Effect]:
        """What is known of the job's effects, over all its attempts, by name."""
        if not self._attempt.calls.is_loaded:
            read_calls(self._attempt)
        codec = self._attempt.owner.ledger.codec
        for call in self._attempt.calls:
            if key_id := codec.missing_key(call.result or ""):
                raise MissingKey(key_id)
        return effects_of(readable(self._attempt.calls, codec))

    @property
    def cancel_requested(self) -> bool:
        """Whether somebody has asked to cancel the job. It is cheap enough to ask in a loop."""
        attempt, requested = self._attempt, False
        now = attempt.owner.clock.now()
        if not (attempt.cancel_requested or attempt.is_on_the_loop or now < self._next_cancel_poll):
            pool = attempt.owner.ledger.database.short_pool
            with suppress(LedgerUnavailable), pool.read() as connection:
                requested = False in disturbed(connection, [attempt.claim]).values()
            self._next_cancel_poll = attempt.owner.clock.now() + _CANCEL_POLL
        attempt.note_cancel(requested=requested)
        return attempt.cancel_requested

    def end_within(self, duration: Duration) -> None:
        """Bring the deadline forward to this long from now. It can never be put off.

        Raises:
            InvalidInput: `duration` is negative, or is neither seconds nor a `timedelta`.
        """
        attempt = self._attempt
        allowed = seconds("end_within", duration, error=InvalidInput)
        attempt.add_limit((attempt.owner.clock.now() + allowed, "the actor"))

    def progress(self, done: int, total: int | None = None) -> None:
        """Show how far the job is. It only notes the numbers, so call it as often as you like.

        Args:
            done: How many items are done.
            total: How many there are, if that is known.

        Raises:
            InvalidInput: A count is negative, or is not a whole number.
        """
        for name, count in ("done", done), ("total", total or 0):
            whole_number(name, count, minimum=0, maximum=_MOST_ITEMS, error=InvalidInput)
        self._attempt.note_progress(Progress(done, total))

    def effect(
        self,
        name: str,
        call: Callable[[str], T],
        if_unknown: Literal["hold", "repeat"] | Callable[[str], T | None] = "hold",
        *,
        deadline: Duration | None = None,
        reference: str | None = None,
        settle_after: Duration | None = None,
        before: Before | None = None,
        undo: Message[Any] | None = None,
        was: str | None = None,
        returns: Any = None,
    ) -> T:
        """Make an outside call and return its result, or return what an earlier attempt got.

        The call is recorded before it is made. If it raises anything but `NotSent` or `Permanent`,
        passes its deadline or loses its worker, its outcome is unknown.

        Args:
            name: Names the call within its job. In a loop, give each call its own.
            call: Is called with the reference. It raises `NotSent` or `Permanent` when it certainly
                had no effect.
            if_unknown: What follows an unknown outcome. `"hold"` holds the job for a person, and
                `"repeat"` calls again. A function is called with the reference to ask the provider,
                and returns the result, or None to call again.
            deadline: How long the call may take.
            reference: The provider's idempotency key. By default it is a UUID derived from the
                name, the actor, and the job's key or else its ID.
            settle_after: How long after it began a call could still land. By default that is its
                deadline plus the lane's lease.
            before: Is called with a connection, in the transaction that records the call.
            undo: As for `step`.
            was: As for `step`.
            returns: As for `step`.

        Raises:
            OutcomeUnknown: The outcome is unknown, and `if_unknown` is `"hold"`.
            TooEarly: An earlier call could still land. Let it pass, and the job runs again later.
            Permanent: The call happened, but its result cannot be stored.
            InvalidInput: An argument was refused, or the lookup returned False.
            WrongState: This is inside a transaction, or an effect of this name is under way.
        """
        if any(map(_is_async, filter(callable, (call, if_unknown, before)))):
            raise InvalidInput("an effect's call and lookup must not be async: use job.aeffect")
        run = self._effect(
            name, call, if_unknown, deadline, reference, settle_after, before, undo, was, returns
        )
        result: T = drive(run)
        return result

    async def aeffect(
        self,
        name: str,
        call: Callable[[str], Awaitable[T]],
        if_unknown: Literal["hold", "repeat"] | Callable[[str], Awaitable[T | None]] = "hold",
        *,
        deadline: Duration | None = None,
        reference: str | None = None,
        settle_after: Duration | None = None,
        before: Before | None = None,
        undo: Message[Any] | None = None,
        was: str | None = None,
        returns: Any = None,
    ) -> T:
        """Do as `effect` does, awaiting the call and the lookup, and blocking no other task.

        A call that is cancelled is unknown. An async `before` is given an `AsyncConnection`.
        """
        run = self._effect(
            name, call, if_unknown, deadline, reference, settle_after, before, undo, was, returns
        )
        result: T = await adrive(run)
        return result

    def _effect(
        self,
        name: str,
        call: Callable[[str], Any],
        if_unknown: str | Callable[[str], Any],
        deadline: Duration | None,
        reference: str | None,
        settle_after: Duration | None,
        before: Before | None,
        undo: Message[Any] | None,
        was: str | None,
        returns: Any,
    ) -> Waits[Any]:
        label("an effect's name", name, limit=MAX_KEY_LENGTH, error=InvalidInput)
        if not callable(call):
            raise InvalidInput("an effect's call must be a function of the reference")
        if before is not None and not callable(before):
            raise InvalidInput("an effect's `before` must be a function of a connection")
        if callable(if_unknown):
            policy, lookup = IfUnknown.LOOKUP, if_unknown
        else:
            if if_unknown != "hold":
                known_names("if_unknown", [if_unknown], tuple(_POLICIES), InvalidInput)
            policy, lookup = _POLICIES[if_unknown], None
        if deadline is not None:
            deadline = seconds("deadline", deadline, minimum=0.001, error=InvalidInput)
        if settle_after is not None:
            settle_after = seconds("settle_after", settle_after, error=InvalidInput)
        if reference is not None:
            reference = label("reference", reference, limit=MAX_KEY_LENGTH, error=InvalidInput)
        refuse_inside_transaction(self._attempt, "job.effect()")
        options = deadline, reference, settle_after, before, returns
        attempt = self._attempt
        if not (attempt.replay or attempt.rules.workflow) and undo is None and was is None:
            return EffectRun(self, attempt, name, call, policy, lookup, *options).perform()
        return StepRun(attempt, StepKind.EFFECT, name, was).effect(
            undo,
            lambda name, stored_undo: EffectRun(
                self, attempt, name, call, policy, lookup, *options, stored_undo
            ).perform(),
        )

    def step(
        self,
        name: str,
        fn: Callable[..., T],
        *,
        transaction: bool = False,
        undo: Message[Any] | None = None,
        was: str | None = None,
        returns: Any = None,
    ) -> T:
        """Return `fn()`, or the result that an earlier run recorded for this name.

        The function runs at least once, so use `effect` for a call that must not be repeated.

        Args:
            name: Names the step, and may be used once in a run.
            fn: Does the work.
            transaction: Call `fn(connection)` in the transaction that records the step, so that its
                writes commit exactly once.
            undo: A message to send if the job fails or is cancelled, with the result as its last
                argument.
            was: The step's former name, whose record it takes over.
            returns: The type of a result that is not plain JSON, if `fn` has no annotation for it.

        Raises:
            InvalidInput: An argument was refused, the name is used twice, this is inside another
                step, or the result cannot be stored.
            WrongState: This is inside a transaction.
        """
        if _is_async(fn):
            raise InvalidInput("a step's function must not be async: use job.astep")
        result: T = drive(self._step(name, fn, transaction, undo, was, returns))
        return result

    async def astep(
        self,
        name: str,
        fn: Callable[..., Awaitable[T] | T],
        *,
        transaction: bool = False,
        undo: Message[Any] | None = None,
        was: str | None = None,
        returns: Any = None,
    ) -> T:
        """Do as `step` does. With `transaction`, an async `fn` is given an `AsyncConnection`."""
        result: T = await adrive(self._step(name, fn, transaction, undo, was, returns))
        return result

    def _step(
        self,
        name: str,
        fn: Callable[..., Any],
        transaction: bool,
        undo: object,
        was: str | None,
        returns: Any,
    ) -> Waits[Any]:
        if not callable(fn):
            raise InvalidInput(f"a step takes a function, not the {type(fn).__name__} that it gave")
        return StepRun(self._attempt, StepKind.STEP, name, was, returns).call(fn, transaction, undo)

    def sleep(
        self,
        name: str,
        duration: Duration | None = None,
        *,
        until: datetime | None = None,
        was: str | None = None,
    ) -> None:
        """Suspend the job for a time, which is fixed when the job first comes here.

        The job holds no thread meanwhile. Its actor then runs again from the start.

        Args:
            name: Names the sleep, as for `step`.
            duration: How long to sleep. Give either this or `until`.
            until: When to wake. It needs a time zone.
            was: As for `step`.

        Raises:
            InvalidInput: An argument was refused, or the name is used twice.
            WrongState: This is inside a transaction.
        """
        drive(self._sleep(name, duration, until, was))

    async def asleep(
        self,
        name: str,
        duration: Duration | None = None,
        *,
        until: datetime | None = None,
        was: str | None = None,
    ) -> None:
        """Do as `sleep` does, in an async actor."""
        await adrive(self._sleep(name, duration, until, was))

    def _sleep(
        self, name: str, duration: Duration | None, until: datetime | None, was: str | None
    ) -> Waits[None]:
        if (duration is None) == (until is None):
            raise InvalidInput("a sleep takes a duration or until=, and not both")
        at = None if until is None else due_at("until", until)
        run = StepRun(self._attempt, StepKind.SLEEP, name, was)
        return run.sleep(_wait_ms("a sleep's duration", duration), at)

    def receive(self, name: str, timeout: Duration | None = None, *, was: str | None = None) -> Any:
        """Return the value of a signal, and suspend the job until `book.jobs.signal` sends it.

        Args:
            name: Names the signal, and the wait for it.
            timeout: How long to wait. By default there is no limit.
            was: As for `step`. A signal of that name also ends the wait.

        Raises:
            WaitTimeout: The signal did not come in time. Every later run raises it too.
            InvalidInput: An argument was refused, or the name is used twice.
            WrongState: This is inside a transaction.
        """
        run = StepRun(self._attempt, StepKind.SIGNAL, name, was)
        return drive(run.receive(_wait_ms("timeout", timeout)))

    async def areceive(
        self, name: str, timeout: Duration | None = None, *, was: str | None = None
    ) -> Any:
        """Do as `receive` does, in an async actor."""
        run = StepRun(self._attempt, StepKind.SIGNAL, name, was)
        return await adrive(run.receive(_wait_ms("timeout", timeout)))

    def gather(
        self,
        name: str,
        messages: Iterable[Message[Any]],
        return_errors: bool = False,
        *,
        was: str | None = None,
    ) -> list[Any]:
        """Send child jobs once, suspend the job until all have ended, and return their results.

        Args:
            name: Names the gathering, as for `step`.
            messages: The children, in the order of the results. None may have a key or a session.
            return_errors: Put a `ChildFailed` in the list for each child without a result, and do
                not raise it.
            was: As for `step`.

        Raises:
            ChildFailed: A child failed, was cancelled or was removed.
            InvalidInput: A message was refused, there are too many, or the name is used twice.
            WrongState: This is inside a transaction.
        """
        return drive(self._gather(name, messages, return_errors, was))

    async def agather(
        self,
        name: str,
        messages: Iterable[Message[Any]],
        return_errors: bool = False,
        *,
        was: str | None = None,
    ) -> list[Any]:
        """Do as `gather` does, in an async actor."""
        return await adrive(self._gather(name, messages, return_errors, was))

    def _gather(
        self, name: str, messages: Iterable[Message[Any]], return_errors: bool, was: str | None
    ) -> Waits[list[Any]]:
        if not isinstance(messages, Iterable):
            raise InvalidInput(f"gather takes a list of messages, not {type(messages).__name__}")
        return StepRun(self._attempt, StepKind.CHILDREN, name, was).gather(messages, return_errors)

    def dismiss(self, name: str) -> None:
        """Take over an unknown effect, so that it no longer holds the job. It stays unknown.

        Raises:
            InvalidInput: The job has no effect of this `name`.
            WrongState: This is inside a transaction.
        """
        refuse_inside_transaction(self._attempt, "job.dismiss()")
        self._attempt.check()
        known_names("effect", [name], self.effects, InvalidInput)
        for call in self._attempt.calls.named(name):
            if call.fate is CallOutcome.UNKNOWN:
                report(self._attempt, call._replace(fate=CallOutcome.DISMISSED))

    @contextmanager
    def transaction(self, complete: bool = False) -> Iterator[sa.Connection]:
        """Open a transaction that commits only while this attempt has the job. Sends join it.

        Args:
            complete: Complete the job in the same commit, so that the work is done exactly once.

        Yields:
            A SQLAlchemy connection.

        Raises:
            ClaimLost: The attempt has lost the job, and nothing was committed.
            OutcomeUnknown: The job cannot complete, since an effect is unknown.
            WrongState: This is inside another transaction.
        """
        drive(self._before_transaction(complete))
        with fenced_transaction(self._attempt, complete=complete) as connection:
            yield connection

    @asynccontextmanager
    async def atransaction(self, complete: bool = False) -> AsyncIterator["AsyncConnection"]:
        """Do as `transaction` does, with an `AsyncConnection`. Any `asend` inside it joins it."""
        await adrive(self._before_transaction(complete))
        async with fenced_atransaction(self._attempt, complete=complete) as connection:
            yield connection

    def _before_transaction(self, complete: bool) -> Waits[None]:
        attempt = self._attempt
        refuse_inside_transaction(attempt, "job.transaction()")
        if attempt.has_unsaved:
            yield Commit(attempt)
        if complete and not attempt.calls.is_clear:
            yield Blocking(partial(read_calls, attempt))
            if unknown := blockers(attempt.calls):
                raise OutcomeUnknown(unknown[0].name)

    def write_on_completion(
        self, statement: sa.Executable, parameters: Mapping[str, Any] | None = None
    ) -> None:
        """Run a SQLAlchemy statement in the commit that completes the job, exactly once.

        It does not run if the attempt ends otherwise. That commit is shared with other jobs, so
        this is much cheaper than `transaction`. If the statement fails, so does this attempt.

        Args:
            statement: A statement such as `text(...)`, on the ledger's database.
            parameters: The values to bind.

        Raises:
            InvalidInput: An argument was refused, or the job has 1,000 statements already.
        """
        if not isinstance(statement, sa.Executable):
            kind = type(statement).__name__
            raise InvalidInput(
                f"write_on_completion takes a statement such as text(...), not {kind}"
            )
        if parameters is not None and not isinstance(parameters, Mapping):
            raise InvalidInput(f"parameters must be a dict, not {type(parameters).__name__}")
        if self._attempt.statements >= MOST_STATEMENTS:
            raise InvalidInput(f"a job may write {MOST_STATEMENTS:,} statements on completion")
        self._attempt.add_statement(statement, dict(parameters or ()))

    def __repr__(self) -> str:
        return f"Job({self.id}, actor={self.actor!r}, attempt={self.attempt})"


def _wait_ms(name: str, duration: Duration | None) -> int | None:
    if duration is None:
        return None
    amount = seconds(name, duration, error=InvalidInput)
    return math.ceil(amount * 1000) + bool(amount)  # the ledger's clock rounds down


def _is_async(function: object) -> bool:
    if type(function) is FunctionType and not function.__dict__:  # for which `inspect` is slow
        return bool(function.__code__.co_flags & CO_COROUTINE)
    return callable(function) and iscoroutinefunction(function)


def attempt_of(job: Job) -> Attempt:
    """Return a job's attempt, for the engine's own use."""
    return job._attempt
