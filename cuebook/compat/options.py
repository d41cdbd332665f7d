"""Applies Dramatiq's options: the message's, else the actor's, else its middleware's defaults."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dramatiq
from dramatiq import Actor
from dramatiq.common import compute_backoff, current_millis
from dramatiq.middleware import Shutdown, SkipMessage, TimeLimitExceeded
from dramatiq.middleware.retries import DEFAULT_MAX_BACKOFF, DEFAULT_MIN_BACKOFF

from cuebook.compat.follow_ups import FollowUpBuilder, Options
from cuebook.job.attempt import Attempt
from cuebook.model.catalog import DramatiqRules
from cuebook.model.checks import MAX_COUNT, MAX_SECONDS, whole_number
from cuebook.model.endings import Ending
from cuebook.model.errors import ConfigurationError, CuebookError
from cuebook.model.jobs import Claim
from cuebook.model.lanes import Rules
from cuebook.model.policies import Keep, Retry
from cuebook.model.states import Outcome
from cuebook.observability.logs import error_fields, log
from cuebook.persistence.payloads import Codec

RETRY_OPTIONS = frozenset({"max_retries", "min_backoff", "max_backoff", "retry_when"})
CALLBACKS = ("on_success", "on_failure", "on_retry_exhausted")
OPTIONS = RETRY_OPTIONS | {
    *("throws", "time_limit", "max_age", "notify_shutdown", "store_results", "result_ttl"),
    *("pipe_target", "pipe_ignore", "group_completion_uuid", "group_completion_callbacks"),
    *CALLBACKS,
}
DEFAULTS = {
    "max_retries": 20,
    "min_backoff": DEFAULT_MIN_BACKOFF,
    "max_backoff": DEFAULT_MAX_BACKOFF,
    "time_limit": 600_000,
}
_BACKOFF = ("min_backoff", "max_backoff")
_MILLISECONDS = (*_BACKOFF, "time_limit", "max_age", "result_ttl")
_A_DAY_MS = 86_400_000


@dataclass(frozen=True)
class DramatiqRetry(Retry):
    """Backs off as Dramatiq does, between bounds in milliseconds."""

    min_backoff: int = DEFAULT_MIN_BACKOFF
    max_backoff: int = DEFAULT_MAX_BACKOFF

    def delay(self, failed_attempts: int) -> float:
        retries = failed_attempts - 1
        _, delay = compute_backoff(retries, factor=self.min_backoff, max_backoff=self.max_backoff)
        return delay / 1000


def among(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return Dramatiq's options among these. Of the Nones, only `max_retries` has a meaning."""
    return {
        name: value
        for name, value in options.items()
        if name in OPTIONS and (value is not None or name == "max_retries")
    }


def check(options: Mapping[str, Any], error: type[CuebookError]) -> None:
    """Raise `error` for any of Dramatiq's options whose value cannot be used."""
    if (retries := options.get("max_retries")) not in (None, math.inf):
        whole_number("max_retries", retries, minimum=0, maximum=2**63, error=error)
    for name in _MILLISECONDS:
        amount = options.get(name, 0)
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not amount >= 0:
            raise error(f"{name} must be milliseconds, not {amount!r}")
    if not callable(options.get("retry_when", print)):
        raise error("retry_when must be a function of (retries, exception)")


def adjusted(options: Mapping[str, Any], rules: Rules) -> Rules:
    """Return the rules as these options change them. What they do not name stays as it is."""
    retry, deadline = rules.retry, rules.deadline
    if backoff := {n: min(options[n], DEFAULT_MAX_BACKOFF) for n in _BACKOFF if n in options}:
        if not isinstance(retry, DramatiqRetry):
            retry = DramatiqRetry(retry.attempts, max_starts=retry.max_starts)
        retry = replace(retry, **backoff)
    if "max_retries" in options:
        retries = math.inf if options["max_retries"] is None else options["max_retries"]
        retry = retry.with_attempts(int(min(retries + 1, MAX_COUNT)))
    if options.get("time_limit"):
        deadline = to_seconds(options["time_limit"])
    return replace(rules, retry=retry, deadline=deadline)


def max_retries(retry: Retry) -> int | None:
    """Return a budget as Dramatiq counts it, where None is no limit."""
    return None if retry.attempts == MAX_COUNT else retry.attempts - 1


def to_seconds(milliseconds: float) -> float:
    """Convert an option's milliseconds, which may be infinite, to seconds that can be stored."""
    return min(milliseconds / 1000, MAX_SECONDS)


class WorkerLost(Exception):
    """What `on_failure` is told of an attempt whose worker died."""


