"""Checks messages and their options, and builds the jobs to store. It writes nothing."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from datetime import timedelta
from functools import cache
from typing import Any

import dramatiq

from cuebook.broker.actor import JobActor
from cuebook.broker.hooks import HookedBroker
from cuebook.compat import options as dramatiq_options
from cuebook.compat.follow_ups import nest
from cuebook.compat.signatures import mismatch
from cuebook.job.job import attempt_of
from cuebook.model.catalog import RULE_OPTIONS, Catalog
from cuebook.model.checks import MAX_SECONDS, known_names, label, whole_number
from cuebook.model.errors import InvalidInput
from cuebook.model.filters import due_at
from cuebook.model.ids import new_job_id
from cuebook.model.jobs import (
    DEFAULT_PRIORITY,
    MAX_KEY_LENGTH,
    MAX_NAME_LENGTH,
    MAX_PRIORITY,
    IfExists,
    NewJob,
    Role,
)
from cuebook.model.schedules import SCHEDULE_OPTIONS
from cuebook.observability.logs import running
from cuebook.persistence.jobs.inserting import CHUNK_ROWS
from cuebook.persistence.payloads import Codec, is_new_kind

SEND_OPTIONS = frozenset(
    {
        "key",
        "if_exists",
        "priority",
        "run_at",
        "delay",
        "revive",
        "session",
        "partition",
        "expires_at",
    }
)
_NOT_KEPT = SEND_OPTIONS | {"eta"}
_DECLARED_OPTIONS = RULE_OPTIONS | SCHEDULE_OPTIONS
_ADDED = (
    "retries",
    "traceback",
    "requeue_timestamp",
)  # on a message that a callback was given, and sends again


def check_option_names(options: dict[str, Any], of_middleware: Set[str] | None) -> None:
    """Without `of_middleware` any other name may be the program's own, as Dramatiq allows."""
    if not options.keys() <= SEND_OPTIONS:
        if misplaced := sorted(options.keys() & _DECLARED_OPTIONS):
            raise InvalidInput(f"{misplaced[0]} is set on the actor or its lane, not on a message")
        if of_middleware is None:
            return
        allowed = SEND_OPTIONS | (of_middleware - _DECLARED_OPTIONS)
        named = [name for name in options if name not in _ADDED and not name.startswith("_")]
        known_names("option", named, allowed, InvalidInput)


def new_job(
    message: dramatiq.Message[Any],
    delay: object,
    priority: int,
    catalog: Catalog,
    codec: Codec,
    *,
    exact: bool,
) -> NewJob:
    """Return the job to store for a message, or raise `InvalidInput`."""
    lane, actor, options = message.queue_name, message.actor_name, message.options
    if (declared := catalog.lanes.get(lane)) is None or not catalog.knows(actor):
        label("the lane", lane, limit=MAX_NAME_LENGTH, error=InvalidInput)
        label("the actor's name", actor, limit=MAX_NAME_LENGTH, error=InvalidInput)
    # Dramatiq's worker would park a message with an `eta` in memory.
    kept = options and {name: value for name, value in options.items() if name not in _NOT_KEPT}
    id = label("the message's ID", message.message_id, limit=MAX_NAME_LENGTH, error=InvalidInput)
    job = NewJob(id, lane, actor, None, priority, codec.encode_message(message, kept, exact=exact))
    job.watched = catalog.is_watched(lane, actor)
    if actor in catalog.workflows:
        job.role = Role.WORKFLOW
    elif is_new_kind(job.payload):
        job.role = Role.ENCODED
    if declared is not None and declared.flow:
        job.partition = ""  # so that one without any can be found behind a partition's backlog
    if options or delay is not None:
        _apply_options(job, options, delay)
    return job


def _apply_options(job: NewJob, options: dict[str, Any], delay: object) -> None:
    if (key := options.get("key")) is not None:
        job.key = label("key", key, limit=MAX_KEY_LENGTH, error=InvalidInput)
    if (given := options.get("priority")) is not None:
        job.priority = whole_number(
            "priority", given, minimum=0, maximum=MAX_PRIORITY, error=InvalidInput
        )
    job.revive = options.get("revive", False)
    if not isinstance(job.revive, bool) or (job.revive and key is None):
        raise InvalidInput("revive must be True or False, and True needs a key")
    job.if_exists = _if_exists(options) if "if_exists" in options else None
    job.delay_ms = _delay_ms(options.get("delay") if delay is None else delay)
    job.run_at, job.expires_at = _moment("run_at", options), _moment("expires_at", options)
    if job.run_at is not None and job.delay_ms:
        raise InvalidInput("give run_at or delay, not both")
    if (partition := options.get("partition")) is not None:
        job.partition = label("partition", partition, limit=MAX_NAME_LENGTH, error=InvalidInput)


def _if_exists(options: dict[str, Any]) -> IfExists | None:
    if (given := options["if_exists"]) in (None, "keep"):
        return None
    known_names("if_exists", [str(given)], ("keep", *IfExists), InvalidInput)
    if options.get("key") is None or options.get("revive"):
        raise InvalidInput(f"if_exists={given!r} needs a key, and cannot go with revive")
    return IfExists(given)


