"""Messages inside a message's options: the rest of a pipeline, and a group's callbacks."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from dramatiq import Message

from cuebook.model.errors import InvalidInput

_MOMENTS = ("run_at", "expires_at")
_NESTING = ("pipe_target", "group_completion_callbacks")
_OF_COMPOSITION = (*_NESTING, "group_completion_uuid")

# Is given a message without those inside it, and the actor whose result it will take, if any.
Check = Callable[[Message[Any], str | None], object]


def nest(message: Message[Any], check: Check) -> Message[Any]:
    """Checks the messages inside, now and not when their turn comes, and makes them storable."""
    if message.options.keys().isdisjoint(_OF_COMPOSITION):
        return message
    options = dict(message.options)
    if options.get("key") is not None and group_member(message.asdict()):
        raise InvalidInput("a job of a group with a callback cannot have a key: it might not run")
    if step := options.get("pipe_target"):
        options["pipe_target"] = _inner(step, check, message.actor_name)
    if callbacks := options.get("group_completion_callbacks"):
        options["group_completion_callbacks"] = [_inner(each, check, None) for each in callbacks]
    return replace(message, options=options)


def group_member(step: dict[str, Any]) -> tuple[str, str] | None:
    """Its group, if that has a callback, and the ID of the step whose completion counts there."""
    while following := step["options"].get("pipe_target"):
        step = following
    group = step["options"].get("group_completion_uuid")
    return (group, step["message_id"]) if group else None


def unnest(fields: dict[str, Any]) -> Message[Any]:
    options = dict(fields["options"])
    for name in _MOMENTS:
        if isinstance(options.get(name), str):
            options[name] = datetime.fromisoformat(options[name])
    return Message(**{**fields, "options": options})


def _inner(fields: dict[str, Any], check: Check, after: str | None) -> dict[str, Any]:
    message = unnest(fields)
    if "session" in message.options:
        raise InvalidInput("pass session= to book.send, not to the messages of a pipeline or group")
    alone = {name: value for name, value in message.options.items() if name not in _NESTING}
    check(replace(message, options=alone), after)
    options = dict(nest(message, check).options)
    for name in _MOMENTS:
        if options.get(name) is not None:
            options[name] = options[name].isoformat()
    if isinstance(delay := options.get("delay"), timedelta):
        options["delay"] = delay.total_seconds() * 1000
    return {**fields, "options": options}
