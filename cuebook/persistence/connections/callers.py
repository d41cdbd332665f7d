"""Lets the ledger's SQL run in a transaction that was not begun through SQLAlchemy.

The driver's connection is dressed as a `sa.Connection` that can neither end nor close it.
"""

import asyncio
import inspect
import sqlite3
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol, TypeVar, cast

import sqlalchemy as sa
from sqlalchemy.util import await_only, greenlet_spawn

T = TypeVar("T")

_WATCH_FOR = 1.0  # seconds; the relay finds the jobs of a longer transaction


class CallersTransaction:
    """Is the transaction of a psycopg or sqlite3 connection. A framework's may know more."""

    is_async = False
    isolation: str | None = None  # if it is known not to be the database's default

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.is_sqlite = isinstance(raw, sqlite3.Connection)
        self._since = time.monotonic()

    @property
    def is_closed(self) -> bool:
        """Whether the connection can no longer be used."""
        try:
            return self.raw.total_changes < 0 if self.is_sqlite else bool(self.raw.closed)
        except sqlite3.ProgrammingError:  # which is all that sqlite3 says of it
            return True

    @property
    def has_begun(self) -> bool:
        """Whether the connection is inside a transaction."""
        if not self.is_sqlite:
            return self.raw.info.transaction_status.name not in ("IDLE", "UNKNOWN")
        with suppress(sqlite3.ProgrammingError):
            return bool(self.raw.in_transaction)
        return False

    @property
    def is_usable(self) -> bool:
        """Whether the connection is inside a transaction that can run a statement."""
        if self.is_sqlite:
            return self.has_begun
        return bool(self.raw.info.transaction_status.name == "INTRANS")

    @property
    def autocommits(self) -> bool:
        """Whether each statement would commit by itself, so that there is nothing to join."""
        mode = getattr(self.raw, "autocommit", None)  # sqlite3 has it since Python 3.12
        if not isinstance(mode, bool):
            mode = self.raw.isolation_level is None
        return mode and not self.has_begun

    def cursor(self) -> Any:
        """Return a cursor with the driver's defaults, whatever the caller has configured."""
        if self.is_sqlite:
            cursor = self.raw.cursor()
            cursor.row_factory = None
            return cursor
        psycopg = sys.modules["psycopg"]
        kind = psycopg.AsyncCursor if self.is_async else psycopg.Cursor
        cursor = kind(self.raw, row_factory=psycopg.rows.tuple_row)
        jsonb = psycopg.adapters.types["jsonb"].oid
        cursor.adapters.register_loader(jsonb, psycopg.adapters.get_loader(jsonb, 0))
        return _AwaitingCursor(cursor) if self.is_async else cursor

    def after_commit(self, act: Callable[[], object]) -> None:
        """Call `act` after the commit, or at once where `next_look` has to find that out."""
        act()

    def next_look(self) -> float | None:
        """Return the seconds after which to ask again, or None if the transaction is over."""
        age = time.monotonic() - self._since
        return age / 2 if age < _WATCH_FOR and self.has_begun else None

    def choose_isolation(self, isolation: str | None) -> None:
        """Set the isolation, before the first statement. None keeps the connection's own."""
        if self.is_sqlite:
            return
        if isolation is not None:
            self.isolation = isolation.upper()
            self.raw.execute(f"SET TRANSACTION ISOLATION LEVEL {self.isolation}")
        elif self.raw.isolation_level is not None:
            self.isolation = self.raw.isolation_level.name.replace("_", " ")

    def check(self) -> None:
        """Raise if its owner has decided to roll the transaction back."""

    def discard(self) -> None:
        """Hear that the connection is broken, or was cut off."""


class Framework(Protocol):
    """Is a host's ORM, whose transaction is joined without being passed as `session=`."""

    def current(self, session: object) -> CallersTransaction | None:
        """Return this thread's transaction, if any. `session` is None, or one that it `owns`."""

    def owns(self, session: object) -> bool:
        """Say whether this is one of the framework's connections."""

    def is_in_transaction(self) -> bool:
        """Say whether this thread has a transaction open."""

    def begin(self, isolation: str | None) -> AbstractContextManager[CallersTransaction]:
        """Begin a transaction, which commits at the end of the block."""

    def in_thread(self, work: Callable[[], T]) -> Awaitable[T]:
        """Run work for a task, on the thread that would have its transaction."""

    def rehearsing(self) -> AbstractContextManager[object]:
        """Let the test kit run jobs on the database of the framework's test."""


class Borrowed:
    """Stands where SQLAlchemy expects a pool's connection, and leaves the ending to its owner."""

    is_detached = False

    def __init__(self, transaction: CallersTransaction) -> None:
        self.transaction = transaction
        self.driver_connection = self.dbapi_connection = transaction.raw
        self.info: dict[str, Any] = {}
        self.is_valid = True

    @property
    def closed(self) -> bool:
        return self.transaction.is_closed

    broken = closed

    def cursor(self) -> Any:
        return self.transaction.cursor()

    def invalidate(self, error: object = None) -> None:
        self.is_valid = False
        self.transaction.discard()

    def commit(self) -> None:
        """Do nothing."""

    rollback = close = detach = commit


def borrow(engine: sa.Engine, transaction: CallersTransaction) -> sa.Connection:
    """Return a connection that has the engine's dialect, and runs in the caller's transaction."""
    return sa.Connection(engine, cast(Any, Borrowed(transaction)))


def lender_of(connection: sa.Connection) -> CallersTransaction | None:
    """Return the transaction that a connection was borrowed from, if it was."""
    pooled: object = None if connection.invalidated else connection.connection
    return pooled.transaction if isinstance(pooled, Borrowed) else None


def asks_for_autocommit(connection: sa.Connection) -> bool:
    """Say whether a host has set that execution option, on the connection or on its engine."""
    return str(connection.get_execution_options().get("isolation_level")).upper() == "AUTOCOMMIT"


def of_driver(session: object) -> CallersTransaction | None:
    """Return the transaction of a psycopg or sqlite3 connection, or None for anything else."""
    if isinstance(session, CallersTransaction):
        return session
    is_drivers = isinstance(session, sqlite3.Connection) or _is_psycopg(session, "Connection")
    return CallersTransaction(session) if is_drivers else None


def is_async_driver(session: object) -> bool:
    """Say whether this is psycopg's `AsyncConnection`."""
    return _is_psycopg(session, "AsyncConnection")


async def run_awaiting(raw: object, work: Callable[[object], T]) -> T:
    """Run `work(session)` in the transaction of psycopg's `AsyncConnection`."""
    transaction = CallersTransaction(raw)
    if transaction.autocommits:
        return await asyncio.to_thread(work, None)
    transaction.is_async = True
    return await greenlet_spawn(work, transaction)


def _is_psycopg(session: object, kind: str) -> bool:
    return "psycopg" in sys.modules and isinstance(session, getattr(sys.modules["psycopg"], kind))


class _AwaitingCursor:
    """Awaits an async cursor's methods from inside SQLAlchemy's greenlet."""

    def __init__(self, cursor: object) -> None:
        self._cursor = cursor

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cursor, name)
        if inspect.iscoroutinefunction(found):
            return lambda *args, **options: await_only(found(*args, **options))
        return found
