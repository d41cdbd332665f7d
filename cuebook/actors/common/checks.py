"""Checks callers' values before anything is written. Errors never quote the text."""

import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from inspect import iscoroutinefunction
from typing import Any

import orjson

from cuebook import ConfigurationError, InvalidInput

MAX_NAME = 200
MAX_PAGE = 10_000
MAX_VARIABLES = 64_000  # characters of JSON for one recipient


class NotFound(InvalidInput, LookupError):
    """Nothing has the ID or name that was given."""

    code = "NOT_FOUND"


def text(what: str, value: object, limit: int) -> str:
    """Return a string that is within the limit and that any database can store."""
    if not isinstance(value, str):
        raise InvalidInput(f"{what} must be a string, not {type(value).__name__}")
    if len(value) > limit:
        raise InvalidInput(f"{what} has {len(value):,} characters, and the limit is {limit:,}")
    if "\0" in value or not (value.isascii() or value.encode(errors="ignore").decode() == value):
        raise InvalidInput(f"{what} holds NUL or bytes that are not UTF-8 text")
    return value


def name(what: str, value: object) -> str:
    """Return a short string that is not blank."""
    if not (checked := text(what, value, MAX_NAME)).strip():
        raise InvalidInput(f"{what} is empty")
    return checked


def identifier(what: str, value: object) -> str:
    """Return a name that fits in a URL and in a job's key."""
    if not re.fullmatch(r"\w[\w.:-]{0,99}", checked := name(what, value)):
        raise InvalidInput(f"{what} must be up to 100 letters, digits and . : - _")
    return checked


def choice(what: str, value: object, choices: Collection[str], *, any_case: bool = False) -> str:
    """Return the choice that a value is, and refuse a value that is none of them."""
    for each in choices:
        if value == each or (any_case and isinstance(value, str) and value.lower() == each.lower()):
            return each
    raise InvalidInput(f"the {what} must be one of: {', '.join(choices)}")


def count(what: str, value: object) -> int:
    """Return a whole number from 1 up to the size of the largest page."""
    if type(value) is not int or not 1 <= value <= MAX_PAGE:
        raise InvalidInput(f"{what} must be a whole number from 1 to {MAX_PAGE:,}")
    return value


def offset(value: object) -> int:
    """Return a whole number of rows to pass over."""
    if type(value) is not int or not 0 <= value < 2**31:
        raise InvalidInput("offset must be a whole number, from 0")
    return value


def hooks(**given: object) -> None:
    """Refuse a host's hook that is not a plain function. None stands for the default."""
    for name, hook in given.items():
        if hook is not None and not callable(hook):
            raise ConfigurationError(f"{name} must be a function, not {type(hook).__name__}")
        if iscoroutinefunction(hook):
            raise ConfigurationError(f"{name} must not be async: nothing would await it")


def seconds(what: str, value: object) -> float:
    """Return a number or a timedelta as seconds, up to a year."""
    span = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(span, bool) or not isinstance(span, int | float) or not 0 <= span <= 365 * 86400:
        raise InvalidInput(f"{what} must be seconds or a timedelta, from 0 up to a year")
    return span


def moment(what: str, value: object) -> datetime:
    """Return a datetime that has a time zone and a plausible year."""
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise InvalidInput(f"{what} must be a datetime with a time zone")
    if not 1970 < value.year < 9999:
        raise InvalidInput(f"{what} is in the year {value.year}")
    return value


def variables(values: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the values as a worker will read them back, and as JSON."""
    if _are_plain(values):
        return values, orjson.dumps(values).decode()
    try:
        encoded = json.dumps(values, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the variables are not JSON: {error}") from None
    return json.loads(text("the variables' JSON", encoded, MAX_VARIABLES)), encoded


def _are_plain(values: Mapping[str, Any]) -> bool:
    """Return whether JSON would surely take these and give them back unchanged."""
    size = 0
    for name, value in values.items():
        if type(value) is int and value.bit_length() < 64:
            value = "0" * 20
        if not (type(name) is type(value) is str and (both := name + value).isprintable()):
            return False
        size += 2 * len(both) + 10
    return size < MAX_VARIABLES
