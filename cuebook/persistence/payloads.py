"""Turns messages and results into the text that is stored, and back.

That is plain JSON where it holds the value exactly. Other values become JSON by their annotations,
and are marked as typed. What only Dramatiq's encoder takes, and everything under a custom encoder,
is what that makes of it, in base 64. With payload keys, any of these is then encrypted.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dramatiq

from cuebook.keyring import KeyRing
from cuebook.model import typed
from cuebook.model.errors import InvalidInput, Permanent, TypeMismatch
from cuebook.model.json import MAX_BYTES, NotJson, TooLarge, to_json
from cuebook.model.marks import ERASED, SEALED, TYPED, TYPED_OPTION
from cuebook.model.typed import Function, Place
from cuebook.persistence.encryption import Cipher

Message = dramatiq.Message[Any]

_ENCODED = "="  # no JSON starts with it
_SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN = '{"args"'
_NO_CALL = ',"args":[],"kwargs":{},"options":{},"sent":0'  # what earlier releases see
ERASED_PAYLOAD = f"{ERASED}true{_NO_CALL}}}"

_read_json = json.JSONDecoder().raw_decode


@dataclass(slots=True, repr=False)
class Contents:
    """Holds the parts of a message that its payload has. It is much cheaper to make."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    options: dict[str, Any]
    sent: int

    def message(self, job_id: str, lane: str, actor: str) -> Message:
        """Return the whole message."""
        parts = self.args, self.kwargs, self.options
        return dramatiq.Message(lane, actor, *parts, job_id, self.sent)


