"""Makes a block of writes all or nothing, on a connection that may be a caller's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from cuebook.model.errors import InvalidInput, LedgerUnavailable
from cuebook.persistence.connections.callers import lender_of
from cuebook.persistence.sql import RUNNER

_IDLE = 0  # libpq's status outside a transaction, as psycopg 2 and 3 give it
_TAKE_WRITE_LOCK = "UPDATE cuebook_ledger SET rowid = rowid WHERE 0"


class RolledBack(LedgerUnavailable):
    """An error made SQLite roll back the whole transaction, savepoints and all."""


@contextmanager
def in_transaction(connection: sa.Connection) -> Iterator[None]:
    """Run the block in the connection's transaction, or if it autocommits, in one for the block.

    Otherwise a job would not stay locked from its reading to its change.
    """
    begin = _begin_on_sqlite if connection.dialect.name == "sqlite" else _begin_on_postgres
    if not begin(connection):
        yield
        return
    try:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(_TAKE_WRITE_LOCK)
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        with suppress(sa.exc.SQLAlchemyError):  # the error may have ended it already
            connection.exec_driver_sql("ROLLBACK")
        raise


@contextmanager
def savepoint(connection: sa.Connection) -> Iterator[None]:
    """Undo the block's writes if it raises. The transaction must have begun, and stays usable.

    If an error makes SQLite roll all of it back, this raises `RolledBack`.

    SQLAlchemy numbers a borrowed connection's savepoints afresh, and keeps one that it has rolled
    back to, which would hide the owner's of that name. Releasing an outer one drops it.
    """
    if lender_of(connection):
        connection.exec_driver_sql("SAVEPOINT cuebook_borrowed")
    try:
        try:
            with connection.begin_nested():
                yield
        finally:
            if (lender := lender_of(connection)) and lender.is_usable:
                connection.exec_driver_sql("RELEASE SAVEPOINT cuebook_borrowed")
    except Exception as error:
        # If the block caught the error and wrote again, another transaction has begun.
        is_another = str(getattr(error, "orig", "")).startswith("no such savepoint")
        if is_another or _is_outside_sqlite_transaction(connection):
            raise RolledBack("an error made SQLite roll back the transaction") from error
        raise


def check_savepoints(connection: sa.Connection) -> None:
    """Raise if `in_transaction` could begin no transaction, so that no savepoint can be taken."""
    if _is_outside_sqlite_transaction(connection):
        raise InvalidInput("session= has an unfinished write: read all of its rows first")


def _is_outside_sqlite_transaction(connection: sa.Connection) -> bool:
    """Say whether this is SQLite, with no transaction open."""
    if connection.dialect.name != "sqlite":
        return False
    raw: Any = None if connection.invalidated else connection.connection.driver_connection
    return raw is None or not raw.in_transaction


def _begin_on_sqlite(connection: sa.Connection) -> bool:
    """Begin a transaction if even a write begins none, and say whether it did."""
    connection.exec_driver_sql(_TAKE_WRITE_LOCK)  # first, since a write after a read cannot wait
    if not _is_outside_sqlite_transaction(connection):
        return False
    try:
        connection.exec_driver_sql("SAVEPOINT cuebook")
    except sa.exc.OperationalError:  # a write of the host's is unfinished, and holds the lock
        return False  # BEGIN would have taken that write in, and its COMMIT would fail
    return True


def _begin_on_postgres(connection: sa.Connection) -> bool:
    """Begin a transaction if even a statement begins none, and say whether it did."""
    is_short = RUNNER in connection.get_execution_options()  # whose pool sends its BEGIN
    if is_short or lender_of(connection) or not getattr(connection.connection, "autocommit", False):
        return False
    connection.exec_driver_sql("SELECT 1")  # before which a host's listener may send BEGIN
    raw: Any = connection.connection.driver_connection
    if connection.dialect.driver == "asyncpg":
        is_idle = not raw.is_in_transaction()
    else:
        is_idle = hasattr(raw, "info") and raw.info.transaction_status == _IDLE
    if is_idle:
        connection.exec_driver_sql("BEGIN")
    return is_idle
