"""Turns messages into the jobs to store: checks, hooks and defaults. Nothing is written here."""

from typing import Any
from uuid import uuid4

import dramatiq

from cuebook.broker.actor import JobActor
from cuebook.broker.options import check_option_names, new_job
from cuebook.compat import options as stock
from cuebook.compat.nesting import nest
from cuebook.job.job import running
from cuebook.middleware.signatures import mismatch
from cuebook.model.catalog import Catalog
from cuebook.model.errors import InvalidInput
from cuebook.model.jobs import DEFAULT_PRIORITY, MAX_PRIORITY, NewJob

Message = dramatiq.Message[Any]


class Intake:
    def __init__(self, broker: dramatiq.Broker, catalog: Catalog) -> None:
        self._broker, self._catalog = broker, catalog

    def prepare(self, message: Message, session: object, delay: int | None) -> Message:
        if not isinstance(message, dramatiq.Message | dramatiq.MessageProxy):
            raise InvalidInput(f"expected actor.message(...), not {type(message).__name__}")
        options = dict(message.options)
        if (own := options.pop("session", None)) is not None and own is not session:
            raise InvalidInput("pass session= to send_many itself, not to its messages")
        is_proxy = isinstance(message, dramatiq.MessageProxy)
        # Hooks write to the options, so they are a copy.
        call = message.queue_name, message.actor_name, message.args, message.kwargs
        message = dramatiq.Message(*call, options, message.message_id, message.message_timestamp)
        if (job := running.get()) is not None and job.id == message.message_id:
            # How Dramatiq's middleware defers a message. The new job does any retrying.
            message, job._attempt.handed_on = message.copy(message_id=str(uuid4())), True
        if options and not is_proxy:
            self._check_options(message)
            try:
                message = nest(message, self._check_inner)
            except RecursionError:
                raise InvalidInput("the pipeline has too many steps") from None
        self._broker.emit_before("enqueue", message, delay)
        self._check_arguments(message)
        return message

    def job(self, message: Message, delay: float | None = None, *, exact: bool = True) -> NewJob:
        actor = self._broker.actors.get(message.actor_name)
        if actor is None:
            priority = DEFAULT_PRIORITY
        elif isinstance(actor, JobActor):
            priority = actor.priority
        else:  # Dramatiq's scale has no bounds, and its default is 0.
            priority = round(min(max(actor.priority + DEFAULT_PRIORITY, 0), MAX_PRIORITY))
        exact &= isinstance(actor, JobActor)
        if not exact and isinstance(late := delay or message.options.get("delay"), int | float):
            delay = max(late, 0)  # Dramatiq runs it at once
        return new_job(message, delay, priority, self._catalog, exact=exact)

    def _check_options(self, message: Message) -> None:
        ours = isinstance(self._broker.actors.get(message.actor_name), JobActor)
        check_option_names(message.options, self._broker.actor_options if ours else None)
        if given := stock.among(message.options):
            stock.check(given, InvalidInput)

    def _check_arguments(self, message: Message, more: int = 0) -> None:
        actor = self._broker.actors.get(message.actor_name)
        if actor is None or not isinstance(message.kwargs, dict):
            return
        if why := mismatch(actor, len(message.args) + more, tuple(message.kwargs)):
            raise InvalidInput(f"{actor.actor_name} cannot take these arguments: {why}")

    def _check_inner(self, message: Message, after: str | None) -> None:
        self._check_options(message)
        self.job(message)
        if after is None or message.options.get("pipe_ignore"):
            self._check_arguments(message)
        elif before := self._broker.actors.get(after):
            self._check_arguments(message, more=not before.options.get("pipe_ignore"))
