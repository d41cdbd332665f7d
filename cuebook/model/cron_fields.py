"""One field of a cron expression, read as npm's `cron-parser` reads it."""

import re
from typing import NamedTuple


class Field(NamedTuple):
    name: str
    first: int
    last: int
    words: tuple[str, ...] = ()


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

SECOND, MINUTE, HOUR = Field("second", 0, 59), Field("minute", 0, 59), Field("hour", 0, 23)
DAY, MONTH = Field("day", 1, 31), Field("month", 1, 12, _MONTHS)
WEEKDAY = Field("weekday", 0, 7, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))

_VALUE = "[0-9]+|[a-z]{3}"
_TERM = re.compile(
    rf"(?:[*?]|(?P<hashed>h(?:\((?P<low>[0-9]+)-(?P<high>[0-9]+)\))?)"
    rf"|(?P<start>{_VALUE})(?:-(?P<end>{_VALUE}))?)(?:/(?P<step>[0-9]+))?"
)


def values(field: Field, terms: list[str], seed: int) -> list[int]:
    """Sorted. Raises `ValueError` with the reason. `seed` chooses the value of `H`."""
    found = [value for term in terms for value in _expand(field, term, seed)]
    if len(set(found)) < len(found):
        raise ValueError(f"a {field.name} is listed twice")
    return sorted(found)


def number(field: Field, text: str) -> int:
    if text in field.words:
        return field.words.index(text) + field.first
    if not re.fullmatch("[0-9]+", text) or not field.first <= int(text) <= field.last:
        raise ValueError(f"a {field.name} is {field.first} to {field.last}, not {text!r}")
    return int(text)


def _expand(field: Field, term: str, seed: int) -> set[int]:
    if not (match := _TERM.fullmatch(term)):
        raise ValueError(f"{term!r} is not a {field.name}, a range or a step")
    start, end, step = field.first, field.last, int(match["step"] or 1)
    if match["start"]:
        start = number(field, match["start"])
        if match["end"] or not match["step"]:
            end = number(field, match["end"] or match["start"])
    elif match["low"]:
        start, end = max(start, int(match["low"])), min(end, int(match["high"]))
    elif match["hashed"] and field is DAY and not match["step"]:
        end = 28  # a day that every month has
    if start > end or not step:
        raise ValueError(f"{term!r} runs backwards or has a step of zero")
    if match["hashed"]:
        span = end - start + 1
        start += seed % (min(step, span) if match["step"] else span)
        end = end if match["step"] else start
    return {value % 7 if field is WEEKDAY else value for value in range(start, end + 1, step)}
