"""Cuebook's log lines. They go through `logging`, so a host's own set-up decides where to."""

import logging
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, TextIO

from cuebook.model.errors import CuebookError, LedgerUnavailable, SchemaMismatch

logger = logging.getLogger("cuebook")

# The job that this thread or task runs, whose IDs go into each line that is logged there.
running: ContextVar[Any] = ContextVar("cuebook_job", default=None)

_queue: ContextVar["LogQueue | None"] = ContextVar("cuebook_log_queue", default=None)

_GATHER = 0.02  # seconds in which lines gather, to be written together
_MOST_WAITING = 50_000
_LONGEST_WRITE = 3500  # characters; a pipe that processes share takes only 4 KiB in one piece


class Lines(NamedTuple):
    """Holds lines that differ only in their fields' values, of which each has a row."""

    level: int
    event: str
    names: tuple[str, ...]
    rows: Sequence[tuple[object, ...]]
    at: float


def log(level: int, event: str, **fields: object) -> None:
    """Log an event. Fields are IDs, names and numbers: never arguments, keys or an error's text."""
    log_each(level, event, tuple(fields), [tuple(fields.values())])


def log_each(
    level: int, event: str, names: tuple[str, ...], rows: Sequence[tuple[object, ...]]
) -> None:
    """Log an event once for each row of values, which is much cheaper than one at a time."""
    if logger.isEnabledFor(level):
        lines = Lines(level, event, names, rows, time.time())
        if (queue := _queue.get()) is None:
            _emit(lines)
        else:
            queue.put(lines)


def _emit(lines: Lines) -> None:
    level, event, names, rows, at = lines
    for row in rows:
        fields = dict(zip(names, row, strict=True))
        pairs = "".join([f" {name}={value}" for name, value in fields.items()])
        # Not `logger.log`, which would walk the stack only to find this function.
        record = logger.makeRecord(logger.name, level, __file__, 0, "%s%s", (event, pairs), None)
        record.created, record.cuebook = at, {"event": event, **fields}
        logger.handle(record)


def _emit_all(burst: list[Lines]) -> None:
    """Log the lines in order. Warnings and errors always become records, for error trackers."""
    handler = _only_handler()
    for level, alike in groupby(burst, attrgetter("level")):
        if handler is not None and level <= logging.INFO:
            with suppress(Exception):
                handler.write_burst(list(alike))
            continue
        for lines in alike:
            for row in lines.rows:
                with suppress(Exception):  # a host's filter may raise
                    _emit(lines._replace(rows=[row]))


def _only_handler() -> "BurstHandler | None":
    """Return Cuebook's own handler, if nothing of the host's would see or change a record."""
    match logging.getLogger().handlers:
        case [BurstHandler(level=logging.NOTSET, filters=[]) as handler]:
            is_plain = logging.getLogRecordFactory() is logging.LogRecord
            is_hosts = logger.handlers or logger.filters or logger.disabled or not logger.propagate
            return handler if is_plain and not is_hosts and handler.is_as_built else None
    return None


class LogQueue:
    """Writes the lines of a worker's own threads, so that a blocked log stops none of them."""

    def __init__(self) -> None:
        self._lines: list[Lines] = []
        self._count = self._dropped = 0
        self._lock = threading.RLock()  # a finalizer may log
        self._waiting = threading.Event()
        self._closed = False
        self._writer = threading.Thread(target=self._write, name="cuebook-logs", daemon=True)

    def start(self) -> None:
        """Begin writing."""
        self._writer.start()

    def spawn(self, name: str, target: Callable[[], object]) -> threading.Thread:
        """Start a thread whose log lines come here."""

        def run() -> None:
            _queue.set(self)
            target()

        thread = threading.Thread(target=run, name=f"cuebook-{name}", daemon=True)
        thread.start()
        return thread

    def put(self, lines: Lines) -> None:
        """Take some lines, or count them as dropped if too many are waiting."""
        if self._closed:
            return _emit(lines)
        with self._lock:
            if self._count >= _MOST_WAITING:
                self._dropped += len(lines.rows)
            else:
                self._count += len(lines.rows)
                self._lines.append(lines)
        if not self._waiting.is_set():
            self._waiting.set()
        return None

    def close(self, timeout: float) -> None:
        """Write what is waiting, unless the log stays blocked."""
        self._closed = True
        self._waiting.set()
        if self._writer.is_alive():
            self._writer.join(timeout)

    def _write(self) -> None:
        while self._lines or not self._closed:
            self._waiting.wait()
            if not self._closed:
                time.sleep(_GATHER)
                self._waiting.clear()
            with self._lock:
                burst, self._lines, self._count = self._lines, [], 0
            _emit_all(burst)
            with self._lock:
                dropped, self._dropped = self._dropped, 0
            if dropped:
                log(logging.WARNING, "lines were dropped while the log was blocked", lines=dropped)
            if self._closed:
                self._waiting.set()


def error_fields(error: BaseException) -> dict[str, str]:
    """What failed and where. The message may quote personal data, so the ledger alone has it."""
    fields = {"error": type(error).__name__}
    if isinstance(error, LedgerUnavailable | SchemaMismatch):
        return fields | {"reason": str(error)}
    if isinstance(error, CuebookError):
        fields["code"] = error.code
    for frame, line in traceback.walk_tb(error.__traceback__):
        fields["at"] = f"{frame.f_globals.get('__name__')}:{line}"
    return fields


class LineFormatter(logging.Formatter, ABC):
    """A formatter that can also do without a record."""

    @abstractmethod
    def format_lines(self, lines: Lines) -> list[str]:
        """Return Cuebook's own lines as `format` would."""


class BurstHandler(logging.StreamHandler[TextIO]):
    """Can write many lines at once and without records, which cost as much as a small job."""

    def __init__(self, formatter: LineFormatter) -> None:
        super().__init__()
        self.formatter = self._own = formatter

    @property
    def is_as_built(self) -> bool:
        """Whether it still has the formatter that it was made with."""
        return self.formatter is self._own

    def write_burst(self, burst: Sequence[Lines]) -> None:
        """Write the lines, several at a time, since each write gives up the GIL."""
        texts = [text for lines in burst for text in self._own.format_lines(lines)]
        at_once = max(_LONGEST_WRITE // max(map(len, texts)), 1)
        for start in range(0, len(texts), at_once):
            with self.lock or nullcontext():
                self.stream.write("\n".join(texts[start : start + at_once]) + "\n")
                self.stream.flush()
