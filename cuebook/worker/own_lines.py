"""Formats Cuebook's own log lines directly. Through structlog, one costs more than an empty job."""

import logging
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson

Event = dict[str, Any]

_PLAIN_RECORD = {*vars(logging.makeLogRecord({})), "cuebook", "message"}
_NEEDS_QUOTES = re.compile(r"""[ \t\r\n="']""").search


class OwnLines(logging.Formatter):
    """Any other line, and one that a filter has added to, goes to `general`."""

    def __init__(
        self, general: logging.Formatter, prepare: Callable[[Event], Event], *, as_json: bool
    ) -> None:
        super().__init__()
        self.general, self._prepare, self._as_json = general, prepare, as_json

    def format(self, record: logging.LogRecord) -> str:
        known = vars(record)
        if "cuebook" not in known or not known.keys() <= _PLAIN_RECORD:
            return self.general.format(record)
        moment = datetime.fromtimestamp(record.created, UTC).isoformat()[:-6] + "Z"
        level = record.levelname.lower()
        event = self._prepare({**known["cuebook"], "level": level, "timestamp": moment})
        if self._as_json:
            return orjson.dumps(event, default=repr).decode()
        start = f"{event.pop('timestamp')} [{event.pop('level'):<9}] {event.pop('event'):<30} "
        return (start + " ".join([_pair(*field) for field in sorted(event.items())])).rstrip()


def _pair(name: str, value: object) -> str:
    is_bare = isinstance(value, str) and not _NEEDS_QUOTES(value)
    return f"{name}={value}" if is_bare else f"{name}={value!r}"
