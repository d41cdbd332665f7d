"""Applies Dramatiq's options: the message's, else the actor's, else its middleware's defaults."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import dramatiq
from dramatiq import Actor, Broker, Middleware
from dramatiq.common import current_millis
from dramatiq.middleware import Shutdown, SkipMessage, TimeLimitExceeded

from cuebook.compat import options as stock
from cuebook.compat.failures import judge
from cuebook.compat.sequels import Sequels
from cuebook.logs import error_fields, log
from cuebook.model.endings import Ending
from cuebook.model.errors import ConfigurationError
from cuebook.model.lanes import Rules
from cuebook.model.locked_job import LockedJob
from cuebook.model.policies import Keep, Retry
from cuebook.model.states import Outcome
from cuebook.persistence.payloads import decode_message

Options = dict[str, Any]

_TOO_OLD = Ending(Outcome.ERROR, "SkipMessage: Message age limit exceeded", final=True)
_A_DAY_MS = 86_400_000


class Stock(Middleware):
    def __init__(self, sequels: Sequels) -> None:
        self.defaults: Options = dict(stock.DEFAULTS)  # for plain actors
        self.for_all: Options = {}
        self._sequels = sequels
        self._of_actor: dict[str, Options] = {}  # empty for an actor that uses none of this

    @property
    def actor_options(self) -> set[str]:
        return set(stock.OPTIONS)

    def declare(self, actor: Actor[..., Any], *, plain: bool) -> tuple[Options, Options]:
        """The rules that its options set, and those that it has unless its lane sets them."""
        given = stock.among(actor.options)
        stock.check(given, ConfigurationError)
        overrides = self._rules_from(given, given)
        if both := sorted(name for name in overrides if actor.options.get(name) is not None):
            raise ConfigurationError(f"give {both[0]}= or Dramatiq's options for it, not both")
        fallbacks = self._rules_from(self.defaults, self.defaults) if plain else {}
        if (ttl := given.get("result_ttl", 0)) > _A_DAY_MS:
            fallbacks["keep_completed"] = Keep(age=stock.to_seconds(ttl))
        self._of_actor[actor.actor_name] = (self.defaults if plain else {}) | self.for_all | given
        return overrides, fallbacks

    def before_process_message(self, broker: Broker, message: Any) -> None:
        if not (message.options or self._of_actor[message.actor_name]):
            return
        attempt = message.attempt
        options, attempt.rules = self._resolve(message, attempt.rules)
        if not options:
            return
        if (max_age := options.get("max_age")) and _age(message) >= max_age:
            message.fail()
            attempt.end(_TOO_OLD)
            raise SkipMessage("Message age limit exceeded")
        message.options.pop("retries", None)
        if attempt.claim.attempt > 1:
            message.options["retries"] = attempt.claim.attempt - 1
        attempt.amend = partial(self._amend, message, options, attempt.claim.attempt, attempt.rules)
        attempt.set_deadline(attempt.started_at + attempt.rules.deadline, attempt.deadline_of)
        expected = {TimeLimitExceeded: "time_limit", Shutdown: "notify_shutdown"}
        attempt.interrupts = frozenset(kind for kind, name in expected.items() if options.get(name))

    def after_process_message(self, broker: Broker, message: Any, **outcome: Any) -> None:
        message.attempt.stop_interrupts()

    def after_skip_message(self, broker: Broker, message: Any) -> None:
        message.attempt.stop_interrupts()

    def amend_lost(self, job: LockedJob, payload: str, ending: Ending, rules: Rules) -> Ending:
        try:
            message = decode_message(job.id, job.lane, job.actor, payload)
            options, rules = self._resolve(message, rules)
            return self._amend(message, options, job.attempts, rules, ending, None)
        except Exception as error:
            log(logging.ERROR, "a sequel failed", job=job.id, **error_fields(error))
            return ending

    def _resolve(self, message: dramatiq.Message[Any], rules: Rules) -> tuple[Options, Rules]:
        of_actor, given = self._of_actor[message.actor_name], stock.among(message.options)
        if not given:
            return of_actor, rules
        options = of_actor | given
        return options, replace(rules, **self._rules_from(given, options))

    def _rules_from(self, given: Options, options: Options) -> Options:
        rules: dict[str, Retry | float] = {}
        if not stock.RETRY_OPTIONS.isdisjoint(given):
            rules["retry"] = stock.retry_of(self.defaults | options)
        if given.get("time_limit"):
            rules["deadline"] = stock.to_seconds(given["time_limit"])
        return rules

    def _amend(
        self, message: Any, options: Options, attempt: int, rules: Rules, ending: Ending, value: Any
    ) -> Ending:
        if ending.outcome is Outcome.COMPLETED:
            return self._sequels.of_success(message, options, ending, value)
        failed = ending.outcome in (Outcome.ERROR, Outcome.TIMEOUT, Outcome.LOST)
        if not failed or (ending.final and value is None):  # a middleware rejected it
            return ending
        ending, error = judge(ending, value, options, attempt, rules.retry)
        if isinstance(message, dramatiq.MessageProxy) and ending.retry:
            message.failed |= ending.final or attempt >= ending.retry.attempts
        return self._sequels.of_failure(message, options, attempt, ending, error)


def _age(message: dramatiq.Message[Any]) -> int:
    return current_millis() - message.message_timestamp
