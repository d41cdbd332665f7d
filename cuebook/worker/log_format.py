"""How Cuebook's processes write logs: JSON in production, and readable on a terminal."""

import logging
import os
from functools import partial, reduce
from typing import Any

import structlog
from dramatiq.cli import LOGFORMAT
from structlog.stdlib import ProcessorFormatter
from structlog.typing import EventDict, Processor

from cuebook.job.job import running
from cuebook.variables import Variables
from cuebook.worker.own_lines import OwnLines
from cuebook.worker.redaction import parse_paths, redact


def log_formatter(variables: Variables) -> logging.Formatter:
    """Raises if `LOG_REDACT_PATHS` is invalid."""
    terminal = os.isatty(2)
    render: Processor = structlog.processors.JSONRenderer()
    as_json = not terminal and (variables.text("CUEBOOK_ENV") or "").lower() == "production"
    if not as_json:
        render = structlog.dev.ConsoleRenderer(
            colors=terminal, exception_formatter=structlog.dev.plain_traceback
        )
    hide = partial(_redact, parse_paths(variables.text("LOG_REDACT_PATHS")))
    general = ProcessorFormatter(
        foreign_pre_chain=[structlog.stdlib.ExtraAdder(), _own_fields],
        processors=[
            _job_fields,
            structlog.stdlib.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            ProcessorFormatter.remove_processors_meta,
            hide,
            render,
        ],
    )
    if terminal:
        return general

    def prepare(event: EventDict) -> dict[str, Any]:
        return dict(hide(None, "", _job_fields(None, "", event)))

    return OwnLines(general, prepare, as_json=as_json)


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


def _redact(paths: list[list[str]], logger: object, method: str, event: EventDict) -> EventDict:
    return reduce(redact, paths, event)