def judge(
    ending: Ending, raised: object, options: dict[str, Any], attempt: int, retry: Retry
) -> tuple[Ending, BaseException]:
    """Apply `throws` and `retry_when` to an ending, and return it with its error.

    Where the actor raised none, another stands in.
    """
    if ending.outcome is Outcome.LOST:
        return replace(ending, retry=retry), WorkerLost(ending.error)
    error = raised if isinstance(raised, BaseException) else TimeLimitExceeded()
    if ending.final or isinstance(error, options.get("throws", ())):
        return replace(ending, retry=retry, final=True), error
    if retry_when := options.get("retry_when"):
        try:
            retry = replace(retry, attempts=MAX_COUNT if retry_when(attempt - 1, error) else 1)
        except Exception as broken:
            log(logging.ERROR, "retry_when failed, so max_retries decides", **error_fields(broken))
    return replace(ending, retry=retry), error


class DramatiqOptions:
    """Knows each actor's options, and applies them and the message's to an attempt."""

    def __init__(self, follow_ups: FollowUpBuilder, codec: Codec) -> None:
        self.defaults: Options = dict(DEFAULTS)  # for plain actors
        self.for_all: Options = {}
        self._follow_ups, self._codec = follow_ups, codec
        self._of_actor: dict[str, Options] = {}  # empty for an actor that uses none of this

    def declare(self, actor: Actor[..., Any], *, plain: bool) -> DramatiqRules:
        """Check an actor's options, and return what they make of its rules."""
        given = among(actor.options)
        check(given, ConfigurationError)
        defaults: Options = {}
        if plain:
            usual = adjusted(self.defaults, Rules())
            defaults = {"retry": usual.retry, "deadline": usual.deadline}
        if (ttl := given.get("result_ttl", 0)) > _A_DAY_MS:
            defaults["keep_completed"] = Keep(age=to_seconds(ttl))
        self._of_actor[actor.actor_name] = (self.defaults if plain else {}) | self.for_all | given
        return DramatiqRules(defaults, partial(adjusted, given))

    def concern(self, actor: str, given: Options) -> bool:
        """Whether a message that was `given` these, or its actor, has any options at all."""
        return bool(given or self._of_actor[actor])

    def apply(self, attempt: Attempt, message: Any) -> None:
        """Give an attempt the rules and interrupts that its options ask for, or skip it."""
        claim = attempt.claim
        options, rules = self._resolve(message, attempt.rules)
        if not options:
            return
        if (max_age := options.get("max_age")) and _age(message) >= max_age:
            message.fail()
            raise SkipMessage("Message age limit exceeded")
        message.options.pop("retries", None)
        if claim.attempt > 1:
            message.options["retries"] = claim.attempt - 1
            message.options["requeue_timestamp"] = claim.retried_at or current_millis()
        expected = {TimeLimitExceeded: "time_limit", Shutdown: "notify_shutdown"}
        attempt.adopt(
            rules, frozenset(kind for kind, name in expected.items() if options.get(name))
        )

    def refresh(self, attempt: Attempt, message: Any) -> None:
        """Take in any change that the actor has made to its message's options."""
        attempt.adopt(self._resolve(message, attempt.rules)[1], frozenset())

    def add_follow_ups_as_stored(
        self, claim: Claim, rules: Rules, ending: Ending, value: object = None
    ) -> Ending:
        """Do as `add_follow_ups` does, for an attempt that is ended from outside its actor."""
        try:
            message = self._codec.decode_message(claim.id, claim.lane, claim.actor, claim.payload)
            return self.add_follow_ups(message, claim.attempt, rules, ending, value)
        except Exception as error:
            log(logging.ERROR, "a follow-up failed", job=claim.id, **error_fields(error))
            return ending

    def _resolve(self, message: dramatiq.Message[Any], rules: Rules) -> tuple[Options, Rules]:
        of_actor, given = self._of_actor[message.actor_name], among(message.options)
        return (of_actor | given, adjusted(given, rules)) if given else (of_actor, rules)

    def add_follow_ups(
        self, message: Any, attempt: int, rules: Rules, ending: Ending, value: Any
    ) -> Ending:
        """Return the ending with its result, callbacks and next step, and Dramatiq's verdict."""
        options, rules = self._resolve(message, rules)
        if not options:
            return ending
        if ending.outcome is Outcome.COMPLETED:
            return self._follow_ups.of_success(message, options, ending, value)
        failed = ending.outcome in (Outcome.ERROR, Outcome.TIMEOUT, Outcome.LOST)
        if not failed or (ending.final and value is None):  # a middleware rejected it
            return ending
        ending, error = judge(ending, value, options, attempt, rules.retry)
        spent = not ending.final and attempt >= (ending.retry or rules.retry).attempts
        if isinstance(message, dramatiq.MessageProxy):
            message.failed |= ending.final or spent
        counts = {"retries": attempt - 1, "max_retries": max_retries(rules.retry)}
        try:
            return self._follow_ups.of_failure(message, options, ending, error, counts, spent)
        except Exception as broken:
            log(logging.ERROR, "a follow-up failed", job=message.message_id, **error_fields(broken))
            return ending


def _age(message: dramatiq.Message[Any]) -> int:
    return current_millis() - message.message_timestamp