class Codec(Cipher):
    """Encodes and decodes with a book's payload keys, and with its actors' `functions`, by name."""

    def __init__(self, keys: KeyRing | None = None) -> None:
        super().__init__(keys)
        self.functions: dict[str, Function] = {}

    # Messages

    def encode_message(self, message: Message, options: dict[str, Any], *, exact: bool) -> str:
        """Return a message's arguments and options as text, or raise `InvalidInput`.

        Unless it is `exact`, Dramatiq's JSON encoder may change arguments, such as number keys.
        """
        if type(message.kwargs) is not dict:
            raise InvalidInput(f"kwargs must be a dict, not {type(message.kwargs).__name__}")
        try:
            payload = _encode_message(message, options, exact)
        except NotJson:
            if (marked := self.mark(message, exact=exact)) is message:
                raise
            options = {**options, TYPED_OPTION: marked.options[TYPED_OPTION]}
            payload = _encode_message(marked, options, exact)
        return payload if self.keys is None else self.seal(payload, _NO_CALL)

    def mark(self, message: Message, *, exact: bool) -> Message:
        """Return a message with its typed arguments as JSON, and an option that lists them."""
        if not _is_json() or (not exact and _is_encodable([message.args, message.kwargs])):
            return message
        dumped: dict[Place, Any] = {}
        given: list[tuple[Place, Any]] = [*enumerate(message.args), *message.kwargs.items()]
        for place, value in given:
            try:
                to_json(f"{'args' if isinstance(place, int) else 'kwargs'}[{place!r}]", value)
            except NotJson as refusal:
                parameter = self._parameter(message.actor_name, place)
                if parameter is None or not typed.is_typed(parameter.annotation):
                    raise NotJson(f"{refusal}, or annotate the parameter with its type") from None
                what = f"argument {parameter.name!r}"
                dumped[place] = typed.dump(what, value, parameter.annotation)
        if not dumped:
            return message
        return message.copy(
            args=tuple(dumped.get(place, value) for place, value in enumerate(message.args)),
            kwargs={name: dumped.get(name, value) for name, value in message.kwargs.items()},
            options={TYPED_OPTION: [*message.options.get(TYPED_OPTION, ()), *dumped]},
        )

    def decode_message(self, job_id: str, lane: str, actor: str, payload: str) -> Message:
        """Rebuild a message from its job's row."""
        return self.decode_contents(actor, payload).message(job_id, lane, actor)

    def decode_contents(self, actor: str, payload: str) -> Contents:
        """Return what a stored message holds, with its typed arguments converted."""
        if payload.startswith(_PLAIN):
            stored = _read_json(payload)[0]
        elif payload.startswith(ERASED):
            raise Permanent("the job's arguments have been erased")
        else:
            stored = _decode(self.open(payload))
        if TYPED_OPTION in stored["options"]:
            self._load_arguments(actor, stored)
        return _contents(stored)

    def peek_message(self, job_id: str, lane: str, actor: str, payload: str) -> Message:
        """Rebuild as much of a message as this process can, which may lack keys and actors."""
        with suppress(Exception):
            return self.decode_message(job_id, lane, actor, payload)
        with suppress(Exception):
            return _contents(_decode(self.open(payload))).message(job_id, lane, actor)
        return dramatiq.Message(lane, actor, (), {}, {}, job_id)

    def add_argument(self, payload: str, result: str | None, now: int) -> str:
        """Return a stored message as sent `now`, with a step's result as one more argument."""
        payload, result = self.open(payload), self.open(result or "null")
        stored = _decode(payload)
        if result.startswith(TYPED):
            stored["options"].setdefault(TYPED_OPTION, []).append(len(stored["args"]))
        stored["args"] = [*stored["args"], _decode(result)]
        stored["sent" if "sent" in stored else "message_timestamp"] = now  # for `max_age`
        if payload[0] == _ENCODED:
            payload = _ENCODED + b64encode(dramatiq.get_encoder().encode(stored)).decode()
        else:
            payload = json.dumps(stored, ensure_ascii=False, separators=(",", ":"))
        return self.seal(payload, _NO_CALL)

    def _parameter(self, actor: str, place: Place) -> Any:
        function = self.functions.get(actor)
        return None if function is None else typed.parameter_at(function, place)

    def _load_arguments(self, actor: str, stored: dict[str, Any]) -> None:
        """Convert the typed arguments. One with no parameter is left, and makes its job wait."""
        stored["args"] = list(stored["args"])
        for place in set(stored["options"].pop(TYPED_OPTION)):
            if (parameter := self._parameter(actor, place)) is not None:
                values = stored["args" if isinstance(place, int) else "kwargs"]
                what = f"argument {parameter.name!r}"
                values[place] = typed.load(what, values[place], parameter.annotation)

    # Results of jobs

    def encode_result(self, actor: str, result: Any, *, exact: bool) -> str:
        """Return an actor's result as text, or raise `InvalidInput`.

        Unless it is `exact`, a result that Dramatiq's JSON encoder takes is left to that.
        """
        try:
            text = to_json("its result", result) if _is_json() else _encode("its result is", result)
        except NotJson as refusal:
            annotation: Any = Any
            if exact or not _is_encodable(result):
                annotation = typed.result_type(self.functions.get(actor))
            if typed.is_typed(annotation):
                text = _typed(result, annotation, f',"actor":{json.dumps(actor)}')
            else:
                hint = NotJson(f"{refusal}, or annotate the actor with the type that it returns")
                text = _encode("its result is", result, hint)
        except InvalidInput as refusal:
            text = _encode("its result is", result, refusal)
        return self.seal(text)

    def decode_result(self, stored: str | None) -> Any:
        """Return a job's result. A typed one stays JSON in a process that lacks its actor."""
        text = self.open(stored or "null")
        if not text.startswith(TYPED):
            return _decode(text)
        marked = json.loads(text)
        if (function := self.functions.get(marked["actor"])) is None:
            return marked["typed"]
        what = f"the result of {marked['actor']}"
        return typed.load(what, marked["typed"], typed.result_type(function))

    def peek_result(self, stored: str | None) -> Any:
        """Return as much of a job's result as this process can read, or None."""
        with suppress(Exception):
            return None if stored is None else self.decode_result(stored)
        return self.peek(stored)

    # Results of steps and effects, and signals

    def encode_value(self, result: object, returns: Any, *functions: Function | None) -> str:
        """Return the result of a step or an effect as text, or raise `InvalidInput`.

        Its type, if it needs one, is `returns` or else the annotation of one of the functions.
        """
        try:
            text = to_json("its result", result)
        except NotJson as refusal:
            if not typed.is_typed(annotation := returns or typed.result_type(*functions)):
                raise NotJson(f"{refusal}, or annotate the function, or pass returns=") from None
            text = _typed(result, annotation)
        return text if self.keys is None else self.seal(text)

    def decode_value(
        self, name: str, stored: str | None, returns: Any = None, *functions: Function | None
    ) -> Any:
        """Return what `encode_value` was given, for the step or the effect of this name."""
        text = self.open(stored or "null")
        if not text.startswith(TYPED):
            return json.loads(text)
        annotation = returns or typed.result_type(*functions)
        return typed.load(f"the result of {name!r}", _decode(text), annotation)

    def decode_resolved(
        self, name: str, stored: str | None, returns: Any, *functions: Function | None
    ) -> Any:
        """Return an effect's result that an operator gave as JSON, with its type if it fits."""
        given = self.decode_value(name, stored, returns, *functions)
        with suppress(TypeMismatch):
            value = typed.load(name, given, returns or typed.result_type(*functions))
            return given if _is_plain(value) else value
        return given

    def peek(self, stored: str | None) -> Any:
        """Return a stored value without its type, or None if this process cannot read it."""
        with suppress(Exception):
            return None if stored is None else _decode(self.open(stored))
        return None


