"""Builds SQL that reads the same on PostgreSQL and SQLite."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Final, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from cuebook import Cuebook
from cuebook.actors.common import checks

T = TypeVar("T")
Query = TypeVar("Query", bound=sa.Select[*tuple[Any, ...]])

Row = sa.Row[*tuple[Any, ...]]

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    Transaction = Session | sa.Connection
else:  # the ORM is slow to import, and only hosts use it
    Transaction = Any

CHUNK = 1000  # values in one statement

# These packages lock a row and then read others, which must be as they are by then.
ISOLATION: Final = "read committed"


class Moment(sa.TypeDecorator[datetime]):
    """Stores a time, and reads it back in UTC, because SQLite drops the zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        """Convert a time to UTC on its way in."""
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        """Give a time its zone on its way out."""
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Word(sa.TypeDecorator[StrEnum]):
    """Stores an enum as plain text, so that a new value needs no migration."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, kind: type[StrEnum]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: StrEnum | None, dialect: sa.Dialect) -> str | None:
        """Turn a member into its text, and refuse anything else."""
        return value and self.kind(value).value

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> StrEnum | None:
        """Turn stored text into its member."""
        return self.kind(value) if value else None


def as_value(kind: Callable[..., T], row: Row, **more: object) -> T:
    """Build a dataclass from the columns of the same names, and from `more`."""
    stored = row._mapping
    return kind(**{f.name: stored[f.name] for f in fields(kind) if f.name in stored}, **more)  # type: ignore[arg-type]


def find_row(
    connection: sa.Connection, table: sa.Table, what: str, id: str, *, lock: bool = False
) -> Row:
    """Return the row with this ID, perhaps locked, or raise `NotFound`."""
    query = table.select().filter_by(id=checks.name(f"the {what}'s ID", id))
    if (row := connection.execute(query.with_for_update() if lock else query).first()) is None:
        raise checks.NotFound(f"there is no {what} {id!r}")
    return row


def newest_first(
    connection: sa.Connection, query: Query, table: sa.Table, before: str | None
) -> Query:
    """Order a query of this table, and have it begin after the row whose ID is `before`."""
    query = query.order_by(table.c.created_at.desc(), table.c.id.desc())
    if before is None:
        return query
    last = table.alias()
    its_time = sa.select(last.c.created_at).where(last.c.id == checks.name("before", before))
    if connection.scalar(its_time) is None:
        raise checks.NotFound(f"there is no {before!r} to list from")
    # Compared in the database, since SQLite holds times as text of more than one length.
    place = sa.tuple_(its_time.scalar_subquery(), sa.literal(before))
    return query.where(sa.tuple_(table.c.created_at, table.c.id) < place)


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split values into as many as one statement may take."""
    return (values[start : start + CHUNK] for start in range(0, len(values), CHUNK))


def privately(
    connection: sa.Connection, statement: sa.Executable
) -> sa.CursorResult[*tuple[Any, ...]]:
    """Run a statement that has an address or text in it, without caching it.

    SQLAlchemy's cache would keep those values alive.
    """
    return connection.execute(statement, execution_options={"compiled_cache": None})


def now(connection: sa.Connection) -> datetime:
    """Return the database's time."""
    return connection.execute(sa.select(sa.func.now(type_=Moment))).scalar_one()


def precise_now(connection: sa.Connection) -> sa.ColumnElement[datetime]:
    """Build the database's time to the millisecond or better. SQLite's own has whole seconds."""
    if connection.dialect.name == "sqlite":
        return sa.func.strftime("%Y-%m-%d %H:%M:%f000", "now", type_=Moment)
    return sa.func.now(type_=Moment)


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Begin an insert that has ON CONFLICT, on either database."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def transaction(book: Cuebook, session: object = None) -> AbstractContextManager[sa.Connection]:
    """Join the caller's transaction, or begin one at the isolation that these packages need."""
    return book.transaction(session, isolation=ISOLATION)
