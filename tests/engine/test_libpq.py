"""The engine's statements on libpq behave as they would through SQLAlchemy."""

import enum
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import dramatiq
import pytest
import sqlalchemy as sa

from cuebook import Cuebook
from cuebook.persistence.connections import libpq
from cuebook.persistence.sql import UNREAD, Statement
from tests.support.backends import only
from tests.support.waiting import reaches

pytestmark = only("postgres")

echo = Statement(
    lambda sql: "SELECT CAST(:a AS text), CAST(:n AS bigint), CAST(:a AS text) IS NULL"
)


def test_values_come_back_and_statements_outlive_a_rollback(book):
    pool = book.broker.ledger.database.short_pool

    def fail():
        with pool.transaction() as connection:
            for _ in range(4):  # so that psycopg prepares it, and has something to drop
                connection.execute(sa.select(1))
                assert echo(connection, a="مرحبا ':n'", n=2**62) == [("مرحبا ':n'", 2**62, False)]
            echo(connection, a="", n="many")

    for _ in range(2):
        with pytest.raises(sa.exc.DataError, match="bigint"):
            fail()
    with pool.read() as connection:
        with pytest.raises(sa.exc.DataError, match="NUL"):
            echo(connection, a="cut\0short", n=1)
        assert echo(connection, a=None, n=None) == [(None, None, True)]


def test_rows_that_are_sent_at_once_are_stored_as_by_executemany(book, monkeypatch):
    kinds = {"n": sa.BigInteger, "a %(b)s": sa.Text, "bytes": sa.LargeBinary, "json": sa.JSON}
    kinds |= {"at": sa.DateTime(True), "id": sa.Uuid, "sum": sa.Numeric, "list": sa.ARRAY(sa.Text)}
    table = sa.Table("mixed", sa.MetaData(), *(sa.Column(*each) for each in kinds.items()))
    table.create(book.engine)
    others = "٪ %s $1", b"\0\xff", {"a": [1]}, datetime.now(UTC), uuid4(), Decimal("0.1"), ["", "'"]
    rows = [dict(zip(kinds, (n, *others), strict=True)) for n in (1, 2, 2**20, 2**62)]
    rows.insert(2, dict.fromkeys(kinds))
    mark = sa.text("UPDATE mixed SET sum = :n % 7 WHERE n = :n AND '5%' LIKE '5%' RETURNING n")

    def stored(**options):
        with book.broker.ledger.database.short_pool.transaction() as connection:
            connection.execute(table.delete())
            for statement in table.insert(), mark:
                connection.execute(statement, rows, execution_options=options).close()
            return connection.execute(sa.select(table).order_by(table.c.n)).all()

    plain = stored()
    monkeypatch.delattr("psycopg.Cursor.executemany")
    assert stored(**{UNREAD: True}) == plain
    assert [row.sum for row in plain] == [1, 2, 4, 4, None]


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (1, "IntegrityError"),
        ("x", "DataError"),
        ("\0", "DataError"),
        (object(), "ProgrammingError"),
    ],
)
def test_one_bad_row_among_those_sent_at_once_fails_them_all(book, bad, error):
    pool, add = book.broker.ledger.database.short_pool, sa.text("INSERT INTO ids VALUES (:id)")
    with book.engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE ids (id integer PRIMARY KEY)")

    def insert(*ids):
        with pool.transaction() as connection:
            connection.execute(add, [{"id": id} for id in ids], execution_options={UNREAD: True})
            return connection.scalar(sa.text("SELECT count(*) FROM ids"))

    with pytest.raises(getattr(sa.exc, error)):
        insert(1, bad, 2)
    assert insert(*range(20_000)) == 20_000  # more than the socket's buffers hold


def test_a_lane_named_by_an_enum_and_a_float_priority_are_stored_by_value(book):
    lanes = enum.Enum("Lanes", {"MAIL": "mail"}, type=str)
    note = dramatiq.actor(print, queue_name=lanes.MAIL, priority=10.0)
    with book.worker():
        record = reaches(book, note.send(), "completed")
    assert (record.lane, record.priority) == ("mail", 15)


def test_a_hosts_own_missing_statement_is_not_taken_for_a_pooler(book):
    with book.transaction() as connection:
        with pytest.raises(sa.exc.DBAPIError), connection.begin_nested():
            connection.exec_driver_sql("DEALLOCATE absent")
        assert connection.scalar(sa.select(1)) == 1


@pytest.mark.parametrize(("pooler", "wanted"), [("", ["SELECT 1"]), ("true", [])])
def test_a_hosts_statement_is_prepared_only_if_it_asks(book, monkeypatch, pooler, wanted):
    monkeypatch.setenv("CUEBOOK_DATABASE_POOLER", pooler)
    with closing(Cuebook()) as other, other.transaction() as connection:
        for _ in range(10):
            connection.execute(sa.text("SELECT 1").execution_options(cuebook_prepare=True))
            connection.execute(sa.text("SELECT 2"))
        prepared = connection.scalars(sa.text("SELECT statement FROM pg_prepared_statements"))
        assert list(prepared) == wanted


def test_a_plan_for_a_small_table_is_not_kept_once_that_has_grown(book, monkeypatch):
    find = sa.text("SELECT n FROM grows WHERE n = 1").execution_options(cuebook_prepare=True)
    name = sa.text("SELECT name FROM pg_prepared_statements WHERE statement LIKE '%grows%'")

    def plan(connection):
        return connection.exec_driver_sql(f"EXPLAIN EXECUTE {connection.scalar(name)}").scalar()

    with book.transaction() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE grows (n int PRIMARY KEY) WITH (autovacuum_enabled = off);"
            "INSERT INTO grows VALUES (1); ANALYZE grows"
        )
    with book.transaction() as connection:
        connection.execute(find)
        connection.exec_driver_sql("INSERT INTO grows SELECT generate_series(2, 20000)")
        assert plan(connection).startswith("Seq Scan")
    monkeypatch.setattr(libpq, "_PLANS_KEEP", 0)
    with book.transaction() as connection:
        assert plan(connection).startswith("Index")
