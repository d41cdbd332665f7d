"""Runs a job's steps: gives back what was recorded, or else does the work and records that."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from inspect import iscoroutine
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from cuebook.job.attempt import Attempt
from cuebook.job.branches import current_task, is_any_busy
from cuebook.job.replay import Replay
from cuebook.job.transaction import refuse_inside_transaction, save_or_start_over
from cuebook.job.waits import Blocking, Commit, Invoke, Pause, Transact, Waits, is_invoking
from cuebook.model.checks import label
from cuebook.model.effects import happened
from cuebook.model.endings import Ending
from cuebook.model.errors import ChildFailed, InvalidInput, InvalidStep, WaitTimeout
from cuebook.model.jobs import MAX_KEY_LENGTH, NewJob, Role
from cuebook.model.states import Outcome
from cuebook.model.steps import MAX_CHILDREN, WRITTEN_BACK, Step, StepKey, StepKind, derived_id
from cuebook.persistence.jobs.batched_writes import Kind, Write
from cuebook.persistence.jobs.undos import encode_undo
from cuebook.persistence.payloads import Codec
from cuebook.persistence.reads import steps as stored
from cuebook.persistence.reads.records import read_calls_of

# Seconds for which concurrent branches are waited for, when none of them is in a step.
BETWEEN_STEPS = 0.25  # before a suspension
BUSY_TASK = 2.0  # the same, if one is known to be doing something else
CATCHING_UP = 5.0  # before a hold, for them to reach what they recorded

_POLL = 0.05

T = TypeVar("T")


@dataclass(slots=True)
class StepRun:
    """One use of `job.step`, `sleep`, `receive` or `gather`, or of an effect among those."""

    attempt: Attempt
    kind: StepKind
    name: str
    was: str | None
    returns: Any = None
    _recorded_as: str = ""
    _branch: str | None = None
    _replay: Replay = field(init=False)

    def __post_init__(self) -> None:
        self.name = label("a step's name", self.name, limit=MAX_KEY_LENGTH, error=InvalidInput)
        if self.was is not None:
            self.was = label("was", self.was, limit=MAX_KEY_LENGTH, error=InvalidInput)
        refuse_inside_transaction(self.attempt, f"step {self.name!r}")
        if is_invoking.get():
            raise InvalidStep(
                f"{self.name!r} is inside another step or effect, where a later run would skip it"
            )
        self._replay = self.attempt.begin_replay()

    # The kinds of step

    def call(self, function: Callable[..., Any], transaction: bool, undo: Any) -> Waits[Any]:
        """Give the result of `job.step`."""
        step = yield from self._reach()
        if step is None or not step.is_done:
            step = self._new(undo=self._encode_undo(undo))
            step = yield from self._under_way(self._run(step, function, transaction))
        return self._codec.decode_value(self.name, step.result, self.returns, function)

    def sleep(self, wait_ms: int | None, until: int | None) -> Waits[None]:
        """Return once the sleep is over."""
        step = yield from self._reach()
        if step is None or not step.is_done:
            yield from self._wait(self._new(wait_ms=wait_ms, until=until))

    def receive(self, wait_ms: int | None) -> Waits[Any]:
        """Give the signal's value."""
        step = yield from self._reach()
        if step is None or not step.is_done:
            names = [self.name, self.was or self.name]
            step = yield from self._wait(self._new(wait_ms=wait_ms, signals=names))
        if step.result is None:
            timeout = WaitTimeout(f"the signal {self.name!r} did not come in time")
            timeout.is_recorded = True
            raise timeout
        return self._codec.decode_value(self.name, step.result)

    def gather(self, messages: Iterable[Any], return_errors: bool) -> Waits[list[Any]]:
        """Give the children's results."""
        step = yield from self._reach()
        if step is None or not step.is_done:
            sending = Blocking(lambda: [] if step else self._make_children(messages))
            yield from self._wait(self._new(children=(yield from self._under_way(_just(sending)))))
        results: list[Any] = yield from self._under_way(_just(Blocking(self._read_results)))
        for result in () if return_errors else results:
            if isinstance(result, ChildFailed):
                raise result
        return results

    def effect(self, undo: Any, perform: Callable[[str, str | None], Waits[Any]]) -> Waits[Any]:
        """Give the result of an effect, which `perform` makes given its name and stored undo."""
        attempt = self.attempt
        note = yield from self._reach()
        stored_undo = note.undo if note else None
        if note and note.ordinal == WRITTEN_BACK:  # it now has a place among the steps again
            yield from self._under_way(self._record(self._new(undo=stored_undo)))
        elif undo is not None and stored_undo is None:
            stored_undo = self._encode_undo(undo)
            yield from self._under_way(self._record(self._new(undo=stored_undo)))
        elif note is None and self._branch is not None:
            self._note(self._new())
        had_happened = bool(happened(attempt.calls.named(self._recorded_as)))
        try:
            result = yield from self._under_way(perform(self._recorded_as, stored_undo))
        except Exception:
            if not self._is_recorded(self._recorded_as):  # as when its `before` raised
                self._note(self._new())
            raise
        self._replay.has_advanced |= not had_happened
        return result

    # Finding the record

    @property
    def _codec(self) -> Codec:
        return self.attempt.owner.ledger.codec

    @property
    def _key(self) -> StepKey:
        return self.kind, self._recorded_as

    def _reach(self) -> Waits[Step | None]:
        """Give the step's record. If there is none, hold a workflow whose code has changed."""
        attempt, replay = self.attempt, self._replay
        attempt.check()
        before = replay.reach(self.kind, self.name, self.was)
        if not attempt.is_actors_own_flow:
            self._branch, replay.has_branches = before, True
        if not replay.is_loaded:
            yield from self._under_way(_just(Blocking(self._load)))
        self._recorded_as = self.name
        if self.was and not self._is_recorded(self.name) and self._is_recorded(self.was):
            self._recorded_as = self.was
            replay.take_over(self.kind, self.was)
        is_new = not self._is_recorded(self._recorded_as)
        if is_new and attempt.rules.workflow and replay.passed_over(self.kind, before):
            passed = yield from self._under_way(self._let_branches_catch_up(before))
            if passed is not None:
                yield from self._stop(lambda: self._hold(passed))
        return replay.recorded.get(self._key)

    def _is_recorded(self, name: str) -> bool:
        if self.kind is StepKind.EFFECT and self.attempt.calls.named(name):
            return True
        return (self.kind, name) in self._replay.recorded

    def _load(self) -> None:
        attempt, replay, database = self.attempt, self._replay, self.attempt.owner.ledger.database
        with replay.loading:
            if replay.is_loaded:
                return
            with database.short_pool.read() as connection:
                database.check_writable(connection)  # a standby may not have the latest
                steps = stored.read_steps(connection, attempt.claim)
                calls = read_calls_of(connection, attempt.claim, None)
            attempt.calls.load(calls, whole=True)
            workflow = attempt.rules.workflow
            replay.load(steps, calls, workflow.retired if workflow else ())

    def _let_branches_catch_up(self, before: str) -> Waits[StepKey | None]:
        """Give the recorded step that the code has passed over, if no other branch comes to it."""
        attempt, replay = self.attempt, self._replay
        give_up = time.monotonic() + min(CATCHING_UP, attempt.remaining / 2)
        while (passed := replay.passed_over(self.kind, before)) and time.monotonic() < give_up:
            if not (replay.has_branches or replay.is_in_a_branch(passed)):
                break
            yield Pause(_POLL)
        return passed

    def _hold(self, passed: StepKey) -> Ending:
        kind, name = passed
        why = (
            f"the workflow's code has changed: it came to the new {self.kind} {self.name!r} and"
            f" passed over the recorded {kind} {name!r}. If that was renamed, add was={name!r};"
            f" if it was removed or now comes later, add retired=[{name!r}] to the workflow."
            " Then retry the job"
        )
        return Ending(Outcome.HELD, why, final=True)

    # Recording

    def _new(self, **fields: Any) -> Step:
        return Step(*self._key, branch=self._branch, **fields)

    def _under_way(self, waits: Waits[T]) -> Waits[T]:
        """Keep suspensions and interrupts off, as an effect does."""
        attempt, token = self.attempt, f"\0{id(self)}"
        attempt.begin_effect(token)
        try:
            return (yield from waits)
        finally:
            self._replay.active_at = time.monotonic()
            attempt.end_effect(token)

    def _run(self, step: Step, function: Callable[..., Any], transaction: bool) -> Waits[Step]:
        attempt, done = self.attempt, None

        def record(connection: sa.Connection, result: object) -> None:
            nonlocal done
            new = self._numbered(self._with_result(step, function, result))
            write = Write(Kind.STEP, attempt.claim, step=new)
            save_or_start_over(attempt, connection, write, is_plain=new.is_plain)
            done = new

        try:
            if not transaction:
                done = self._with_result(step, function, (yield Invoke(function)))
            else:
                if attempt.has_unsaved:
                    yield Commit(attempt)
                yield Transact(attempt, function, record)
        except Exception:
            if done is None:  # or else a commit whose reply was lost may have recorded it
                self._replay.release(self.name, self._recorded_as)
                self._note(self._new())
            raise
        assert done is not None
        if not transaction:
            yield from self._record(done)
        self._replay.has_advanced = True
        return done

    def _with_result(self, step: Step, function: Callable[..., Any], result: object) -> Step:
        if iscoroutine(result):
            result.close()
            raise InvalidStep(
                f"step {self.name!r} returned a coroutine that never ran: give job.astep an"
                " async function, or a partial of one"
            )
        try:
            text = self._codec.encode_value(result, self.returns, function)
            return step._replace(is_done=True, result=text)
        except InvalidInput as error:
            raise InvalidStep(f"step {self.name!r} cannot be recorded: {error}") from None

    def _numbered(self, step: Step) -> Step:
        return step._replace(ordinal=self.attempt.calls.next_ordinal())

    def _record(self, step: Step) -> Waits[Step]:
        """Commit a step under the fence, and give it as the ledger now has it."""
        attempt = self.attempt
        attempt.check()
        receipt = yield Commit(attempt, Kind.STEP, step=self._numbered(step))
        if not receipt.accepted:
            raise attempt.lost_error()
        self._replay.recorded[step.key] = step = receipt.step or step
        return step

    def _note(self, step: Step) -> None:
        """Have a workflow remember that it came here, so that this is not new in a later run."""
        attempt, recorded = self.attempt, self._replay.recorded
        if attempt.rules.workflow is not None and step.key not in recorded:
            recorded[step.key] = step
            attempt.submit(Kind.STEP, step=self._numbered(step))

    # Waiting

    def _wait(self, step: Step) -> Waits[Step]:
        """Give the step once it is over, and until then suspend the job."""
        replay, key = self._replay, step.key
        is_new = key not in replay.recorded
        replay.waiting.add(key)  # first, since another branch may suspend the job
        try:
            step = yield from self._under_way(self._record(step))
            replay.has_advanced |= is_new
            if not step.is_done:
                yield from self._stop(self._suspension)
            return step
        finally:
            replay.waiting.remove(key)

    def _suspension(self) -> Ending:
        return Ending(Outcome.SNOOZED, started=False, waits=[*self._replay.waiting])

    def _stop(self, ending: Callable[[], Ending]) -> Waits[None]:
        """End the run by raising `Suspended`, once its other branches have done what they can."""
        self._replay.stopping.add(task := current_task())
        try:
            while True:
                self.attempt.suspend(lambda: ending() if self._are_branches_idle() else None)
                yield Pause(_POLL)
        finally:
            self._replay.stopping.discard(task)

    def _are_branches_idle(self) -> bool:
        attempt, replay, now = self.attempt, self._replay, time.monotonic()
        if not (replay.has_branches or attempt.other_tasks):
            return True
        if now < max(replay.active_at + BETWEEN_STEPS, replay.busy_until):
            return False
        if now < replay.active_at + BUSY_TASK and is_any_busy(attempt.other_tasks, replay.stopping):
            replay.busy_until = now + _POLL  # so that many waiting branches do not each look
            return False
        return True

    # Other jobs

    def _encode_undo(self, undo: Any) -> str | None:
        return None if undo is None else encode_undo(self._make_job(undo, Role.UNDO))

    def _make_job(self, message: Any, role: Role, place: int = 0) -> NewJob:
        parent = self.attempt.claim.id
        try:
            return self.attempt.owner.make_job(
                message, derived_id(parent, self._key, place), role, parent
            )
        except InvalidInput as error:
            raise InvalidStep(f"step {self.name!r} cannot send its {role}: {error}") from None

    def _make_children(self, messages: Iterable[Any]) -> list[NewJob]:
        claim, ledger = self.attempt.claim, self.attempt.owner.ledger
        given = list(islice(messages, MAX_CHILDREN + 1))
        with ledger.database.short_pool.read() as connection:
            if len(given) + stored.count_children(connection, claim) > MAX_CHILDREN:
                raise InvalidStep(f"a job may have {MAX_CHILDREN:,} children; let each do more")
        jobs = [self._make_job(message, Role.CHILD, place) for place, message in enumerate(given)]
        in_order = {
            (lane, partition)
            for lane, partition in {(job.lane, job.partition) for job in jobs if job.partition}
            if (flow := ledger.catalog.lane(lane).flow) and flow.ordered
        }
        if in_order:
            with ledger.database.short_pool.read() as connection:
                if in_order & stored.partitions_above(connection, claim.id):
                    raise InvalidStep(
                        f"step {self.name!r} has a child in its parent's ordered partition,"
                        " where each would wait for the other"
                    )
        return jobs

    def _read_results(self) -> list[Any]:
        database = self.attempt.owner.ledger.database
        with database.short_pool.read() as connection:
            database.check_writable(connection)
            rows = stored.read_children(connection, self.attempt.claim, self._recorded_as)
        return [
            self._codec.decode_result(result)
            if state == "completed"
            else ChildFailed(id, state, self._codec.read_error(error))
            for id, state, result, error in rows
        ]


def _just(wait: Blocking) -> Waits[Any]:
    return (yield wait)
