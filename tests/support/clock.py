"""Clocks that skip ahead, so that no test waits out a deadline or a lease."""

import sqlite3
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from cuebook.model.clock import Clock
from cuebook.runtime.maintenance.leases import Leases
from tests.support.waiting import eventually, runtimes

STEP = 2  # seconds; a reaper takes a gap of three for an outage

# A sequence is read outside any snapshot. The search path puts this before the server's own.
SHIFTED_TIME = """
    CREATE SEQUENCE skipped_ms MINVALUE 0;
    CREATE FUNCTION public.statement_timestamp() RETURNS timestamptz STABLE LANGUAGE sql AS
        'SELECT pg_catalog.statement_timestamp() + last_value * interval ''1 ms'' FROM skipped_ms';
    ALTER DATABASE {} SET search_path = public, pg_catalog
"""


class SkippingClock(Clock):
    """Runs as the real one does, and skips ahead when told. The ledger's time does not move."""

    def __init__(self):
        self._skipped = 0.0

    @classmethod
    def of(cls, book):
        """Give one to the workers that the book starts from now on."""
        book._bridge.setup.clock = clock = cls()
        return clock

    def skip(self, seconds):
        self._skipped += seconds

    def now(self):
        return time.monotonic() + self._skipped

    def nap(self, seconds):
        return min(super().nap(seconds), 0.05)


class SharedClock(SkippingClock):
    """Skips ahead in every process of a site whose application has the line `INSTALL`.

    A file in the site's folder gains a byte for each second skipped.
    """

    INSTALL = f"import {__name__}; {__name__}.SharedClock.of(book)"

    def __init__(self, folder="."):
        self._file = Path(folder, "skipped")
        self._file.touch()

    def skip(self, seconds):
        with self._file.open("ab") as file:
            file.write(bytes(seconds))

    def now(self):
        return time.monotonic() + self._file.stat().st_size


class LedgerClock(SkippingClock):
    """Moves the ledger's time along with the workers', so that leases and delays run out too."""

    def __init__(self, book):
        super().__init__()
        self._engine, self._books, self._last_run = book.engine, [], {}
        if self._engine.name == "postgresql":
            with self._engine.begin() as connection:
                connection.exec_driver_sql(SHIFTED_TIME.format(self._engine.url.database))
        self.serve(book)

    def serve(self, book):
        """Become the clock of a book on this ledger, before that starts a worker."""
        book.broker.ledger.database.close()  # only new connections tell this time
        book._bridge.setup.clock = self
        self._books.append(book)

    def skip(self, seconds):
        """Jump ahead, as if every worker had been frozen meanwhile."""
        if self._engine.name == "postgresql":
            with self._engine.begin() as connection:
                total = round((self._skipped + seconds) * 1000)
                connection.exec_driver_sql(f"SELECT setval('skipped_ms', {total})")
        super().skip(seconds)

    def let_pass(self, seconds):
        """Go ahead in steps, at each of which every worker renews and reaps what is due."""
        for _ in range(0, seconds, STEP):
            now = self.now() + STEP
            self.skip(STEP)
            eventually(lambda now=now: self._have_all_run_since(now))

    def _have_all_run_since(self, moment):
        return all(
            self._last_run.get((runtime, task), 0) >= moment
            for book in self._books
            for runtime in runtimes(book)
            for task in ("renew", "reap")
        )

    def _noting(self, task):
        def run(leases):
            began = self.now()
            try:
                task(leases)
            finally:
                self._last_run[leases._runtime, task.__name__] = began

        return run

    def _shift_sqlite(self, raw, record):
        def julianday(now):
            return (time.time() + self._skipped) / 86400 + 2440587.5

        if isinstance(raw, sqlite3.Connection):
            raw.create_function("julianday", 1, julianday, deterministic=True)


@pytest.fixture
def ledger_clock(book, monkeypatch):
    clock = LedgerClock(book)
    for task in Leases.renew, Leases.reap:
        monkeypatch.setattr(Leases, task.__name__, clock._noting(task))
    sa.event.listen(sa.Pool, "connect", clock._shift_sqlite)
    yield clock
    sa.event.remove(sa.Pool, "connect", clock._shift_sqlite)
