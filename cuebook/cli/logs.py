"""Logging for Cuebook's own commands."""

import logging

from cuebook.logs import BurstHandler
from cuebook.model.checks import known_names
from cuebook.model.errors import ConfigurationError
from cuebook.variables import Variables
from cuebook.worker.log_format import log_formatter, quieten_libraries, route_structlog

_LEVELS = ("debug", "info", "warning", "error")


def configure_logs(default_level: str = "info") -> None:
    """Call it after loading the application: if that set up logging, its set-up stays."""
    variables = Variables()
    level = (variables.text("CUEBOOK_LOG_LEVEL") or default_level).lower()
    known_names("CUEBOOK_LOG_LEVEL", [level], _LEVELS, ConfigurationError)
    handler = BurstHandler()
    handler.setFormatter(log_formatter(variables))
    if not logging.getLogger().handlers:
        logging.basicConfig(handlers=[handler], level=level.upper())
        logging.captureWarnings(True)
        route_structlog()
        quieten_libraries("alembic", "dramatiq", "httpcore", "httpx")
