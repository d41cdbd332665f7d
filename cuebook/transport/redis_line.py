"""Sends a command to Redis without waiting, and reads its reply before sending the next."""

import os
import threading
import weakref
from typing import Any

import redis


class Line:
    """So a failure shows one command late. That suits tickets, which the relay makes up for."""

    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool = pool
        self._reset()
        _lines.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._connection: Any = self._pool.connection_class(**self._pool.connection_kwargs)
        self._unanswered = False

    def send(self, *command: Any) -> None:
        with self._lock:
            self._read_reply()
            self._connection.send_command(*command)
            self._unanswered = True

    def close(self) -> None:
        with self._lock:
            self._connection.disconnect()
            self._unanswered = False

    def _read_reply(self) -> None:
        if self._unanswered:
            self._unanswered = False
            try:
                self._connection.read_response()
                self._connection.can_read()  # raises if the server has hung up since
            except redis.ConnectionError:
                self._connection.disconnect()  # sending connects again, or fails


_lines: weakref.WeakSet[Line] = weakref.WeakSet()


def _forget_parents_connections() -> None:
    for line in _lines:
        line._reset()


os.register_at_fork(after_in_child=_forget_parents_connections)
