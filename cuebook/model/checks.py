"""Checks the values that people pass in, with errors that name the value at fault."""

import difflib
from collections.abc import Collection, Iterable
from datetime import timedelta

from cuebook.model.errors import ConfigurationError, CuebookError

Duration = float | timedelta

MAX_SECONDS = 100 * 365 * 86400.0
MAX_COUNT = 2**31 - 1
_MOST_CHOICES = 30
_LONGEST_NAME = 200  # to quote and to compare: difflib takes 40 bytes a character


def seconds(
    name: str, value: object, *, minimum: float = 0, error: type[CuebookError] = ConfigurationError
) -> float:
    """Return a number or a timedelta as seconds, and refuse one that is out of bounds."""
    if (type(value) is float or type(value) is int) and minimum <= value <= MAX_SECONDS:
        return float(value)
    amount = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise error(f"{name} must be seconds or a timedelta, not {type(value).__name__}")
    if not minimum <= amount <= MAX_SECONDS:
        raise error(f"{name} must be between {minimum:g} seconds and 100 years, not {value!r}")
    return float(amount)


def whole_number(
    name: str,
    value: object,
    *,
    minimum: int = 1,
    maximum: int = MAX_COUNT,
    error: type[CuebookError] = ConfigurationError,
) -> int:
    """Return an integer that is within the bounds, and refuse anything else."""
    if isinstance(value, bool) or not isinstance(value, int) or not minimum <= value <= maximum:
        bounds = f"of at least {minimum}" if maximum == MAX_COUNT else f"{minimum} to {maximum}"
        raise error(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(value)


def instance_of(name: str, value: object, kind: type) -> None:
    """Refuse a value that is neither None nor of this type."""
    if value is not None and not isinstance(value, kind):
        raise ConfigurationError(f"{name} must be a {kind.__name__}(...), not {value!r}")


def label(name: str, value: object, *, limit: int, error: type[CuebookError]) -> str:
    """Check text that is stored in a column of its own, and so must suit every database."""
    if not isinstance(value, str):
        raise error(f"{name} must be a string, not {type(value).__name__}")
    if not 0 < len(value) <= limit:
        raise error(f"{name} must have 1 to {limit} characters, not {len(value)}")
    if not value.isprintable() and storable(value) != value:
        raise error(f"{name} must not contain NUL or a lone surrogate")
    return str.__str__(value)


def storable(text: str) -> str:
    """Spell out the characters that PostgreSQL refuses."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def known_names(
    kind: str, given: Iterable[str], valid: Collection[str], error: type[CuebookError]
) -> None:
    """Refuse a name that is not among the valid ones, and suggest the nearest."""
    for name in given:
        if name not in valid:
            if isinstance(name, str) and len(name) > _LONGEST_NAME:
                name = f"{name[:_LONGEST_NAME]}…"
            nearest = difflib.get_close_matches(str(name), valid, n=1)
            choices = ", ".join(sorted(valid)[:_MOST_CHOICES]) or "none"
            choices += ", …" if len(valid) > _MOST_CHOICES else ""
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"the choices are: {choices}"
            raise error(f"unknown {kind} {name!r}; {hint}")


def milliseconds(duration: float) -> int:
    """Convert seconds to whole milliseconds."""
    return round(duration * 1000)
