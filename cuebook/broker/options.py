"""Checks a message and its options, and makes the job to store. Nothing is written here."""

import math
from collections.abc import Set
from datetime import timedelta
from typing import Any

import dramatiq

from cuebook.model.catalog import RULE_OPTIONS, Catalog
from cuebook.model.checks import MAX_SECONDS, known_names, label, whole_number
from cuebook.model.errors import InvalidInput
from cuebook.model.filters import check_moment
from cuebook.model.jobs import MAX_KEY_LENGTH, MAX_NAME_LENGTH, MAX_PRIORITY, NewJob
from cuebook.model.records import to_epoch_ms
from cuebook.model.schedules import SCHEDULE_OPTIONS
from cuebook.persistence.payloads import encode_message

SEND_OPTIONS = frozenset(
    {"key", "priority", "run_at", "delay", "revive", "session", "partition", "expires_at"}
)
_DECLARED_OPTIONS = RULE_OPTIONS | SCHEDULE_OPTIONS
_ADDED = ("retries", "traceback")  # on a message that a callback was given, and sends again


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
    message: dramatiq.Message[Any], delay: object, priority: int, catalog: Catalog, *, exact: bool
) -> NewJob:
    options = message.options
    lane, actor = message.queue_name, message.actor_name
    if lane not in catalog.lanes or not catalog.knows(actor):
        label("the lane", lane, limit=MAX_NAME_LENGTH, error=InvalidInput)
        label("the actor's name", actor, limit=MAX_NAME_LENGTH, error=InvalidInput)
    if (key := options.get("key")) is not None:
        key = label("key", key, limit=MAX_KEY_LENGTH, error=InvalidInput)
    if (given := options.get("priority")) is not None:
        priority = whole_number(
            "priority", given, minimum=0, maximum=MAX_PRIORITY, error=InvalidInput
        )
    revive = options.get("revive", False)
    if not isinstance(revive, bool) or (revive and key is None):
        raise InvalidInput("revive must be True or False, and True needs a key")
    delay_ms = _delay_ms(options.get("delay") if delay is None else delay)
    run_at = _moment("run_at", options)
    if run_at is not None and delay_ms:
        raise InvalidInput("give run_at or delay, not both")
    if (partition := options.get("partition")) is not None:
        partition = label("partition", partition, limit=MAX_NAME_LENGTH, error=InvalidInput)
    elif lane in catalog.lanes and catalog.lanes[lane].flow:
        partition = ""  # so that it too can be found behind a partition's backlog
    # Dramatiq's worker would park a message with an `eta` in memory.
    kept = {name: value for name, value in options.items() if name not in SEND_OPTIONS}
    kept.pop("eta", None)
    return NewJob(
        id=label("the message's ID", message.message_id, limit=MAX_NAME_LENGTH, error=InvalidInput),
        lane=lane,
        actor=actor,
        key=key,
        priority=priority,
        payload=encode_message(message, kept, exact=exact),
        run_at=run_at,
        delay_ms=delay_ms,
        revive=revive,
        watched=catalog.rules(lane, actor).on_change is not None,
        partition=partition,
        expires_at=_moment("expires_at", options),
    )


def _moment(name: str, options: dict[str, Any]) -> int | None:
    if (given := options.get(name)) is None:
        return None
    if (moment := check_moment(name, given)).year > 9000:
        raise InvalidInput(f"{name} is too far off: the year {moment.year}")
    return max(to_epoch_ms(moment), 0)


def _delay_ms(delay: object) -> int:
    if delay is None:
        return 0
    amount = delay.total_seconds() * 1000 if isinstance(delay, timedelta) else delay
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise InvalidInput(f"delay must be milliseconds or a timedelta, not {type(delay).__name__}")
    if not 0 <= amount <= MAX_SECONDS * 1000:
        raise InvalidInput(f"delay must be between 0 milliseconds and 100 years, not {delay!r}")
    return math.ceil(amount) + bool(amount)  # the ledger's clock rounds down
