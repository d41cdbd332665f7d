"""Logging for Cuebook's own commands: JSON in production, readable elsewhere."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from cuebook.model.checks import known_names
from cuebook.model.errors import ConfigurationError
from cuebook.settings import Variables

_LEVELS = ("debug", "info", "warning", "error")


def configure_logs(default_level: str = "info") -> None:
    """Call it after loading the application: if that set up logging, its set-up stays."""
    variables = Variables()
    level = (variables.text("CUEBOOK_LOG_LEVEL") or default_level).lower()
    known_names("CUEBOOK_LOG_LEVEL", [level], _LEVELS, ConfigurationError)
    root = logging.getLogger()
    if root.handlers:
        return
    render: Processor = structlog.processors.JSONRenderer()
    if (variables.text("CUEBOOK_ENV") or "").lower() != "production":
        render = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                _add_fields,
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.format_exc_info,
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, render],
        )
    )
    root.addHandler(handler)
    root.setLevel(level.upper())
    for chatty in "alembic", "dramatiq", "httpcore", "httpx":
        logging.getLogger(chatty).setLevel(max(logging.WARNING, root.level))


def _add_fields(logger: object, method: str, event: EventDict) -> EventDict:
    return {**event, **getattr(event["_record"], "cuebook", {})}
