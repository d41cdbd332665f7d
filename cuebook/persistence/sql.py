"""Spells the few phrases in which SQLite and PostgreSQL differ, so that SQL is written once.

A batch travels as one JSON parameter: it costs a single round trip whatever its size.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles


def pack(batch: object) -> str:
    """Encode a batch as the one JSON parameter that `rows` and `among_list` read."""
    return orjson.dumps(batch).decode()


@dataclass(frozen=True)
class Dialect:
    """Spells phrases for PostgreSQL, or else for SQLite."""

    postgres: bool

    @property
    def now(self) -> str:
        """Spell the database's time in milliseconds.

        It is not `now()`, which stands still for a whole transaction.
        """
        return self._milliseconds("statement_timestamp()")

    @property
    def began(self) -> str:
        """Spell the time at which the transaction began. SQLite knows only `now`."""
        return self._milliseconds("transaction_timestamp()")

    def _milliseconds(self, on_postgres: str) -> str:
        if self.postgres:
            return f"CAST(floor(date_part('epoch', {on_postgres}) * 1000) AS bigint)"
        return "CAST(round((julianday('now') - 2440587.5) * 86400000) AS integer)"

    @property
    def skip_locked(self) -> str:
        """Spell the clause that locks the rows read, and passes over those already locked."""
        return "FOR UPDATE SKIP LOCKED" if self.postgres else ""

    def among(self, query: str) -> str:
        """Spell `IN` so that PostgreSQL answers from the index whatever its statistics say."""
        return f"= ANY(ARRAY({query}))" if self.postgres else f"IN ({query})"

    def among_list(self, parameter: str, kind: str = "bigint") -> str:
        """Spell `IN` over a parameter that holds a JSON list."""
        if self.postgres:
            items = f"json_array_elements_text(CAST(:{parameter} AS json))"
            return self.among(f"SELECT CAST({items} AS {kind})")
        return self.among(f"SELECT value FROM json_each(:{parameter})")

    def rows(self, parameter: str, **columns: str) -> str:
        """Spell a list of JSON objects as a table, named like its parameter."""
        if self.postgres:
            typed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
            return f"json_to_recordset(CAST(:{parameter} AS json)) AS {parameter}({typed})"
        fields = ", ".join(f"json_extract(value, '$.{name}') AS {name}" for name in columns)
        return f"(SELECT {fields} FROM json_each(:{parameter})) AS {parameter}"


_DIALECTS = {"postgresql": Dialect(postgres=True), "sqlite": Dialect(postgres=False)}


# When PostgreSQL started, in microseconds. It is no float, which drivers round.
SERVER_START = "CAST(date_part('epoch', pg_postmaster_start_time()) * 1e6 AS bigint)"

# The execution option by which an engine offers a faster way to run several statements.
RUNNER = "cuebook_runner"

# The execution option by which a statement on a host's connection asks to be prepared.
PREPARE = "cuebook_prepare"

# The execution option by which a statement says that nobody reads its rows, or their count.
UNREAD = "cuebook_unread"


class Statement:
    """Decorates a function that spells out SQL, and runs the spelling that a connection needs."""

    def __init__(self, spell: Callable[[Dialect], str], *, prepare: bool = False) -> None:
        self.text = {name: spell(dialect) for name, dialect in _DIALECTS.items()}
        self._clause = sa.text(self.text["postgresql"]).execution_options(**{PREPARE: prepare})

    def __call__(self, connection: sa.Connection, /, **values: object) -> Sequence[Any]:
        return run_together(connection, [(self, values)])[0]

    def execute(self, connection: sa.Connection, values: Mapping[str, object]) -> Sequence[Any]:
        """Run it through SQLAlchemy. sqlite3 takes named parameters as they are written."""
        if connection.dialect.name == "sqlite":
            result = connection.exec_driver_sql(self.text["sqlite"], values)
        else:
            result = connection.execute(self._clause, values)
        return result.all() if result.returns_rows else ()


Bound = tuple[Statement, Mapping[str, object]]


def run_together(connection: sa.Connection, statements: Sequence[Bound]) -> Sequence[Sequence[Any]]:
    """Return each statement's rows. On our own pools, that is one round trip and one commit."""
    if (run := connection.get_execution_options().get(RUNNER)) is None:
        return [statement.execute(connection, values) for statement, values in statements]
    texts = [(statement.text["postgresql"], values) for statement, values in statements]
    results: Sequence[Sequence[Any]] = run(connection, texts)
    return results


def can_work_while_waiting(connection: sa.Connection) -> bool:
    """Say whether `while_waiting` does anything on this connection."""
    return hasattr(connection.connection.driver_connection, "meanwhile")


@contextmanager
def while_waiting(connection: sa.Connection, work: Callable[[], object]) -> Iterator[None]:
    """Have `work` called once statements are on their way, if the connection can do that.

    It must not raise, since their replies are still to be read.
    """
    if not can_work_while_waiting(connection):
        yield
        return
    raw: Any = connection.connection.driver_connection
    raw.meanwhile = work
    try:
        yield
    finally:
        raw.meanwhile = None


class Now(sa.FunctionElement[int]):
    """Stands for the database's clock, for statements built with SQLAlchemy."""

    type = sa.BigInteger()
    inherit_cache = True


@compiles(Now)
def _spell_now(element: Now, compiler: sa.Compiled, **options: object) -> str:
    return _DIALECTS[compiler.dialect.name].now


# For a statement that reads many rows: PostgreSQL works a bare `Now()` out again for each.
NOW_ONCE = sa.select(Now()).scalar_subquery()


def now(connection: sa.Connection) -> int:
    """Return the database's time, in milliseconds since 1970."""
    return connection.execute(sa.select(Now())).scalar_one()


def upsert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Begin an insert that can take an `ON CONFLICT` clause."""
    if connection.dialect.name == "postgresql":
        return postgresql.insert(table)
    return sqlite.insert(table)
