"""The transaction that the code now running was handed, and which its sends join."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import sqlalchemy as sa

from cuebook.model.errors import WrongState

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection


@dataclass(slots=True, eq=False)
class _Open:
    """A task that is created inside the block keeps this, and so must see when the block ends."""

    connection: sa.Connection | None
    of_loop: "AsyncConnection | None"


class Ambient:
    """Knows the open transaction of each thread and task, for one database."""

    def __init__(self) -> None:
        self._current: ContextVar[_Open | None] = ContextVar("cuebook_ambient", default=None)
        self._writers: dict[sa.Connection, int] = {}  # with the thread of each one's event loop

    @property
    def is_open(self) -> bool:
        """Whether this code is inside a transaction."""
        return (current := self._current.get()) is not None and current.connection is not None

    def note(self, key: str) -> None:
        """Set a flag in the `info` of the open transaction's connection, if there is one."""
        if (current := self._current.get()) is not None and current.connection is not None:
            current.connection.info[key] = True

    @property
    def async_connection(self) -> "AsyncConnection | None":
        """The transaction, if it is one that must be awaited."""
        return current.of_loop if (current := self._current.get()) else None

    @property
    def connection(self) -> sa.Connection | None:
        """The transaction, for a caller that does not await."""
        if (current := self._current.get()) is None:
            return None
        if current.of_loop is not None:
            raise WrongState(
                "inside job.atransaction(), send with `await actor.asend(...)`, and make other"
                " calls as in `await connection.run_sync(lambda c: book.jobs.get(id, session=c))`"
            )
        return current.connection

    @contextmanager
    def enter(self, connection: Any, of_loop: "AsyncConnection | None" = None) -> Iterator[None]:
        """Hand a transaction to a host's code. Its sends join it, and only we may end it."""
        token = self._current.set(current := _Open(connection, of_loop))
        outermost = "commit" not in vars(connection)
        connection.commit = connection.rollback = _refuse_to_end
        try:
            yield
        finally:
            current.connection = current.of_loop = None
            self._current.reset(token)
            if outermost:
                del connection.commit, connection.rollback

    @contextmanager
    def holding_write_lock(self, connection: sa.Connection) -> Iterator[None]:
        """Note that a task of this thread's loop, if it has one, holds SQLite's only write lock."""
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            self._writers[connection] = threading.get_ident()
        try:
            yield
        finally:
            self.forget_writer(connection)

    def forget_writer(self, connection: sa.Connection) -> None:
        """Note that a transaction has ended, or has been cut off."""
        self._writers.pop(connection, None)

    def refuse_to_block(self) -> None:
        """Raise where waiting for the write lock would stop the very task that has to free it."""
        if self._writers and threading.get_ident() in self._writers.values():
            raise WrongState(
                "another task of this event loop is inside a transaction, and SQLite has one"
                " writer, so this would block both; use asend, aeffect or atransaction"
            )


def _refuse_to_end() -> NoReturn:
    raise WrongState("Cuebook ends this transaction: return to commit, raise to roll back")
