"""Connections for the engine's own short statements, apart from those that hosts and actors use."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import TypeVar

import sqlalchemy as sa

from cuebook.model.errors import LedgerUnavailable
from cuebook.persistence.connections import sqlite
from cuebook.persistence.connections.failures import explain, explained
from cuebook.persistence.sql import while_waiting

T = TypeVar("T")

_KEEP = 0.1  # seconds from taking a connection, for which `write_often` uses it again


class Pool:
    """Its connections autocommit, so that one statement on PostgreSQL is one round trip."""

    keeps_connections = True

    def __init__(self, engine: sa.Engine, begin: str, before_waiting: Callable[[], None]) -> None:
        self._before_waiting = before_waiting  # for SQLite's write lock
        self.engine = engine
        self._begin = begin
        self.one_writer = engine.dialect.name == "sqlite"
        self._turn = threading.Lock()
        # A connection and its time, by process, so that a forked child leaves its parent's alone.
        self._kept: dict[int, tuple[sa.Connection, float]] = {}

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Lend a connection, and raise Cuebook's errors in place of the driver's."""
        with explained(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Lend a connection for statements that need not share a transaction."""
        with self.connect() as connection, self.autocommit(connection):
            yield connection

    def write(self) -> AbstractContextManager[sa.Connection]:
        """For work that is one statement on PostgreSQL, though perhaps several on SQLite."""
        return self.transaction() if self.one_writer else self.read()

    def write_often(self, work: Callable[[sa.Connection], T]) -> T:
        """Return what `work` does within `write`, and keep its connection for a call just after.

        Going to SQLAlchemy's pool and back costs a tenth of a send.
        """
        if self.one_writer or not self.keeps_connections:
            with self.write() as connection:
                return work(connection)
        try:
            connection, _ = kept = self._take_kept()
            is_kept = False
            try:
                with self.autocommit(connection):
                    result = work(connection)
                if not connection.in_transaction():
                    is_kept = self._kept.setdefault(os.getpid(), kept) is kept
                return result
            finally:
                if not is_kept:
                    connection.close()
        except sa.exc.SQLAlchemyError as error:  # `explained` would slow every send
            explain(error)
            raise

    def _take_kept(self) -> tuple[sa.Connection, float]:
        if kept := self._kept.pop(os.getpid(), None):
            if time.monotonic() < kept[1]:
                return kept
            kept[0].close()  # so that the pool's checks see it again
        return self.engine.connect(), time.monotonic() + _KEEP

    @contextmanager
    def transaction(self, lock_wait: float | None = None) -> Iterator[sa.Connection]:
        """Lend a connection in a short transaction at READ COMMITTED.

        It gives up on a locked row after `lock_wait` seconds, in place of the usual limit.
        """
        begin = self._begin
        if lock_wait is not None and not self.one_writer:
            begin += f"; SET LOCAL lock_timeout = {round(lock_wait * 1000)}"
        with self.connect() as connection, self._take_turn(), self._begun(connection, begin):
            yield connection

    def autocommit(self, connection: sa.Connection) -> AbstractContextManager[None]:
        """Begin a transaction only where a pooler and a stricter default isolation call for it."""
        if getattr(connection.connection.driver_connection, "needs_begin", False):
            return self._begun(connection, self._begin)
        return nullcontext()

    @contextmanager
    def _begun(self, connection: sa.Connection, begin: str) -> Iterator[None]:
        with connection.begin():
            connection.exec_driver_sql(begin)
            yield

    def sharing_turns_with(self, other: "Pool") -> "Pool":
        """Queue for SQLite's write lock together with another pool, and return this one."""
        self._turn = other._turn
        return self

    def is_reachable(self) -> bool:
        """Whether the database answers now."""
        with suppress(LedgerUnavailable), self.write() as connection:
            return bool(connection.exec_driver_sql("SELECT 1").scalar())
        return False

    def close(self) -> None:
        if kept := self._kept.pop(os.getpid(), None):
            kept[0].close()
        self.engine.dispose()

    @contextmanager
    def _take_turn(self) -> Iterator[None]:
        """SQLite's own wait for the write lock polls; a lock among threads hands over at once."""
        if not self.one_writer:
            yield
            return
        self._before_waiting()
        if not self._turn.acquire(timeout=sqlite.BUSY_TIMEOUT):
            raise LedgerUnavailable("another transaction holds SQLite's write lock")
        try:
            yield
        finally:
            self._turn.release()


class PinnedConnection:
    """One thread's writes in quick succession, without going to the pool for each."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._lease = ExitStack()
        self._connection: sa.Connection | None = None

    def write(self, work: Callable[[sa.Connection], T], meanwhile: Callable[[], object]) -> T:
        """Return what `work` does. `meanwhile` is called when it is about to wait."""
        if self._pool.one_writer:
            meanwhile()
            with self._pool.write() as connection:
                return work(connection)
        if self._connection is None:
            meanwhile()
            self._connection = self._lease.enter_context(self._pool.connect())
        try:
            with (
                while_waiting(self._connection, meanwhile),
                self._pool.autocommit(self._connection),
            ):
                return work(self._connection)
        except BaseException:
            self._connection = None
            with self._lease:  # which explains the error
                raise

    @property
    def is_held(self) -> bool:
        """Whether it has a connection of the pool's."""
        return self._connection is not None

    def release(self) -> None:
        self._connection = None
        self._lease.close()
