"""Reads a request's body within limits, and refuses JSON that no route should have to face."""

import asyncio
import json
import math
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive

from cuebook.web.errors import Refusal

MAX_API_BYTES = 16 * 2**20
MAX_WEBHOOK_BYTES = 256 * 2**10
MAX_DEPTH = 64
READ_DEADLINE = 60

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


async def read(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, "BODY_TOO_LARGE", f"the body is over the limit of {limit} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "BODY_ENCODED", "send the body without a Content-Encoding")
    body = bytearray()
    try:
        async with asyncio.timeout(READ_DEADLINE):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "BODY_INCOMPLETE", "the body did not arrive in time") from None
    return bytes(body)


def replaying(body: bytes) -> Receive:
    async def receive() -> Message:
        if pending:
            return pending.pop()
        return await asyncio.Future[Message]()  # all is read, and a route is never interrupted

    pending: list[Message] = [{"type": "http.request", "body": body}]
    return receive


def check_api_json(body: bytes) -> None:
    _walk(_parse(body, object_pairs_hook=_object, parse_int=_integer), check_text=True)


def check_webhook_json(body: bytes) -> None:
    """Only the shape: odd text in a field that nobody reads must not lose a provider's event."""
    _walk(_parse(body), check_text=False)


def _parse(body: bytes, **hooks: Any) -> object:
    try:
        return json.loads(body, parse_float=_finite, parse_constant=_finite, **hooks)
    except json.JSONDecodeError as error:
        _refuse(f"is not JSON: {error.msg} at line {error.lineno}, column {error.colno}")
    except UnicodeDecodeError:
        _refuse("is not UTF-8")
    except ValueError:
        _refuse("has a number that is too long")
    except RecursionError:
        _refuse(f"is nested more than {MAX_DEPTH} deep")


def _walk(value: object, *, check_text: bool, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            _refuse(f"is nested more than {MAX_DEPTH} deep")
        children: Iterable[object] = (*value, *value.values()) if isinstance(value, dict) else value
        for child in children:
            _walk(child, check_text=check_text, depth=depth + 1)
    elif check_text and isinstance(value, str) and _UNSTORABLE.search(value):
        _refuse("has text with a NUL or half of a surrogate pair")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        _refuse("has an object that gives one name twice")
    return fields


def _integer(text: str) -> int:
    if len(text) > 20 or abs(int(text)) >= 2**63:
        _refuse("has a whole number that does not fit in 64 bits")
    return int(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        _refuse("has a number that is not finite")
    return number


def _refuse(why: str) -> NoReturn:
    raise Refusal(400, "BODY_MALFORMED", f"the body {why}") from None
