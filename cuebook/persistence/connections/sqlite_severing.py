"""Rolls back a SQLite connection from another thread, to free the write lock that it holds."""

import logging
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cache
from itertools import repeat
from typing import Any

from cuebook.observability.logs import log
from cuebook.persistence.connections.repeating import repeating

_INTERRUPT_PERIOD = 0.1
_ROLLBACK_TRIES = 3  # since an interrupt may hit the rollback itself


def _in_turn(method: Callable[..., Any]) -> Any:
    def call(cursor: Any, *arguments: Any, **options: Any) -> Any:
        with cursor.connection.in_use:
            return method(cursor, *arguments, **options)

    return call


class _Cursor(sqlite3.Cursor):
    """Is never closed by another thread while it is at work, which would crash the process."""

    awaits_a_row = False  # from the iterable given to `executemany`, so it cannot be closed

    @_in_turn
    def execute(self, *arguments: Any) -> Any:
        connection: Any = self.connection
        connection.runs_outside_transaction = not connection.in_transaction
        try:
            return super().execute(*arguments)
        finally:
            connection.runs_outside_transaction = False

    @_in_turn
    def executemany(self, statement: str, rows: Iterable[Any], /) -> Any:
        return super().executemany(statement, map(self._await_row, repeat(iter(rows))))

    def _await_row(self, rows: Iterator[Any]) -> Any:
        """Return the next row without holding the connection, since its source may stall."""
        connection: Any = self.connection
        self.awaits_a_row = True
        connection.in_use.release()
        try:
            row = next(rows)
        finally:
            connection.in_use.acquire()
            self.awaits_a_row = False
        _ = connection.in_transaction  # raises if it was closed meanwhile, as the driver would not
        return row

    fetchone = _in_turn(sqlite3.Cursor.fetchone)
    fetchmany = _in_turn(sqlite3.Cursor.fetchmany)
    fetchall = _in_turn(sqlite3.Cursor.fetchall)
    close = _in_turn(sqlite3.Cursor.close)
    __next__ = _in_turn(sqlite3.Cursor.__next__)


@cache
def _guarded(factory: Any) -> Any:
    """Return a class of cursors, such as Django's, with `_Cursor` between it and the driver's."""
    if factory is sqlite3.Cursor:
        return _Cursor
    return type(factory.__name__, (factory, _Cursor), {}) if isinstance(factory, type) else factory


class SeverableConnection(sqlite3.Connection):
    """Is never closed while another thread severs it, and lets that thread close its cursors."""

    runs_outside_transaction = False  # a statement, such as a BEGIN that waits for the lock

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.kept_open, self.in_use = threading.Lock(), threading.RLock()
        self._cursors = weakref.WeakSet[_Cursor]()
        super().__init__(*arguments, **options)

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        with self.in_use:
            if isinstance(cursor := super().cursor(_guarded(factory)), _Cursor):
                self._cursors.add(cursor)
        return cursor

    def execute(self, *arguments: Any) -> Any:
        return self.cursor().execute(*arguments)  # the driver's own passes over `cursor`

    def executemany(self, *arguments: Any) -> Any:
        return self.cursor().executemany(*arguments)

    def close_cursors(self) -> None:
        """Close the cursors. The caller holds `in_use`, so that no other is opened."""
        for cursor in list(self._cursors):
            if not cursor.awaits_a_row:
                cursor.close()

    def close(self) -> None:
        with self.kept_open:
            super().close()


def sever(connection: Any) -> None:
    """From another thread, roll back and let the connection write no more."""
    if not isinstance(connection, sqlite3.Connection):  # a cancelled task sees to its own
        return

    def interrupt() -> None:
        with suppress(sqlite3.Error):
            connection.interrupt()

    with getattr(connection, "kept_open", nullcontext()), suppress(sqlite3.Error):
        connection.interrupt()
        if getattr(connection, "runs_outside_transaction", False):
            return
        # SQLite forgets an interrupt that precedes its statement, so more follow. They need the
        # GIL, with which even `in_transaction` waits for a statement on a new SQLite.
        in_use = getattr(connection, "in_use", nullcontext())
        with repeating("interrupt", _INTERRUPT_PERIOD, interrupt), in_use:
            if _roll_back_for_good(connection):
                return
            # An interrupt stays in force for as long as any result is half read.
            if isinstance(connection, SeverableConnection):
                connection.close_cursors()
            if not any(_roll_back_for_good(connection) for _ in range(_ROLLBACK_TRIES)):
                log(logging.ERROR, "an abandoned job's open cursor keeps SQLite's write lock")


def _roll_back_for_good(connection: sqlite3.Connection) -> bool:
    """Roll back and forbid writes, and say False if an interrupt has just cut that short."""
    if not connection.in_transaction:  # it may be waiting for the lock, and so would we
        return True
    try:
        # An authorizer would wait for the GIL with the connection's mutex, and so deadlock.
        connection.execute("PRAGMA query_only = ON")
        connection.rollback()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
            raise
        return False
    return True
