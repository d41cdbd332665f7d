"""The Dramatiq broker. Every way of sending ends in `enqueue_many`."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

import dramatiq

from cuebook.broker.actor import JobActor
from cuebook.broker.consumer import LaneConsumer
from cuebook.broker.hooks import HookedBroker
from cuebook.broker.options import check_option_names, new_job
from cuebook.broker.threads import HandOff
from cuebook.job.message import decode_message
from cuebook.model.catalog import rule_overrides
from cuebook.model.checks import label
from cuebook.model.errors import ConfigurationError, InvalidInput, WrongState
from cuebook.model.jobs import DEFAULT_PRIORITY, MAX_NAME_LENGTH, MAX_PRIORITY
from cuebook.model.schedules import SCHEDULE_OPTIONS, schedule_of
from cuebook.persistence import sending
from cuebook.persistence.ledger import Ledger

Message = dramatiq.Message[Any]


class Closable(Protocol):
    def close(self) -> None: ...


class LedgerBroker(HookedBroker):
    def __init__(self, ledger: Ledger, book: Closable) -> None:
        super().__init__()
        self.ledger = ledger
        self.book = book
        self.actor_options |= SCHEDULE_OPTIONS

    def declare_queue(self, queue_name: str) -> None:
        if queue_name not in self.queues:
            self.emit_before("declare_queue", queue_name)
            self.ledger.catalog.mention_lane(queue_name)
            self.queues[queue_name] = None
            self.emit_after("declare_queue", queue_name)

    def declare_actor(self, actor: dramatiq.Actor[..., Any]) -> None:
        label("an actor's name", actor.actor_name, limit=MAX_NAME_LENGTH, error=ConfigurationError)
        overrides = rule_overrides(actor.options)
        if any(actor.options.get(option) is not None for option in SCHEDULE_OPTIONS):
            name = actor.actor_name
            self.ledger.catalog.schedules[name] = schedule_of(
                name, name, actor.fn, (), actor.options
            )
        # Known to Dramatiq first: once it is in the catalog, a running worker may claim its jobs.
        super().declare_actor(actor)
        self.ledger.catalog.declare_actor(actor.actor_name, overrides)

    def enqueue(self, message: Message, *, delay: int | None = None) -> Message:
        return self.enqueue_many([message], session=message.options.get("session"), delay=delay)[0]

    def enqueue_many(
        self, messages: Iterable[Message], *, session: object = None, delay: int | None = None
    ) -> list[Message]:
        prepared = [self._prepare(message, session, delay) for message in messages]
        catalog = self.ledger.catalog
        new = [new_job(message, delay, self._priority(message), catalog) for message in prepared]
        earlier = sending.send(self.ledger, new, session) if new else {}
        sent = []
        for message in prepared:
            if job := earlier.get(message.message_id):
                message = decode_message(job.id, job.lane, message.actor_name, job.payload)
            self.emit_after("enqueue", message, delay)
            sent.append(message)
        return sent

    def _prepare(self, message: Message, session: object, delay: int | None) -> Message:
        if not isinstance(message, dramatiq.Message | dramatiq.MessageProxy):
            raise InvalidInput(f"expected actor.message(...), not {type(message).__name__}")
        options = dict(message.options)
        if isinstance(message, dramatiq.MessageProxy):
            message = message.copy()
        else:
            check_option_names(options, self.actor_options)
        if (own := options.pop("session", None)) is not None and own is not session:
            raise InvalidInput("pass session= to send_many itself, not to its messages")
        message = replace(message, options=options)  # hooks write to them, so they are a copy
        self.emit_before("enqueue", message, delay)
        return message

    def _priority(self, message: Message) -> int:
        actor = self.actors.get(message.actor_name)
        if actor is None:
            return DEFAULT_PRIORITY
        if isinstance(actor, JobActor):
            return actor.priority
        # Dramatiq's scale has no bounds, and its default is 0.
        return min(max(actor.priority + DEFAULT_PRIORITY, 0), MAX_PRIORITY)

    def consume(self, queue_name: str, prefetch: int = 1, timeout: int = 30000) -> LaneConsumer:
        # Dramatiq does not say which worker asks, but its consumer thread holds that one's queue.
        hand_off = getattr(threading.current_thread(), "work_queue", None)
        if not isinstance(hand_off, HandOff):
            raise WrongState("only a Dramatiq Worker can consume from Cuebook")
        return LaneConsumer(hand_off.open_feed(queue_name), timeout / 1000)

    def close(self) -> None:
        self.book.close()
