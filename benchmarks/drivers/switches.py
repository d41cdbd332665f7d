"""Puts the plain use of a library in place of each piece that Cuebook does by hand for speed."""

from contextlib import nullcontext

import psycopg

from cuebook.observability.logs import BurstHandler
from cuebook.persistence.connections import libpq
from cuebook.transport.redis_queue import RedisQueue


def _run_on_cursors(connection, statements):
    """The fastest that psycopg's public API offers: raw cursors, prepared, in a pipeline."""
    cursors = []
    with connection.pipeline() if len(statements) > 1 else nullcontext():
        for statement, values in statements:
            text, names = libpq._numbered(statement)
            arguments = [None if values[name] is None else str(values[name]) for name in names]
            cursors.append(psycopg.RawCursor(connection).execute(text, arguments, prepare=True))
        if connection.meanwhile is not None:
            connection.meanwhile()
    return [cursor.fetchall() if cursor.pgresult.nfields else [] for cursor in cursors]


def _leave_libpq():
    libpq.LibpqConnection.run = _run_on_cursors
    libpq.LibpqConnection.run_for_each = lambda self, *many: self.cursor().executemany(*many)


SWITCHES = {
    "no-libpq": _leave_libpq,
    "no-publisher": lambda: setattr(RedisQueue, "add_without_waiting", RedisQueue.add),
    "no-bursts": lambda: setattr(BurstHandler, "is_as_built", False),
}
