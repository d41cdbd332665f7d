"""Runs the engine's hand-written statements straight on libpq, several in one round trip.

They carry only text, whole numbers and flags, and a worker makes thousands a second. The hosts'
statements for completions go the same way, once SQLAlchemy has compiled them. This is the one file
that uses psycopg's and SQLAlchemy's private names. `./dev bench internals` measures what that
gains, and tests/engine/test_libpq.py fails when they change.
"""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import RV, PQGen, Transformer
from psycopg.generators import execute, fetch_many, send
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

REPLY_TIMEOUT = 10.0

Rows = list[tuple[Any, ...]]
Statements = Sequence[tuple[str, Mapping[str, object]]]

_PARAMETER = re.compile(r":(\w+)")
_DONE = (ExecStatus.TUPLES_OK, ExecStatus.COMMAND_OK)
_BAD_CAST = b"22P02"
_RUNS_BEFORE_PREPARING = 2
_PLANS_KEEP = 1.0  # seconds


class _Places(dict[str, str]):
    """Numbers a statement's parameters as they are met."""

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, f"${len(self) + 1}")


class LibpqConnection(psycopg.Connection[Any]):
    """A psycopg connection that can also run statements with named parameters, directly."""

    has_own_session = False  # so it may prepare statements
    has_plans = False  # it is a host's, and has prepared some
    _planned_at = 0.0
    needs_begin = False  # on their own, its statements would not run at READ COMMITTED
    meanwhile: Callable[[], object] | None = None  # is called once they are on their way
    _check: tuple[Statements, Exception] | None = None  # goes with the next commit

    def run(self, statements: Statements) -> list[Rows]:
        """Return each statement's rows. Outside a transaction, they commit together."""
        return [self._rows(result) for result in _checked(self._send(statements))]

    def _send(self, statements: Statements) -> list[PGresult]:
        pgconn, ready = self.pgconn, [self._ready(*statement) for statement in statements]
        if together := len(ready) > 1 or self.meanwhile is not None:
            pgconn.enter_pipeline_mode()
        for name, text, arguments in ready:
            if name is None:
                pgconn.send_query_params(text, arguments)
            else:
                pgconn.send_query_prepared(name, arguments)
        return self.wait(self._sync_pipeline() if together else execute(pgconn))

    def run_for_each(self, statement: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Run a statement with `%(name)s` parameters once for each row, and drop what it returns.

        The rows leave in one write to the socket, where psycopg's `executemany` makes one for each.
        """
        places, dumper = _Places(), psycopg.adapt.Transformer(self)
        text, pgconn = (statement % places).encode(), self.pgconn
        wanted, dumped = [psycopg.adapt.PyFormat.AUTO] * len(places), []
        for row in rows:
            values = dumper.dump_sequence([row[name] for name in places], wanted)
            dumped.append((values, dumper.types, dumper.formats))
        with self._closing_on_error():
            pgconn.enter_pipeline_mode()
            for types, alike in groupby(dumped, itemgetter(1)):
                pgconn.send_prepare(b"", text, types)
                for values, _, formats in alike:
                    pgconn.send_query_prepared(b"", values, formats)
            results = self.wait(self._sync_pipeline())
        _checked(results)

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        """Close the connection if the block fails, since replies would be out of step."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def check_at_commit(self, text: str, values: Mapping[str, object], refusal: Exception) -> bool:
        """Have a statement sent with the commit, if a transaction is open, and say whether it is.

        The statement stops the commit by a cast that fails, and `commit` then raises `refusal`.
        """
        if is_open := self.pgconn.transaction_status == TransactionStatus.INTRANS:
            self._check = [(text, values), ("COMMIT", {})], refusal
            self.has_plans = self.has_own_session
        return is_open

    def commit(self) -> None:
        """Commit, or raise. PostgreSQL answers a failed transaction's COMMIT with no error."""
        if self.pgconn.transaction_status == TransactionStatus.INERROR:
            self.rollback()
            raise psycopg.errors.InFailedSqlTransaction(
                "nothing was committed, because a statement of this transaction had failed"
            )
        if self._check is None:
            return super().commit()
        (statements, refusal), self._check = self._check, None
        with self._closing_on_error():
            results = self._send(statements)
        if results[0].status not in _DONE:
            self.rollback()
            if results[0].error_field(DiagnosticField.SQLSTATE) == _BAD_CAST:
                raise refusal
        _checked(results)
        return None

    def rollback(self) -> None:
        """Roll back, and forget what was to go with the commit."""
        self._check = None
        super().rollback()

    def renew_plans(self) -> None:
        """Have the server plan afresh now and then, since a table may have outgrown its plan."""
        if self.has_plans and time.monotonic() - self._planned_at > _PLANS_KEEP:
            self.pgconn.send_query(b"DISCARD PLANS")
            _checked(self.wait(execute(self.pgconn)))
            self._planned_at = time.monotonic()

    def _rows(self, result: PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None, set_loaders=False)
        return rows

    @cached_property
    def _loader(self) -> Transformer:
        return psycopg.adapt.Transformer(self)

    @cached_property
    def _names(self) -> dict[bytes, bytes]:
        return {}

    @cached_property
    def _runs(self) -> Counter[bytes]:
        return Counter()

    def _ready(
        self, statement: str, values: Mapping[str, object]
    ) -> tuple[bytes | None, bytes, list[bytes | None]]:
        text, parameters = _numbered(statement)
        if (name := self._names.get(text)) is None and self.has_own_session:
            self._runs[text] += 1
            if self._runs[text] > _RUNS_BEFORE_PREPARING:
                # Named by its text, so that a session shared through a pooler never runs another.
                name = b"cuebook_" + hashlib.sha256(text).hexdigest()[:32].encode()
                self.pgconn.send_prepare(name, text)
                _checked(self.wait(execute(self.pgconn)))
                self._names[text] = name
        return (
            name,
            text,
            [
                None if (value := values[parameter]) is None else _to_text(value)
                for parameter in parameters
            ],
        )

    def _sync_pipeline(self) -> PQGen[list[PGresult]]:
        pgconn, results = self.pgconn, list[PGresult]()
        pgconn.pipeline_sync()
        yield from send(pgconn)
        if self.meanwhile is not None:
            self.meanwhile()
        while pgconn.status == ConnStatus.OK:
            results += yield from fetch_many(pgconn)
            if results and results[-1].status == ExecStatus.PIPELINE_SYNC:
                pgconn.exit_pipeline_mode()
                return results[:-1]
        _checked(results)
        raise psycopg.OperationalError("the connection was lost before the commit was confirmed")

    def _deallocate(self, name: bytes | None) -> PQGen[None]:
        """Forget our prepared statements when psycopg drops them all, as after a rollback."""
        if name is None:
            self._names.clear()
        return super()._deallocate(name)


class ImpatientConnection(LibpqConnection):
    """Gives up on a server that keeps the socket open and says nothing."""

    patience: float | None = None  # in place of the usual timeout

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        patience = self.patience or REPLY_TIMEOUT
        try:
            return super().wait(gen, interval, patience if timeout is None else timeout)
        except psycopg.errors._WaitTimeout:
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=1)  # one that waits for a lock would not notice the close
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no reply in {patience:g} seconds") from None


def run_statements(connection: sa.Connection, statements: Statements) -> list[Rows]:
    """Run statements on a SQLAlchemy connection whose driver's is a `LibpqConnection`."""
    raw: Any = connection.connection.driver_connection
    try:
        results: list[Rows] = raw.run(statements)
    except BaseException as error:
        if not raw.closed and raw.pgconn.pipeline_status:  # replies would be out of step
            raw.close()
        # As for its own statements: wraps the error, and after a disconnect renews the whole pool.
        connection._handle_dbapi_exception(error, statements[0][0], None, None, None)
    return results


def _checked(results: list[PGresult]) -> list[PGresult]:
    """Raise the first error among all results. One at an implicit commit follows the rows."""
    for result in results:
        if result.status not in _DONE:
            raise psycopg.errors.error_from_result(result)
    return results


@cache
def _numbered(statement: str) -> tuple[bytes, list[str]]:
    names = list(dict.fromkeys(_PARAMETER.findall(statement)))
    return _PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", statement).encode(), names


def _to_text(value: object) -> bytes:
    text = value if isinstance(value, str) else str(value)
    if "\0" in text:  # libpq would cut the text there
        raise psycopg.DataError("PostgreSQL cannot store a NUL")
    return text.encode()
