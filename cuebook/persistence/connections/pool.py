"""Connections for the engine's own short statements, apart from those that hosts and actors use."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa

from cuebook.model.errors import LedgerUnavailable
from cuebook.persistence.connections import sqlite
from cuebook.persistence.connections.failures import explain


class Pool:
    """Its connections autocommit, so that one statement on PostgreSQL is one round trip."""

    def __init__(self, engine: sa.Engine, begin: str) -> None:
        self.engine = engine
        self._begin = begin
        self._one_writer = engine.dialect.name == "sqlite"
        self._turn = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            explain(error)
            raise

    def write(self) -> AbstractContextManager[sa.Connection]:
        """For work that is one statement on PostgreSQL, though perhaps several on SQLite."""
        return self.transaction() if self._one_writer else self.read()

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.read() as connection, self._take_turn(), connection.begin():
            connection.exec_driver_sql(self._begin)
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _take_turn(self) -> Iterator[None]:
        """SQLite's own wait for the write lock polls; a lock among threads hands over at once."""
        if not self._one_writer:
            yield
            return
        if not self._turn.acquire(timeout=sqlite.BUSY_TIMEOUT):
            raise LedgerUnavailable("another transaction holds SQLite's write lock")
        try:
            yield
        finally:
            self._turn.release()
