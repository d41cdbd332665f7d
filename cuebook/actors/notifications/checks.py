"""Checks on callers' values, made before anything is written. Errors never quote the text."""

import json
from collections.abc import Mapping
from typing import Any

from cuebook import InvalidInput

MAX_NAME = 200
MAX_VARIABLES = 64_000  # characters of JSON for one recipient


def text(what: str, value: object, limit: int) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{what} must be a string, not {type(value).__name__}")
    if len(value) > limit:
        raise InvalidInput(f"{what} has {len(value):,} characters, and the limit is {limit:,}")
    if "\0" in value or value.encode(errors="ignore").decode() != value:
        raise InvalidInput(f"{what} holds NUL or bytes that are not UTF-8 text")
    return value


def name(what: str, value: object) -> str:
    if not (checked := text(what, value, MAX_NAME)).strip():
        raise InvalidInput(f"{what} is empty")
    return checked


def variables(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as a worker will read them back."""
    try:
        encoded = json.dumps(dict(values), allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the variables are not JSON: {error}") from None
    decoded: dict[str, Any] = json.loads(text("the variables' JSON", encoded, MAX_VARIABLES))
    return decoded
