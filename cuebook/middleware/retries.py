"""Turns what an actor returned or raised into its attempt's ending."""

from dataclasses import replace
from typing import Any

from dramatiq import Broker, Middleware

from cuebook.job.effects import TooEarly
from cuebook.job.message import ClaimedMessage
from cuebook.logs import error_fields
from cuebook.model.catalog import RULE_OPTIONS
from cuebook.model.checks import seconds
from cuebook.model.endings import COMPLETED, Ending, describe
from cuebook.model.errors import Cancelled, InvalidInput, NotSent, OutcomeUnknown, Permanent, Snooze
from cuebook.model.states import Outcome

_REJECTED = Ending(Outcome.ERROR, "a middleware rejected the message", final=True)
_SKIPPED = Ending(Outcome.CANCELLED, "a middleware skipped the message")


class Retries(Middleware):
    """The ledger applies the retry policy, since it must also do so for a worker that died."""

    @property
    def actor_options(self) -> set[str]:
        return set(RULE_OPTIONS)

    def after_process_message(
        self,
        broker: Broker,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        attempt = message.attempt
        if exception is not None:
            attempt.error_fields = error_fields(exception)
            attempt.end(_ending_for(exception, message))
        elif message.failed:
            attempt.end(_REJECTED)
        else:
            attempt.route.careful |= not message.journal.is_clear
            attempt.end(COMPLETED)

    def after_skip_message(self, broker: Broker, message: Any) -> None:
        message.attempt.end(_REJECTED if message.failed else _SKIPPED)


def _ending_for(error: BaseException, message: ClaimedMessage) -> Ending:
    try:
        if isinstance(error, Snooze):
            delay = seconds("Snooze", error.seconds, error=InvalidInput)
            return Ending(Outcome.SNOOZED, delay=delay, started=not isinstance(error, TooEarly))
        if isinstance(error, NotSent) and error.retry_after is not None:
            delay = seconds("retry_after", error.retry_after, error=InvalidInput)
            why = describe(error)
            return Ending(Outcome.SNOOZED, why, delay=delay, started=False, slows_lane=True)
    except InvalidInput as invalid:
        return Ending.of(Outcome.ERROR, invalid)
    if isinstance(error, Cancelled):
        return Ending(Outcome.CANCELLED, describe(error))
    if isinstance(error, OutcomeUnknown):
        # With no unknown call behind it, no late answer can lift the hold.
        ending = Ending.of(Outcome.HELD, error, final=not message.journal.is_blocked)
        cause = f", after {describe(error.__cause__)}" if error.__cause__ else ""
        return replace(ending, error=f"{ending.error}{cause}")
    return Ending.of(Outcome.ERROR, error, final=isinstance(error, Permanent) or message.failed)
