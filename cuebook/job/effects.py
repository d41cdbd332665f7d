"""Makes an outside call so that the ledger can tell "never sent" from "unknown"."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from types import CoroutineType, GeneratorType
from typing import Any

import sqlalchemy as sa

from cuebook.job.attempt import Attempt
from cuebook.job.transaction import save_or_start_over
from cuebook.job.waits import Blocking, Commit, Invoke, Transact, Waits
from cuebook.model.checks import milliseconds
from cuebook.model.effects import (
    Call,
    CallOutcome,
    EffectInfo,
    IfUnknown,
    Move,
    happened,
    next_move,
)
from cuebook.model.errors import (
    ClaimLost,
    InvalidInput,
    LedgerUnavailable,
    NotSent,
    OutcomeUnknown,
    Permanent,
)
from cuebook.model.ids import named_id
from cuebook.model.jobs import Claim, Role
from cuebook.model.restores import LedgerRestored
from cuebook.model.snooze import TooEarly
from cuebook.observability.logs import error_fields, log
from cuebook.persistence import sql
from cuebook.persistence.connections.failures import is_passing
from cuebook.persistence.jobs.batched_writes import Kind, Write
from cuebook.persistence.jobs.locking import lock_jobs
from cuebook.persistence.reads.records import read_calls_of
from cuebook.persistence.upkeep import restores

# References are stored with providers, so this value and the recipe below can never change.
_NAMESPACE = bytes.fromhex("6d1c2a0e5b7f4c589a43c0eb00c00001")
_UNRUN = CoroutineType, GeneratorType

Function = Callable[[str], Any]
Before = Callable[[Any], object]


def default_reference(claim: Claim, name: str) -> str:
    """Return the reference of an effect that was given none."""
    is_own = claim.key is None or claim.role == Role.SUCCESSOR
    owner = f"id\0{claim.id}" if is_own else f"key\0{claim.key}"
    return named_id(_NAMESPACE, f"{claim.actor}\0{owner}\0{name}")


def read_calls(attempt: Attempt, name: str | None = None) -> int:
    """Load the job's calls, or those of one effect, and return the database's time."""
    database = attempt.owner.ledger.database
    with database.short_pool.read() as connection:
        database.check_writable(connection)  # a standby may not have the latest
        stored, now = read_calls_of(connection, attempt.claim, name), sql.now(connection)
    attempt.calls.load(stored, whole=name is None)
    return now


def report(attempt: Attempt, call: Call) -> None:
    """Note what became of a call, and send that to the ledger without waiting."""
    attempt.calls.note(call)
    attempt.submit(Kind.REPORT, call)


@dataclass(slots=True)
class EffectRun:
    """One use of `job.effect` or `job.aeffect`."""

    job: Any
    attempt: Attempt
    name: str
    call: Function
    policy: IfUnknown
    lookup: Function | None
    deadline: float | None
    reference: str | None
    settle_after: float | None
    before: Before | None
    returns: Any
    undo: str | None = None
    _has_invoked: bool = False

    def perform(self) -> Waits[Any]:
        """Give the effect's result: from the record, a lookup or a call."""
        attempt = self.attempt
        attempt.begin_effect(self.name)
        try:
            if not attempt.calls.is_loaded:
                yield Blocking(partial(read_calls, attempt))
            if attempt.calls.named(self.name) or attempt.claim.restored_at is not None:
                is_known, result = yield from self._recall()
                if is_known:
                    return result
            return (yield from self._make_call())
        finally:
            attempt.end_effect(self.name)

    def _recall(self) -> Waits[tuple[bool, Any]]:
        """Act on the earlier calls. Gives whether they settle the matter, and then the result."""
        attempt, now = self.attempt, 0
        yield from self._allow_for_restore()
        earlier = attempt.calls.named(self.name)
        if not happened(earlier) and any(call.in_doubt or call.resolved for call in earlier):
            yield Commit(attempt)
            now = yield Blocking(partial(read_calls, attempt, self.name))  # for a late result
            earlier = attempt.calls.named(self.name)
        move, wait = next_move(earlier, self.policy, now)
        doubts = [call for call in earlier if call.in_doubt]
        if move is Move.RETURN and (done := happened(earlier)):
            codec = attempt.owner.ledger.codec
            decode = codec.decode_resolved if done.resolved else codec.decode_value
            return True, decode(self.name, done.result, self.returns, self.call, self.lookup)
        if move is Move.HOLD:
            is_assumed = all(doubt.is_assumed for doubt in doubts)
            raise OutcomeUnknown(self.name) from LedgerRestored() if is_assumed else None
        if move is Move.WAIT:
            raise TooEarly(wait / 1000)
        if move is Move.LOOK_UP and self.lookup is not None:
            found = yield from self._invoke(self.lookup, earlier[0], is_lookup=True)
            if found is False:  # neither reading of it is safe to guess
                raise InvalidInput(
                    f"the lookup of {self.name!r} gave False: use None for not found"
                )
            if found is not None:
                return True, self._record(doubts[-1]._replace(undo=self.undo), found)
            for doubt in doubts:
                report(attempt, doubt._replace(fate=CallOutcome.RULED_OUT))
        return False, None

    def _allow_for_restore(self) -> Waits[None]:
        """Record, once for each restore, that the effect may have made a call which was forgotten.

        `before` commits with that record, as it would have with the call's own.
        """
        earlier, restored_at = self.attempt.calls.named(self.name), self.attempt.claim.restored_at
        assumed = [call for call in earlier if call.is_assumed]
        if done := happened(earlier):
            if done.written_back and self.before and not assumed:
                yield from self._mark(self._new_call()._replace(calls=0, fate=CallOutcome.NOT_SENT))
            return
        if restored_at is None or any(not 0 < call.marked_at < restored_at for call in assumed):
            return
        if (age := (yield Blocking(self._age_of_mark))) is not None:
            call = self._new_call()
            call = call._replace(calls=0, settle_ms=max(call.settle_ms - age, 0))
            yield from self._mark(call)
            if (yield Blocking(self._age_of_mark)) is None:  # lifted, perhaps before this record
                report(self.attempt, call.answered(CallOutcome.NOT_SENT))

    def _age_of_mark(self) -> int | None:
        claim = self.attempt.claim
        with self.attempt.owner.ledger.database.short_pool.read() as connection:
            return restores.age_of_mark(connection, claim.number, claim.lane)

    def _new_call(self) -> Call:
        attempt, settle_after = self.attempt, self.settle_after
        if settle_after is None:
            remaining = min(attempt.remaining, attempt.rules.deadline)
            settle_after = min(self.deadline or remaining, remaining) + attempt.lane.lease
        if earlier := attempt.calls.named(self.name):
            reference = earlier[0].reference
        else:
            reference = self.reference or default_reference(attempt.claim, self.name)
        fence, ordinal = attempt.claim.fence, attempt.calls.next_ordinal()
        settle_ms = milliseconds(settle_after)
        return Call(fence, ordinal, self.name, reference, self.policy, settle_ms, undo=self.undo)

    def _make_call(self) -> Waits[Any]:
        call = self._new_call()
        yield from self._mark(call)
        try:
            result = yield from self._invoke(self.call, call)
        except (NotSent, Permanent) as refusal:
            fate = CallOutcome.NOT_SENT if isinstance(refusal, NotSent) else CallOutcome.REJECTED
            report(self.attempt, call.answered(fate))
            raise
        except Exception as error:
            if not self._has_invoked:  # a policy turned it down
                report(self.attempt, call.answered(CallOutcome.NOT_SENT))
                raise
            report(self.attempt, call.answered(CallOutcome.UNKNOWN))
            if self.policy is IfUnknown.HOLD:
                raise OutcomeUnknown(self.name) from error
            raise
        return self._record(call, result)

    def _mark(self, call: Call) -> Waits[None]:
        """Commit the call's record under the fence. If this raises, no call may be made."""
        attempt = self.attempt
        try:
            if self.before is not None:
                yield from self._mark_with(call, self.before)
            elif not (yield Commit(attempt, Kind.MARK, call)).accepted:
                raise attempt.lost_error()
            attempt.check()
            if not attempt.remaining:
                raise ClaimLost(f"job {attempt.claim.id} is past its deadline")
        except BaseException:
            attempt.retract(call.answered(CallOutcome.NOT_SENT))
            raise
        attempt.calls.note(call)

    def _mark_with(self, call: Call, before: Before) -> Waits[None]:
        attempt, committing = self.attempt, False

        def mark(connection: sa.Connection, result: object) -> None:
            nonlocal committing
            write = Write(Kind.MARK, attempt.claim, call)
            save_or_start_over(attempt, connection, write, is_plain=True)
            committing = True

        if attempt.has_unsaved:
            yield Commit(attempt)
        try:
            yield Transact(attempt, before, mark)
        except Exception as error:
            if not (committing and is_passing(error)):
                raise
            if not (yield Blocking(partial(self._was_marked, call))):
                raise
        attempt.submit(Kind.SAVED, call)

    def _was_marked(self, call: Call) -> bool:
        """Find out after a commit whose reply was lost. The lock waits for one still under way."""
        claim, pool = self.attempt.claim, self.attempt.owner.ledger.database.short_pool
        while True:
            self.attempt.check()
            with suppress(LedgerUnavailable), pool.transaction() as connection:
                locked = lock_jobs(connection, [claim.number], with_calls=False)
                tokens = [each.token for each in read_calls_of(connection, claim, call.name)]
                return any(job.fence == claim.fence for job in locked) and call.token in tokens
            time.sleep(0.2)

    def _invoke(self, function: Function, call: Call, *, is_lookup: bool = False) -> Waits[Any]:
        """Run the call or the lookup, within its deadline and the policies' wrappers."""
        attempt, limit, entered = self.attempt, None, []
        self._has_invoked = False
        try:
            for wrapper in attempt.owner.around_effect():
                context = wrapper(self.job, EffectInfo(self.name, is_lookup))
                context.__enter__()
                entered.append(context)
            if self.deadline is not None:
                limit = attempt.owner.clock.now() + self.deadline, f"effect {self.name!r}"
                attempt.add_limit(limit)
            self._has_invoked = True
            result = yield Invoke(function, call.reference)
        except BaseException as error:
            _leave(entered, error)
            raise
        finally:
            if limit is not None:
                attempt.remove_limit(limit)
        if entered:
            _leave(entered, None)
        if isinstance(result, _UNRUN):
            result.close()
            raise Permanent(
                f"an effect's function returned a {type(result).__name__} that never ran"
            )
        return result

    def _record(self, call: Call, result: object) -> Any:
        codec = self.attempt.owner.ledger.codec
        try:
            stored = codec.encode_value(result, self.returns, self.call, self.lookup)
        except InvalidInput as error:
            report(self.attempt, call.answered(CallOutcome.HAPPENED))
            raise Permanent(f"effect {call.name!r} happened, but {error}") from None
        report(self.attempt, call.answered(CallOutcome.HAPPENED, stored))
        self.attempt.check()
        if stored[0] not in "[{":
            return result
        # Read back, so that this attempt gets exactly what a later one would.
        return codec.decode_value(self.name, stored, self.returns, self.call, self.lookup)


def _leave(entered: list[AbstractContextManager[object]], error: BaseException | None) -> None:
    """Leave the policies' wrappers. None of them can change what became of the call."""
    for context in reversed(entered):
        try:
            context.__exit__(*((type(error), error, error.__traceback__) if error else (None,) * 3))
        except Exception as failure:
            log(logging.ERROR, "a hook failed", hook="around_effect", **error_fields(failure))
