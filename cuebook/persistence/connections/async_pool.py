"""Connections for the transactions of async actors, and threads for their short queries."""

import asyncio
import contextvars
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from cuebook.model.errors import WrongState
from cuebook.persistence.connections.database import Database
from cuebook.persistence.connections.qualifying import qualify_engine

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

T = TypeVar("T")

_MOST_CONNECTIONS = 32
_MOST_THREADS = 8

_threads: WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = WeakKeyDictionary()


async def in_own_thread(function: Callable[[], T]) -> T:
    """Do as `asyncio.to_thread` does, on threads that the actors' own calls cannot use up."""
    loop = asyncio.get_running_loop()
    if loop not in _threads:
        _threads[loop] = ThreadPoolExecutor(_MOST_THREADS, "cuebook-query")
    return await loop.run_in_executor(_threads[loop], contextvars.copy_context().run, function)


@dataclass(slots=True)
class _Loan:
    """A task's turn to have a connection, and on SQLite the driver's own connection."""

    turns: asyncio.Semaphore | None
    raw: sqlite3.Connection | None = None

    def end(self) -> None:
        """Let the next task have its turn, unless that is done already."""
        if self.turns is not None:
            self.turns.release()
        self.turns = None


class AsyncPool:
    """Serves one event loop. Tasks queue for a connection for as long as their deadlines allow."""

    def __init__(self, database: Database, loop: asyncio.AbstractEventLoop) -> None:
        self._database, self._loop = database, loop
        self._size = 1 if database.is_sqlite else _MOST_CONNECTIONS
        self._turns = asyncio.Semaphore(self._size)
        self._loans: WeakKeyDictionary[sa.Connection, _Loan] = WeakKeyDictionary()
        self._engine: AsyncEngine | None = None

    @asynccontextmanager
    async def connect(self, isolation: str | None) -> AsyncIterator["AsyncConnection"]:
        """Lend a connection. A loop that an actor runs by itself gets a new one each time."""
        if self._database.is_shared:
            raise WrongState(
                "an async transaction needs a connection of its own, which cannot see this test's"
                " rows; use a test that commits, on a database that is not in memory"
            )
        if asyncio.get_running_loop() is self._loop:
            self._engine = self._engine or self._create_engine(
                poolclass=sa.AsyncAdaptedQueuePool,  # not aiosqlite's default before 2.0.38
                pool_size=self._size,
                max_overflow=-1,
                pool_use_lifo=True,
            )
            engine, turns = self._engine, self._turns
        else:
            engine, turns = self._create_engine(poolclass=sa.NullPool), asyncio.Semaphore()
        await turns.acquire()
        loan = _Loan(turns)
        try:
            async with engine.connect() as connection:
                assert connection.sync_connection is not None
                loan.raw = connection.info.get("sqlite3")
                self._loans[connection.sync_connection] = loan
                if isolation is not None and not self._database.is_sqlite:
                    await connection.execution_options(isolation_level=isolation.upper())
                yield connection
        finally:
            loan.end()

    def sever(self, connection: sa.Connection) -> None:
        """From another thread, take back a lent connection, whose task may never let go of it."""
        if loan := self._loans.get(connection):
            with suppress(sqlite3.Error):  # its task may have closed it meanwhile
                # Interrupt first: on a new SQLite, even `in_transaction` waits for a statement.
                if loan.raw is not None:
                    self._database.driver.sever(loan.raw)
            if loan.turns is self._turns:
                with suppress(RuntimeError):  # the loop has been closed
                    self._loop.call_soon_threadsafe(loan.end)

    async def close(self) -> None:
        """Close the idle connections."""
        if self._engine is not None:
            await self._engine.dispose()

    def _create_engine(self, **pool: Any) -> "AsyncEngine":
        engine: AsyncEngine = self._database.driver.create_async_engine(self._database.url, **pool)
        if self._database.is_sqlite:
            sa.event.listen(engine.sync_engine, "do_connect", _connect_within_reach)
        elif self._database.schema_name:
            qualify_engine(engine.sync_engine, self._database.schema_name)
        return engine


def _connect_within_reach(dialect: Any, record: Any, args: Any, options: dict[str, Any]) -> Any:
    """Connect to SQLite and keep the connection that aiosqlite hides, so that it can be cut off."""

    def factory(*args: Any, **given: Any) -> sqlite3.Connection:
        raw: sqlite3.Connection = options["factory"](*args, **given)
        record.info["sqlite3"] = raw
        return raw

    return dialect.connect(*args, **{**options, "factory": factory, "check_same_thread": False})
