"""SQLite engines: WAL, durable commits, and a write lock taken at the right moment."""

import os
import re
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler

from cuebook.model.errors import ConfigurationError, LedgerUnavailable
from cuebook.persistence.connections.callers import asks_for_autocommit
from cuebook.persistence.connections.sqlite_severing import SeverableConnection
from cuebook.persistence.connections.sqlite_severing import sever as sever  # a driver's part

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

BEGIN = "BEGIN IMMEDIATE"
BUSY_TIMEOUT = 10.0

_NEEDS_NO_LOCK = re.compile(r"[\s(]*(SELECT|PRAGMA|EXPLAIN|VACUUM|BEGIN|ATTACH)\b", re.IGNORECASE)
_FOR_UPDATE = " /* FOR UPDATE */"


class _Compiler(SQLiteCompiler):
    """Leaves a trace of `FOR UPDATE`, which SQLite lacks, so that the write lock can be taken."""

    def for_update_clause(self, select: object, **options: object) -> str:
        return _FOR_UPDATE


_CONNECT = {"isolation_level": None, "timeout": BUSY_TIMEOUT, "factory": SeverableConnection}


def create_engine(
    url: sa.URL, *, for_host: bool, before_waiting: Callable[[], object] = tuple, **pool: Any
) -> sa.Engine:
    """Make an engine for a host's and actors' statements, or for Cuebook's own short ones.

    A host's statement calls `before_waiting` when it is about to take the write lock.
    """
    if sqlite3.sqlite_version_info < (3, 35):
        raise ConfigurationError(f"SQLite 3.35 or later is needed, not {sqlite3.sqlite_version}")
    arguments = {**_CONNECT, "check_same_thread": False}
    engine = sa.create_engine(url, connect_args=arguments, hide_parameters=True, **pool)
    event.listen(engine, "do_connect", lambda *_: _make_folder(Path(url.database or "").parent))
    event.listen(engine, "connect", _configure)
    _watch_for_rollbacks(engine)
    if for_host:
        engine.dialect.statement_compiler = _Compiler
        event.listen(
            engine, "before_cursor_execute", partial(_begin_at_first_write, before_waiting)
        )
    return engine


def create_async_engine(url: sa.URL, **pool: Any) -> "AsyncEngine":
    """Make an engine for the transactions of async actors."""
    from sqlalchemy.ext import asyncio  # slow to import

    engine = asyncio.create_async_engine(
        url.set(drivername="sqlite+aiosqlite"),
        connect_args=_CONNECT,
        hide_parameters=True,
        **pool,
    )
    event.listen(engine.sync_engine, "connect", _configure)
    _watch_for_rollbacks(engine.sync_engine)
    return engine


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LedgerUnavailable(f"cannot create {folder}: {error.strerror}") from error


def _configure(connection: sqlite3.Connection, record: object) -> None:
    # The switch to WAL ignores the busy timeout when processes start together.
    deadline = time.monotonic() + BUSY_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")


def _watch_for_rollbacks(engine: sa.Engine) -> None:
    event.listen(engine, "before_cursor_execute", _note_transaction)
    event.listen(engine, "handle_error", _notice_rollback)


def _note_transaction(connection: sa.Connection, *statement: Any) -> None:
    raw: Any = connection.connection.driver_connection
    connection.info["in_transaction"] = raw.in_transaction


def _notice_rollback(context: sa.engine.ExceptionContext) -> None:
    """End the connection when an error rolled its transaction back, as a full disk may.

    Otherwise code that catches the error would go on to commit only what it wrote afterwards.
    """
    connection = context.connection
    if connection is not None and context.statement and connection.info.get("in_transaction"):
        raw: Any = connection.connection.driver_connection
        if not (context.is_disconnect or raw.in_transaction):
            context.is_disconnect, context.invalidate_pool_on_disconnect = True, False


def _begin_at_first_write(
    before_waiting: Callable[[], object],
    connection: sa.Connection,
    cursor: sqlite3.Cursor,
    sql: str,
    values: object,
    context: Any,
    many: bool,
) -> None:
    """Reads block nobody, and a write after a read waits its turn instead of failing.

    That is how PostgreSQL's default isolation behaves, so a host's code suits both.
    """
    if cursor.connection.in_transaction:
        return
    if _FOR_UPDATE in sql or not (_is_select(context) or _NEEDS_NO_LOCK.match(sql)):
        before_waiting()
        if not asks_for_autocommit(connection):  # in which no commit would follow
            cursor.execute(BEGIN)


def _is_select(context: Any) -> bool:
    compiled = context and context.compiled
    return bool(compiled) and isinstance(compiled.statement, sa.GenerativeSelect)


def file_of(connection: sa.Connection) -> str:
    """Return the path of a connection's database, which is empty for one in memory."""
    return os.fsdecode(connection.exec_driver_sql("PRAGMA database_list").all()[0][2])


def is_busy(error: BaseException | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
