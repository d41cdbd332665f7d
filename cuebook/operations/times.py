"""Times as people type them: ISO 8601, or a span from now such as 90m."""

import re
from datetime import UTC, datetime, timedelta

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def time_ago(text: str) -> datetime:
    moment = _parse(text, "an age", -1)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def time_ahead(text: str) -> datetime:
    """No zone is assumed here, since a wrong guess would wake people at night."""
    moment = _parse(text.strip().removeprefix("+"), "a wait", 1)
    if moment.tzinfo is None:
        local = f"{moment:%Y-%m-%dT%H:%M}"
        raise ValueError(f"{text!r} has no time zone: write {local}Z for UTC, or {local}+03:00")
    return moment


def _parse(text: str, span_is: str, sign: int) -> datetime:
    if span := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhd])", text.strip()):
        return datetime.now(UTC) + sign * timedelta(**{_UNITS[span[2]]: float(span[1])})
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is neither {span_is}, like 90m, nor an ISO 8601 time") from None
