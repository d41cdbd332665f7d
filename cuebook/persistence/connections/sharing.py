"""Runs all of a ledger's transactions as savepoints of one connection.

That is for a test whose rows are never committed, or whose database is in memory, so that no
other connection could see them.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import sqlalchemy as sa

from cuebook.model.errors import LedgerUnavailable
from cuebook.persistence.connections.callers import Borrowed, CallersTransaction, lender_of
from cuebook.persistence.connections.pool import Pool

_PATIENCE = 10.0


class Sharing:
    """`lend()` returns the connection to share, or None while the ledger may open its own."""

    def __init__(self, lend: Callable[[], CallersTransaction | None]) -> None:
        self.lend = lend
        self.turn = threading.RLock()  # is held from a savepoint until its release

    def serve(self, engine: sa.Engine) -> None:
        """Make an engine hand out the shared connection whenever there is one."""
        connect = engine.raw_connection

        def raw_connection() -> object:
            return _Savepoints(lent, self.turn) if (lent := self.lend()) else connect()

        vars(engine)["raw_connection"] = raw_connection


class SharingPool(Pool):
    """Runs even single statements in a transaction, so that each savepoint is soon released."""

    keeps_connections = False

    def autocommit(self, connection: sa.Connection) -> AbstractContextManager[Any]:
        return connection.begin()

    @contextmanager
    def _begun(self, connection: sa.Connection, begin: str) -> Iterator[None]:
        with connection.begin():
            if self.one_writer and lender_of(connection) is None:
                connection.exec_driver_sql(begin)
            yield


class _Savepoints(Borrowed):
    """Begins with a savepoint, which a commit releases."""

    def __init__(self, transaction: CallersTransaction, turn: threading.RLock) -> None:
        super().__init__(transaction)
        self._turn, self._has_begun = turn, False

    def cursor(self) -> Any:
        if not self._has_begun:
            if not self._turn.acquire(timeout=_PATIENCE):
                raise LedgerUnavailable("the test's connection is busy: is a block still open?")
            try:
                self._execute("SAVEPOINT")
            except BaseException:
                self._turn.release()
                raise
            self._has_begun = True
        return super().cursor()

    def commit(self) -> None:
        self._end("RELEASE")

    def rollback(self) -> None:
        self._end("ROLLBACK TO", "RELEASE")

    def invalidate(self, error: object = None) -> None:
        self.is_valid = False
        self.rollback()

    close = rollback

    def _close_special(self, transaction_reset: bool) -> None:
        """Close, as SQLAlchemy asks of a connection that was left in a transaction."""
        self.rollback()

    def _end(self, *commands: str) -> None:
        if self._has_begun:
            self._has_begun = False
            try:
                self._execute(*commands)
            finally:
                self._turn.release()

    def _execute(self, *commands: str) -> None:
        with closing(self.transaction.cursor()) as cursor:
            for command in commands:
                cursor.execute(f"{command} cuebook")
