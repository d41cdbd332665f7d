"""Sets up the logs of Cuebook's processes: JSON in production, and readable on a terminal."""

import logging
import os
import re
import time
from collections.abc import Callable
from functools import cache, lru_cache, partial, reduce
from itertools import chain
from operator import itemgetter
from typing import Any

import orjson
import structlog
from structlog.stdlib import ProcessorFormatter
from structlog.typing import EventDict, Processor

from cuebook.model.checks import known_names
from cuebook.model.errors import ConfigurationError
from cuebook.observability.logs import BurstHandler, LineFormatter, Lines, running
from cuebook.observability.redaction import parse_paths, redact
from cuebook.variables import Variables

Paths = list[list[str]]

_PLAIN_RECORD = {*vars(logging.makeLogRecord({})), "cuebook", "message"}
_BARE = frozenset({str, int, float})
_NEVER_BARE = "\t\r\n\"'"
_NEEDS_QUOTES = re.compile(r"""[ \t\r\n="']""").search


class FastFormatter(LineFormatter):
    """Writes Cuebook's own lines as structlog would, and faster.

    Any other line, and one that a filter has added to, goes to `general`.
    """

    def __init__(self, general: logging.Formatter, hidden: Paths, *, as_json: bool) -> None:
        super().__init__()
        self.general, self._hidden, self._as_json = general, hidden, as_json

    def format(self, record: logging.LogRecord) -> str:
        known = vars(record)
        if "cuebook" not in known or not known.keys() <= _PLAIN_RECORD:
            return self.general.format(record)
        fields = dict(_job_fields(None, "", known["cuebook"]))
        event, row = fields.pop("event"), tuple(fields.values())
        lines = Lines(record.levelno, event, tuple(fields), [row], record.created)
        return self.format_lines(lines)[0]

    def format_lines(self, lines: Lines) -> list[str]:
        level, event, names, rows, at = lines
        moment = f"{_second(int(at))}.{int(at % 1 * 1e6):06}Z"
        is_bare = _BARE.issuperset(map(type, chain.from_iterable(rows)))
        if is_bare and names and not (self._as_json or self._hidden):
            start, template, in_order = _layout(level, event, names)
            whole = "".join(texts := [template % in_order(row) for row in rows])
            is_unquoted = whole.count(" ") == whole.count("=") == len(names) * len(rows)
            if is_unquoted and not any(map(whole.__contains__, _NEVER_BARE)):
                return [moment + start + text for text in texts]
        return [
            self._format_line(level, event, dict(zip(names, row, strict=True)), moment)
            for row in rows
        ]

    def _format_line(self, level: int, event: str, fields: dict[str, object], moment: str) -> str:
        line = {"event": event, **fields, "level": _level_name(level), "timestamp": moment}
        for path in self._hidden:
            line = redact(line, path)
        if self._as_json:
            return orjson.dumps(line, default=repr).decode()
        start = f"{line.pop('timestamp')} [{line.pop('level'):<9}] {line.pop('event'):<30}"
        for name, value in sorted(line.items()):
            is_bare = isinstance(value, str) and not _NEEDS_QUOTES(value)
            start += f" {name}={value}" if is_bare else f" {name}={value!r}"
        return start.rstrip()


@lru_cache(256)
def _layout(
    level: int, event: str, names: tuple[str, ...]
) -> tuple[str, str, Callable[[Any], Any]]:
    """Return what follows the time in such a line, its fields' template, and what sorts a row."""
    template = "".join([f" {name}=%s" for name in sorted(names)])
    in_order = itemgetter(*map(names.index, sorted(names)))
    return f" [{_level_name(level):<9}] {event:<30}", template, in_order


@lru_cache(1)
def _second(since_epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since_epoch))


@cache
def _level_name(level: int) -> str:
    return logging.getLevelName(level).lower()


def log_formatter(variables: Variables) -> logging.Formatter:
    """Raises if `LOG_REDACT_PATHS` is invalid."""
    terminal = os.isatty(2)
    render: Processor = structlog.processors.JSONRenderer()
    as_json = not terminal and (variables.text("CUEBOOK_ENV") or "").lower() == "production"
    if not as_json:
        render = structlog.dev.ConsoleRenderer(
            colors=terminal, exception_formatter=structlog.dev.plain_traceback
        )
    hidden = parse_paths(variables.text("LOG_REDACT_PATHS"))
    general = ProcessorFormatter(
        foreign_pre_chain=[structlog.stdlib.ExtraAdder(), _own_fields],
        processors=[
            _job_fields,
            structlog.stdlib.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            ProcessorFormatter.remove_processors_meta,
            partial(_redact, hidden),
            render,
        ],
    )
    return general if terminal else FastFormatter(general, hidden, as_json=as_json)


def route_structlog() -> None:
    """Send an application's structlog lines the same way, unless it has set structlog up."""
    if not structlog.is_configured():
        structlog.configure(
            processors=[
                structlog.contextvars.merge_contextvars,
                structlog.stdlib.PositionalArgumentsFormatter(),
                ProcessorFormatter.wrap_for_formatter,
            ],
            logger_factory=structlog.stdlib.LoggerFactory(),
        )


def restyle_stock_logs(variables: Variables) -> None:
    """Only the handler that the `dramatiq` command installed, never one of the application's."""
    from dramatiq.cli import LOGFORMAT  # which only that command has a use for

    formatter = log_formatter(variables)
    for handler in logging.getLogger().handlers:
        if getattr(handler.formatter, "_fmt", None) == LOGFORMAT:
            handler.setFormatter(formatter)
            route_structlog()
            quieten_libraries("alembic", "httpcore", "httpx")


def quieten_libraries(*names: str) -> None:
    """They are chatty, and an HTTP client's lines quote whole URLs."""
    for name in names:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.getLogger().level))


def _own_fields(logger: object, method: str, event: EventDict) -> EventDict:
    event.pop("message", None)  # another handler's rendering of the line, which is not redacted
    fields = event.pop("cuebook", {})
    return {**event, **fields}


def _job_fields(logger: object, method: str, event: EventDict) -> EventDict:
    if (job := running.get()) is None:
        return event
    return {"job": job.id, "lane": job.lane, "actor": job.actor, "attempt": job.attempt, **event}


def _redact(paths: Paths, logger: object, method: str, event: EventDict) -> EventDict:
    return reduce(redact, paths, event)


_LEVELS = ("debug", "info", "warning", "error")


def configure_logs(default_level: str = "info") -> None:
    """Call it after loading the application: if that set up logging, its set-up stays."""
    variables = Variables()
    level = (variables.text("CUEBOOK_LOG_LEVEL") or default_level).lower()
    known_names("CUEBOOK_LOG_LEVEL", [level], _LEVELS, ConfigurationError)
    formatter = log_formatter(variables)
    handler: logging.Handler = logging.StreamHandler()
    if isinstance(formatter, LineFormatter):
        handler = BurstHandler(formatter)
    handler.setFormatter(formatter)
    if not logging.getLogger().handlers:
        logging.basicConfig(handlers=[handler], level=level.upper())
        logging.captureWarnings(True)
        route_structlog()
        quieten_libraries("alembic", "dramatiq", "httpcore", "httpx")
