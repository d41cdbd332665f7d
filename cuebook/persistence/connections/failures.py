"""Sorts the database's errors, and words them without the row data that drivers attach."""

import sqlalchemy.exc

from cuebook.model.errors import LedgerUnavailable, SchemaMismatch
from cuebook.persistence.connections import sqlite

_CONTENTION = ("55P03", "40P01", "40001")  # lock timeout, deadlock, serialisation failure
_NO_SUCH_TABLE_OR_COLUMN = ("42P01", "42703")


class LedgerContended(LedgerUnavailable):
    """The database is up, but this transaction lost to another over a row."""


def _sqlstate(error: BaseException) -> str | None:
    return getattr(getattr(error, "orig", None), "sqlstate", None)


def is_passing(error: BaseException) -> bool:
    """Whether the same transaction could well succeed a moment later."""
    if not isinstance(error, sqlalchemy.exc.DBAPIError):
        return isinstance(error, LedgerUnavailable)
    lost = error.connection_invalidated
    return lost or _sqlstate(error) in _CONTENTION or sqlite.is_busy(error.orig)


def explain(error: BaseException) -> None:
    """Raise Cuebook's own error in place of the driver's, where there is one."""
    if isinstance(error, sqlalchemy.exc.TimeoutError):
        raise LedgerUnavailable("every pooled database connection is in use") from error
    if not isinstance(error, sqlalchemy.exc.DBAPIError):
        return
    reason = str(error.orig).partition("\n")[0]
    if _sqlstate(error) in _NO_SUCH_TABLE_OR_COLUMN or reason.startswith("no such table"):
        raise SchemaMismatch(f"{reason}; run `cuebook migrate`") from error
    if _sqlstate(error) in _CONTENTION:
        raise LedgerContended(f"the database is busy: {reason}") from error
    if sqlite.is_busy(error.orig):
        raise LedgerUnavailable(
            "another transaction holds SQLite's write lock; if it is yours, pass it as session="
        ) from error
    never_connected = error.statement is None and not isinstance(
        error, sqlalchemy.exc.IntegrityError
    )
    down = isinstance(error, sqlalchemy.exc.OperationalError | sqlalchemy.exc.InterfaceError)
    if down or never_connected or error.connection_invalidated or _sqlstate(error) == "25006":
        raise LedgerUnavailable(f"the database is unavailable: {reason}") from error
