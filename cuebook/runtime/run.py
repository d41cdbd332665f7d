"""One attempt, from its start to its ending, whichever executor runs it."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

import dramatiq
from dramatiq.middleware import Shutdown, SkipMessage, TimeLimitExceeded

from cuebook.broker.broker import LedgerBroker
from cuebook.broker.hooks import Chain
from cuebook.compat.signatures import body_of, check_fit
from cuebook.job.attempt import Attempt
from cuebook.job.job import Job, attempt_of
from cuebook.job.message import ClaimedMessage
from cuebook.model.checks import MAX_SECONDS, seconds
from cuebook.model.endings import COMPLETED, INTERRUPTED, SKIPPED, Ending, describe
from cuebook.model.errors import (
    Cancelled,
    InvalidInput,
    NotSent,
    OutcomeUnknown,
    Permanent,
    WaitTimeout,
)
from cuebook.model.snooze import MissingKey, Snooze, TooEarly
from cuebook.model.states import Outcome
from cuebook.observability.logs import error_fields, log, running
from cuebook.persistence.upkeep import restores

_LEAST_REST = 0.1  # nothing else bounds how often a job runs whose provider asks for time
_LONGEST_WAIT_FOR_KEY = 60
_REJECTED = Ending(Outcome.ERROR, "a middleware rejected the message", final=True)


async def run(broker: LedgerBroker, job: Job, *, on_loop: bool) -> BaseException | None:
    """Run an attempt, hand its ending to the coordinator, and return what its actor raised.

    It awaits only the actor, and only `on_loop`. So a thread runs it with `run_here`.
    """
    attempt, chain = attempt_of(job), broker.chain
    if not attempt.start(asyncio.current_task() if on_loop else None):
        return None
    running.set(job)
    if attempt.claim.restored_at is not None:
        restores.sends_again.set(True)
    try:
        contents = broker.ledger.codec.decode_contents(job.actor, attempt.claim.payload)
    except MissingKey as missing:
        _leave_to_another(attempt, missing)
        return None
    except Exception as unreadable:
        _end(attempt, Ending.of(Outcome.ERROR, unreadable, final=True), None)
        return None
    message: ClaimedMessage | None = None  # most jobs have no options, and no middleware to see it
    result: object = None
    error: BaseException | None = None
    try:
        try:
            if chain.reads_messages or broker.options.concern(job.actor, contents.options):
                message = ClaimedMessage(job, contents)
            _begin(broker, chain, job, message)
            actor, call = broker.get_actor(job.actor), message or contents
            check_fit(actor, call, attempt.claim)
            if not (message and message.failed):
                attempt.enter_actor()
                if on_loop:
                    result = await body_of(actor)(*call.args, **call.kwargs)
                else:
                    result = actor(*call.args, **call.kwargs)
        finally:
            attempt.leave_actor()
    except BaseException as raised:
        error = raised
        if isinstance(raised, asyncio.CancelledError) and attempt.stopped_by:
            error = attempt.stopped_by()
    try:
        if message is None and error is None and not attempt.suspension:
            _end(attempt, COMPLETED, result)
        else:
            _finish(broker, chain, job, message or ClaimedMessage(job, contents), result, error)
        return error
    finally:
        del error  # its traceback has this frame


def run_here(broker: LedgerBroker, job: Job) -> BaseException | None:
    """Run an attempt on this thread."""
    try:
        run(broker, job, on_loop=False).send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("an attempt on a thread awaits nothing")


def _leave_to_another(attempt: Attempt, missing: MissingKey) -> None:
    """Give back a job that this worker cannot decrypt, put off so that it blocks no other."""
    claim = attempt.claim
    fields = {"job": claim.id, "actor": claim.actor, "key_id": missing.key_id}
    log(logging.WARNING, "job waits for a worker with its key in CUEBOOK_PAYLOAD_KEYS", **fields)
    wait = min(1 + claim.earlier_claims, _LONGEST_WAIT_FOR_KEY)
    _end(
        attempt,
        Ending(Outcome.SNOOZED, missing.why, delay=wait, started=False, is_unread=True),
        None,
    )


def _begin(broker: LedgerBroker, chain: Chain, job: Job, message: ClaimedMessage | None) -> None:
    """Apply the options, and ask the policies and the middleware."""
    if message is not None:
        attempt_of(job).show_as(message)
        if broker.options.concern(job.actor, message.options):
            broker.options.apply(attempt_of(job), message)
    for hook in chain.before_attempt:
        hook(job)
    if chain.hears_messages:
        broker.emit_before("process_message", message)


def _finish(
    broker: LedgerBroker,
    chain: Chain,
    job: Job,
    message: ClaimedMessage,
    result: object,
    error: BaseException | None,
) -> None:
    """Tell the middleware, work out the ending, and hand that over."""
    attempt = attempt_of(job)
    if attempt.suspension is not None:  # to middleware it is a snooze, which nobody reports
        result, error = None, Snooze(0)
    is_skipped = isinstance(error, SkipMessage)
    if error is not None and (message.failed or not is_skipped):
        message.stuff_exception(error)
    try:
        if chain.hears_messages:
            if is_skipped:
                broker.emit_after("skip_message", message)
            else:
                outcome = {"result": result} if error is None else {"exception": error}
                broker.emit_after("process_message", message, **outcome)
    except BaseException as escaped:  # such as `SystemExit`, which must end only this job
        error, is_skipped = escaped, False
    # The hooks that follow the ending keep the job's slot, and so are within its deadline.
    end = partial(_end, attempt, frees=not chain.hears_messages)
    if attempt.suspension is not None:
        end(attempt.suspension, None)
    elif is_skipped and message.failed and error is not None and error.args:  # as for `max_age`
        end(replace(_REJECTED, error=describe(error)), None)
    elif error is not None and not is_skipped:
        attempt.note_error(error_fields(error))
        broker.options.refresh(attempt, message)
        end(ending_for(chain, job, error, is_final=message.failed), error)
    elif message.failed:
        end(_REJECTED, None)
    else:
        end(SKIPPED if is_skipped else COMPLETED, result)
    attempt.show_as(None)
    if chain.hears_messages:
        verdict = "nack" if message.failed else "ack"
        try:
            broker.emit_before(verdict, message)
            broker.emit_after(verdict, message)
        except dramatiq.middleware.MiddlewareError as failure:
            log(logging.ERROR, "a hook failed", hook=f"before_{verdict}", **error_fields(failure))
        attempt.conclude(COMPLETED)  # it has its ending, so this only frees the slot
    message.clear_exception()


def _end(attempt: Attempt, ending: Ending, value: object, *, frees: bool = True) -> None:
    """Hand over the ending with its follow-ups, unless the attempt has ended in some other way."""
    if attempt.ending is None:
        ending = _with_follow_ups(attempt, ending, value)
    attempt.conclude(ending, frees=frees)


def _with_follow_ups(attempt: Attempt, ending: Ending, value: object) -> Ending:
    try:
        return attempt.with_follow_ups(ending, value)
    except Exception as error:
        log(logging.ERROR, "a follow-up failed", job=attempt.claim.id, **error_fields(error))
        if ending.outcome is not Outcome.COMPLETED:
            return ending
        return _with_follow_ups(attempt, Ending.of(Outcome.ERROR, error, final=True), error)


def ending_for(chain: Chain, job: Job, error: BaseException, *, is_final: bool = False) -> Ending:
    """Return the ending that an error stands for: by its kind, or else as the policies say."""
    attempt = attempt_of(job)
    if (ending := _steered(attempt, error)) is None:
        ending = Ending.of(Outcome.ERROR, error)
        if (counts_as := _classify(chain, job, error)) and (said := _steered(attempt, counts_as)):
            ending = replace(said, error=ending.error, traceback=ending.traceback)
    if ending.outcome is Outcome.ERROR and (is_final or attempt.handed_on):
        return replace(ending, final=True)
    return ending


def _classify(chain: Chain, job: Job, error: BaseException) -> Exception | None:
    for hook in chain.classify if isinstance(error, Exception) else ():
        try:
            if isinstance(answer := hook(job, error), Exception):
                return answer
        except Exception as failure:
            log(logging.ERROR, "a hook failed", hook="classify", **error_fields(failure))
    return None


def _steered(attempt: Attempt, error: BaseException) -> Ending | None:
    """Return the ending that this error asks for, if it is of a kind that asks for one."""
    try:
        if isinstance(error, TooEarly):
            return Ending(Outcome.SNOOZED, error.why, delay=error.wait, started=False)
        if isinstance(error, Snooze):
            return Ending(
                Outcome.SNOOZED, delay=seconds("Snooze", error.seconds, error=InvalidInput)
            )
        if isinstance(error, NotSent) and error.retry_after is not None:
            delay = max(seconds("retry_after", error.retry_after, error=InvalidInput), _LEAST_REST)
            why = describe(error)
            return Ending(Outcome.SNOOZED, why, delay=delay, started=False, slows_lane=True)
    except InvalidInput as invalid:
        return Ending.of(Outcome.ERROR, invalid)
    if isinstance(error, TimeLimitExceeded):
        return replace(Ending.of(Outcome.TIMEOUT, error), error="the actor passed its deadline")
    if isinstance(error, Shutdown):
        return INTERRUPTED
    if isinstance(error, Cancelled):
        return Ending(Outcome.CANCELLED, describe(error))
    if isinstance(error, OutcomeUnknown):
        # With no unknown call behind it, no late answer can lift the hold.
        ending = Ending.of(Outcome.HELD, error, final=not attempt.calls.is_blocked)
        cause = f", after {describe(error.__cause__)}" if error.__cause__ else ""
        return replace(ending, error=f"{ending.error}{cause}")
    if isinstance(error, Permanent) or (isinstance(error, WaitTimeout) and error.is_recorded):
        return Ending.of(Outcome.ERROR, error, final=True)
    if isinstance(error, dramatiq.Retry) and isinstance(error.delay, int | float):
        delay = min(max(0, error.delay / 1000), MAX_SECONDS)
        return replace(Ending.of(Outcome.ERROR, error), delay=delay)
    return None