def is_new_kind(payload: str) -> bool:
    """Whether a payload is encrypted or has typed arguments, which earlier releases cannot read."""
    if payload[0] == _ENCODED:
        return TYPED_OPTION.encode() in b64decode(payload[1:])
    return TYPED_OPTION in payload or payload.startswith(SEALED)


def are_simple(messages: Iterable[Message]) -> bool:
    """Say whether these have only scalar arguments, which no code of the host's will encode."""
    return _is_json() and all(
        type(each.kwargs) is dict
        and _SCALARS.issuperset(map(type, (*each.args, *each.kwargs.values())))
        for each in messages
    )


def _encode_message(message: Message, options: dict[str, Any], exact: bool) -> str:
    refusal, sent = None, int(message.message_timestamp)
    if _is_json():
        try:
            args = to_json("args", message.args)
            kwargs = to_json("kwargs", message.kwargs) if message.kwargs else "{}"
            exact = False  # options may nest a whole pipeline
            rest = to_json("options", options) if options else "{}"
        except InvalidInput as error:
            if exact:
                raise
            refusal = error
        else:
            payload = f'{{"args":{args},"kwargs":{kwargs},"options":{rest},"sent":{sent}}}'
            if len(payload) > MAX_BYTES // 4:
                _check_size("the arguments are", len(f"{args}{kwargs}{rest}".encode()) - 4)
            return payload
    return _encode("the arguments are", {**message.asdict(), "options": options}, refusal)


def _contents(stored: dict[str, Any]) -> Contents:
    sent = stored["sent"] if "sent" in stored else stored["message_timestamp"]
    return Contents(tuple(stored["args"]), stored["kwargs"], stored["options"], sent)


def _typed(result: object, annotation: Any, beside: str = "") -> str:
    return f"{TYPED}{to_json('its result', typed.dump('its result', result, annotation))}{beside}}}"


def _decode(text: str) -> Any:
    if text[0] == _ENCODED:
        return dramatiq.get_encoder().decode(b64decode(text[1:]))
    value = _read_json(text)[0]
    return value["typed"] if text.startswith(TYPED) else value


def _is_json() -> bool:
    return type(dramatiq.get_encoder()) is dramatiq.JSONEncoder


def _is_plain(value: object) -> bool:
    try:
        return bool(to_json("it", value))
    except InvalidInput:
        return False


def _is_encodable(value: Any) -> bool:
    try:
        return bool(dramatiq.get_encoder().encode(value))
    except Exception:
        return False


def _encode(subject: str, value: Any, refusal: InvalidInput | None = None) -> str:
    if isinstance(refusal, TooLarge):
        raise refusal
    try:
        encoded = dramatiq.get_encoder().encode(value)
    except Exception as error:
        why = f"{subject} refused by Dramatiq's encoder, with {type(error).__name__}"
        raise refusal or InvalidInput(why) from error
    _check_size(subject, len(encoded))
    return _ENCODED + b64encode(encoded).decode()


def _check_size(subject: str, size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"{subject} too large: the limit is 1 MiB in all")
