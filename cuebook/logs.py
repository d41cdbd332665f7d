"""Cuebook's log lines. They go through `logging`, so a host's own set-up decides where to."""

import logging
import traceback

from cuebook.model.errors import CuebookError, LedgerUnavailable, SchemaMismatch

logger = logging.getLogger("cuebook")


def log(level: int, event: str, **fields: object) -> None:
    """Fields are IDs, names and numbers: never arguments, keys or an actor's error text."""
    if logger.isEnabledFor(level):
        pairs = "".join([f" {name}={value}" for name, value in fields.items()])
        # Not `logger.log`, which would walk the stack only to find this function.
        record = logger.makeRecord(logger.name, level, __file__, 0, "%s%s", (event, pairs), None)
        record.cuebook = {"event": event, **fields}
        logger.handle(record)


def error_fields(error: BaseException) -> dict[str, str]:
    """What failed and where. The message may quote personal data, so the ledger alone has it."""
    fields = {"error": type(error).__name__}
    if isinstance(error, LedgerUnavailable | SchemaMismatch):
        return fields | {"reason": str(error)}
    if isinstance(error, CuebookError):
        fields["code"] = error.code
    for frame, line in traceback.walk_tb(error.__traceback__):
        fields["at"] = f"{frame.f_globals.get('__name__')}:{line}"
    return fields
