"""Dramatiq's middleware chain, made to fail closed and to skip hooks that do nothing."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import dramatiq
from dramatiq.middleware import AgeLimit, AsyncIO, CurrentMessage, MiddlewareError

from cuebook.middleware.policy import Policy
from cuebook.middleware.settlements import SettlementObserver
from cuebook.middleware.tracing import Tracing
from cuebook.observability.logs import error_fields, log

Hooks = list[Callable[..., Any]]

# Dramatiq would log a failure here and go on to store the job, run the actor or start the worker.
_GATES = frozenset({"enqueue", "process_message", "worker_boot"})

_OF_A_MESSAGE = (
    *("before_process_message", "after_process_message", "after_skip_message"),
    *("before_ack", "after_ack", "before_nack", "after_nack"),
)
_NEVER_BLOCK = (AgeLimit, CurrentMessage)


class Chain:
    """The middleware as it stood at one moment, with each hook's callers worked out.

    Tracing is left out for as long as it is off, so that it costs a job nothing.
    """

    def __init__(self, middleware: Sequence[dramatiq.Middleware]) -> None:
        self.middleware = list(middleware)
        self.dormant = [each for each in middleware if type(each) is Tracing and not each.is_on]
        self._active = [each for each in middleware if each not in self.dormant]
        self.policies = [each for each in self._active if isinstance(each, Policy)]
        self._hooks: dict[str, Hooks] = {}
        self.before_attempt = _overridden(self.policies, Policy, "before_attempt")
        self.classify = _overridden(self.policies[::-1], Policy, "classify")
        self.around_effect = _overridden(self.policies, Policy, "around_effect")
        self.observers = [each for each in self.policies if isinstance(each, SettlementObserver)]
        others = [each for each in self.policies if not isinstance(each, SettlementObserver)]
        self.after_settle = _overridden(others, Policy, "after_settle")
        self.hears_sends = bool(self.hooks("before_enqueue") or self.hooks("after_enqueue"))
        self.hears_messages = any(map(self.hooks, _OF_A_MESSAGE))
        self.reads_messages = self.hears_messages or any(
            isinstance(each, Tracing) for each in self.policies
        )
        # The names of the middleware for whose sake an async job needs a thread as well.
        self.blocking = [type(each).__name__ for each in middleware if _needs_a_thread(each)]

    def hooks(self, name: str) -> Hooks:
        """Return one of Dramatiq's hooks, in calling order: `after_` hooks run backwards."""
        if (found := self._hooks.get(name)) is None:
            found = _overridden(self._active, dramatiq.Middleware, name)
            found = self._hooks[name] = found[::-1] if name.startswith("after_") else found
        return found


def _overridden(middleware: Sequence[dramatiq.Middleware], base: type, name: str) -> Hooks:
    empty = getattr(base, name, None)
    methods = (getattr(each, name, None) for each in middleware)
    return [
        method for method in methods if method and getattr(method, "__func__", method) is not empty
    ]


def _needs_a_thread(middleware: dramatiq.Middleware) -> bool:
    """Whether its hooks may block or keep thread-locals, or it brings an event loop of its own."""
    if type(middleware) in _NEVER_BLOCK or getattr(middleware, "runs_on_loop", False):
        return False
    hears = any(_overridden([middleware], dramatiq.Middleware, name) for name in _OF_A_MESSAGE)
    return hears or isinstance(middleware, AsyncIO)


class HookedBroker(dramatiq.Broker):
    """Stops a send, a job or a boot whose `before_` hook fails."""

    def __init__(self) -> None:
        self.last_chain = Chain([])  # as `chain` last gave it
        super().__init__(middleware=[])

    @property
    def chain(self) -> Chain:
        """The middleware as it stands now."""
        chain = self.last_chain
        if chain.middleware != self.middleware or (chain.dormant and chain.dormant[0].is_on):
            chain = self.last_chain = Chain(self.middleware)
        return chain

    def emit_before(self, signal: str, *args: Any, **kwargs: Any) -> None:
        for hook in self.chain.hooks(f"before_{signal}"):
            try:
                hook(self, *args, **kwargs)
            except Exception as error:
                if signal in _GATES or isinstance(error, MiddlewareError):
                    raise
                log(logging.ERROR, "a hook failed", hook=f"before_{signal}", **error_fields(error))

    def emit_after(self, signal: str, *args: Any, **kwargs: Any) -> None:
        for hook in self.chain.hooks(f"after_{signal}"):
            try:
                hook(self, *args, **kwargs)
            except Exception as error:
                log(logging.ERROR, "a hook failed", hook=f"after_{signal}", **error_fields(error))
