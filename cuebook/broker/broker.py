"""The Dramatiq broker. Every way of sending ends in `enqueue_many`."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol

import dramatiq
from dramatiq.middleware import AgeLimit, AsyncIO
from dramatiq.results import Results

from cuebook.broker.actor import WORKFLOW, JobActor
from cuebook.broker.hooks import HookedBroker
from cuebook.broker.job_builder import JobBuilder, Message
from cuebook.compat.adoption import REPLACED, adopt
from cuebook.compat.follow_ups import FollowUpBuilder
from cuebook.compat.groups import Groups, gathering
from cuebook.compat.options import OPTIONS, DramatiqOptions
from cuebook.compat.results import LedgerResults
from cuebook.compat.signatures import body_of
from cuebook.middleware.tracing import tracing_sends
from cuebook.model.catalog import RULE_OPTIONS, DramatiqRules, rule_overrides
from cuebook.model.checks import label
from cuebook.model.errors import ConfigurationError, InvalidInput
from cuebook.model.jobs import MAX_NAME_LENGTH
from cuebook.model.schedules import SCHEDULE_OPTIONS, schedule_of
from cuebook.persistence.jobs import sending
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.payloads import are_simple
from cuebook.persistence.reads.queries import is_busy
from cuebook.persistence.upkeep import removal
from cuebook.persistence.upkeep.workers import live_workers

_JOIN_POLL = 0.05

Place = type[dramatiq.Middleware] | None


class Workers(Protocol):
    """What the sending side needs to know of the workers in its process."""

    def consumer(self) -> dramatiq.Consumer:
        """Return a consumer for the thread of a `dramatiq.Worker` that asks."""

    def serves(self, lane: str) -> bool:
        """Whether one of them works this lane."""


class Closable(Protocol):
    """The book, as its broker sees it."""

    def close(self) -> None: ...


class LedgerBroker(HookedBroker):
    """Stores messages in the ledger, and keeps the catalog in step with Dramatiq's actors."""

    def __init__(self, ledger: Ledger, book: Closable, workers: Workers) -> None:
        self.ledger = ledger
        self.book = book
        self.builder = JobBuilder(self, ledger.catalog, ledger.codec)
        self._workers = workers
        self._results = LedgerResults(ledger)
        job_of = partial(self.builder.job, exact=False)
        follow_ups = FollowUpBuilder(self, self._results, job_of, ledger.codec)
        self.options = DramatiqOptions(follow_ups, ledger.codec)
        super().__init__()  # an error tracker may have patched it to add middleware
        self.actor_options |= SCHEDULE_OPTIONS | RULE_OPTIONS | OPTIONS | {"check_arguments"}
        super().add_middleware(Groups(ledger.database))

    def add_middleware(
        self, middleware: dramatiq.Middleware, *, before: Place = None, after: Place = None
    ) -> None:
        replaced = adopt(middleware, self.options, self._results)
        if replaced or isinstance(middleware, Results):  # the actors' defaults may have changed
            for actor in list(self.actors.values()):
                self.ledger.catalog.declare_actor(actor.actor_name, *self._rules(actor))
        if replaced or type(middleware) is AsyncIO:  # every worker has an event loop
            return
        place = before or after
        if place in REPLACED or (place in (AgeLimit, AsyncIO) and not self._has(place)):
            before = after = None
        super().add_middleware(middleware, before=before, after=after)

    def declare_queue(self, queue_name: str) -> None:
        if queue_name not in self.queues:
            self.emit_before("declare_queue", queue_name)
            self.ledger.catalog.mention_lane(queue_name)
            self.queues[queue_name] = None
            self.emit_after("declare_queue", queue_name)

    def declare_actor(self, actor: dramatiq.Actor[..., Any]) -> None:
        name = actor.actor_name
        label("an actor's name", name, limit=MAX_NAME_LENGTH, error=ConfigurationError)
        rules = self._rules(actor)
        if any(actor.options.get(option) is not None for option in SCHEDULE_OPTIONS):
            self.ledger.catalog.schedules[name] = schedule_of(
                name, name, actor.fn, (), actor.options
            )
        actor.logger.addFilter(_has_no_arguments)
        self.ledger.codec.functions[name] = body_of(actor)
        # Known to Dramatiq first: once it is in the catalog, a running worker may claim its jobs.
        super().declare_actor(actor)
        self.ledger.catalog.declare_actor(name, *rules)

    def enqueue(self, message: Message, *, delay: int | None = None) -> Message:
        if (gathered := gathering.get()) is not None:
            gathered.messages.append(message.copy(options={"delay": delay} if delay else {}))
            return message
        return self.enqueue_many([message], session=message.options.get("session"), delay=delay)[0]

    def enqueue_many(
        self,
        messages: Iterable[Message],
        *,
        session: object = None,
        delay: int | None = None,
        groups: Mapping[str, int] = {},
    ) -> list[Message]:
        hooked = self.chain.hears_sends
        with tracing_sends() if hooked else nullcontext():
            prepared = [self.builder.prepare(message, session, delay) for message in messages]
            new = self.builder.jobs(prepared, delay)
            if groups and len({job.id for job in new}) < len(new):
                raise InvalidInput("a message is in the group twice, and would run only once")
            is_simple = partial(are_simple, prepared)
            earlier = sending.send(self.ledger, new, session, groups, is_simple) if new else {}
        if not (earlier or hooked):
            return prepared
        sent = []
        for message in prepared:
            if job := earlier.get(message.message_id):
                message = self.ledger.codec.peek_message(
                    job.id, job.lane, message.actor_name, job.payload
                )
            self.emit_after("enqueue", message, delay)
            sent.append(message)
        return sent

    def consume(
        self, queue_name: str, prefetch: int = 1, timeout: int = 30000
    ) -> dramatiq.Consumer:
        """Return a consumer that never has a message: the runtime claims jobs by itself."""
        return self._workers.consumer()

    def get_results_backend(self) -> LedgerResults:
        return self._results

    def join(self, queue_name: str, *, timeout: int | None = None) -> None:
        """Wait until the lane has no waiting, delayed or running job.

        If a worker in this process serves it, jobs that no live worker knows are not waited for.
        Nor is a workflow that sleeps, or waits for a signal, for more than a minute yet.
        """
        give_up = math.inf if timeout is None else time.monotonic() + timeout / 1000
        while True:
            with self.ledger.database.short_pool.read() as connection:
                actors = None
                if self._workers.serves(queue_name):
                    others = (name for each in live_workers(connection) for name in each.actors)
                    actors = {*self.ledger.catalog.actors, *others}
                if not is_busy(connection, queue_name, actors):
                    return
            if time.monotonic() >= give_up:
                raise dramatiq.QueueJoinTimeout(queue_name)  # type: ignore[no-untyped-call]
            time.sleep(_JOIN_POLL)

    def flush(self, queue_name: str) -> None:
        with self.ledger.database.transaction() as connection:
            removal.flush(connection, queue_name)

    def flush_all(self) -> None:
        for name in list(self.queues):
            self.flush(name)

    def close(self) -> None:
        self.book.close()

    def _has(self, kind: Any) -> bool:
        return any(isinstance(middleware, kind) for middleware in self.middleware)

    def _rules(self, actor: dramatiq.Actor[..., Any]) -> tuple[dict[str, Any], DramatiqRules]:
        plain = not isinstance(actor, JobActor)
        overrides = rule_overrides(actor.options)
        if WORKFLOW in actor.options:
            overrides["workflow"] = actor.options[WORKFLOW]
        return overrides, self.options.declare(actor, plain=plain)


def _has_no_arguments(record: logging.LogRecord) -> bool:
    """Drop the line in which Dramatiq's `Actor.__call__` logs its arguments."""
    return record.msg != "Received args=%r kwargs=%r."