def _moment(name: str, options: dict[str, Any]) -> int | None:
    return None if (given := options.get(name)) is None else due_at(name, given)


def _delay_ms(delay: object) -> int:
    if delay is None:
        return 0
    amount = delay.total_seconds() * 1000 if isinstance(delay, timedelta) else delay
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise InvalidInput(f"delay must be milliseconds or a timedelta, not {type(delay).__name__}")
    if not 0 <= amount <= MAX_SECONDS * 1000:
        raise InvalidInput(f"delay must be between 0 milliseconds and 100 years, not {delay!r}")
    return math.ceil(amount) + bool(amount)  # the ledger's clock rounds down


Message = dramatiq.Message[Any]


class _LazyJobs(Sequence[NewJob]):
    """Builds each job when it is first read."""

    def __init__(self, count: int, build: Callable[[int], NewJob]) -> None:
        self._count, self._at = count, cache(build)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        return self._at(place)

    def __iter__(self) -> Iterator[NewJob]:
        return (self._at(place) for place in range(self._count))


class JobBuilder:
    def __init__(self, broker: HookedBroker, catalog: Catalog, codec: Codec) -> None:
        self._broker, self._catalog, self._codec = broker, catalog, codec

    def prepare(
        self, message: Message, session: object, delay: int | None, more: int = 0
    ) -> Message:
        """Check a message, which will get `more` arguments, and return it as the hooks leave it."""
        if type(message) is dramatiq.Message and not message.options:
            is_again = (job := running.get()) is not None and job.id == message.message_id
            if not (is_again or self._broker.last_chain.hears_sends):
                self._check_arguments(message, more)
                return message
        if not isinstance(message, dramatiq.Message | dramatiq.MessageProxy):
            raise InvalidInput(f"expected actor.message(...), not {type(message).__name__}")
        options = dict(message.options)
        if (own := options.pop("session", None)) is not None and own is not session:
            raise InvalidInput("pass session= to send_many itself, not to its messages")
        is_proxy = isinstance(message, dramatiq.MessageProxy)
        # Hooks write to the options, and a caller may use its dict again, so they are a copy.
        call = message.queue_name, message.actor_name, message.args, message.kwargs
        message = dramatiq.Message(*call, options, message.message_id, message.message_timestamp)
        if (job := running.get()) is not None and job.id == message.message_id:
            # How Dramatiq's middleware defers a message. The new job does any retrying.
            message = message.copy(message_id=new_job_id())
            attempt_of(job).hand_on()
        if not (is_proxy or options.keys() <= SEND_OPTIONS):  # which `new_job` checks
            self._check_options(message)
            try:
                message = nest(message, self._check_inner)
            except RecursionError:
                raise InvalidInput("the pipeline has too many steps") from None
        self._broker.emit_before("enqueue", message, delay)
        self._check_arguments(message, more)
        return message

    def relative(self, message: Message, id: str, role: Role, parent: str) -> NewJob:
        """Return a child or an undo job of a running one."""
        if not isinstance(message, dramatiq.Message):
            raise InvalidInput(f"expected actor.message(...), not {type(message).__name__}")
        for option in "key", "session":
            if message.options.get(option) is not None:
                raise InvalidInput(f"it cannot have a {option}, since its step sends it once")
        job = self.job(self.prepare(message.copy(message_id=id), None, None, role is Role.UNDO))
        job.role, job.parent = role, parent
        return job

    def jobs(self, messages: Sequence[Message], delay: float | None) -> Sequence[NewJob]:
        """Return the messages' jobs. Many are built as they are read, and so during the insert."""
        if len(messages) <= CHUNK_ROWS:
            return [self.job(message, delay) for message in messages]
        return _LazyJobs(len(messages), lambda place: self.job(messages[place], delay))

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
        return new_job(message, delay, priority, self._catalog, self._codec, exact=exact)

    def _check_options(self, message: Message) -> None:
        ours = isinstance(self._broker.actors.get(message.actor_name), JobActor)
        check_option_names(message.options, self._broker.actor_options if ours else None)
        if given := dramatiq_options.among(message.options):
            dramatiq_options.check(given, InvalidInput)

    def _check_arguments(self, message: Message, more: int = 0) -> None:
        actor = self._broker.actors.get(message.actor_name)
        if actor is None or not isinstance(message.kwargs, dict):
            return
        if why := mismatch(actor, len(message.args) + more, tuple(message.kwargs)):
            raise InvalidInput(f"{actor.actor_name} cannot take these arguments: {why}")

    def _check_inner(self, message: Message, after: str | None) -> Message:
        self._check_options(message)
        self.job(message)
        if after is None or message.options.get("pipe_ignore"):
            self._check_arguments(message)
        elif before := self._broker.actors.get(after):
            self._check_arguments(message, more=not before.options.get("pipe_ignore"))
        exact = isinstance(self._broker.actors.get(message.actor_name), JobActor)
        return self._codec.mark(message, exact=exact)
