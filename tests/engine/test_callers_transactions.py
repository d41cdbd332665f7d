"""A change is all or nothing on any connection of a caller's, and leaves its savepoints alone."""

import asyncio
import re
import sqlite3
from contextlib import closing, contextmanager, suppress

import dramatiq
import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from cuebook import InvalidInput, LedgerUnavailable, Permanent, WrongState
from tests.support.backends import only
from tests.support.waiting import reaches

both = only("sqlite", "postgres")


@pytest.fixture
def doomed(book):
    @book.actor
    def doomed(name):
        raise Permanent("no")

    return doomed


@pytest.fixture
def refused_batch(book, doomed):
    """Its last message would revive a job that has been erased."""
    with book.worker():
        failed = reaches(book, doomed.send_with_options(args=("old",), key="k"), "failed")
    book.jobs.erase(failed.id)
    return [doomed.message("good"), doomed.message_with_options(args=("x",), key="k", revive=True)]


@contextmanager
def hosts_connection(book, **options):
    with sa.create_engine(book.engine.url, poolclass=sa.NullPool, **options).connect() as each:
        yield each


def waiting(book):
    return sorted(job.args[0] for job in book.jobs.list(state="waiting"))


@both
@pytest.mark.parametrize("as_driver", [False, True])
def test_the_host_s_savepoint_rolls_back_around_a_hook_that_raised(book, as_driver):
    actor = book.actor(lambda name: None, actor_name="work", on_change=lambda *_: 1 / 0)
    sent = actor.send("kept")
    with book.transaction() as connection, connection.begin_nested() as savepoint:
        connection.exec_driver_sql("CREATE TABLE written (n integer)")
        session = connection.connection.driver_connection if as_driver else connection
        book.jobs.cancel(sent.message_id, session=session)
        savepoint.rollback()
    assert not sa.inspect(book.engine).has_table("written")
    assert waiting(book) == ["kept"]


@both
@pytest.mark.parametrize("kind", ["book's", "host's", "driver's"])
def test_a_refused_revival_stores_none_of_its_batch(book, doomed, refused_batch, kind):
    connect = book.engine.connect() if kind == "book's" else hosts_connection(book)
    with connect as connection, connection.begin():
        session = connection.connection.driver_connection if kind == "driver's" else connection
        with pytest.raises(WrongState, match="erased"):
            doomed.send_many(refused_batch, session=session)
        doomed.send_with_options(args=("after",), session=session)
    assert waiting(book) == ["after"]


@both
def test_a_batch_that_may_revive_is_rolled_back_with_its_transaction(book, doomed):
    assert waiting(book) == []
    batch = [doomed.message_with_options(args=(key,), key=key, revive=True) for key in "ab"]
    with hosts_connection(book) as connection:
        doomed.send_many(batch, session=connection)
        connection.rollback()
    assert waiting(book) == []


@both
def test_an_engine_that_is_derived_from_the_book_s_is_joined_before_its_first_write(book, doomed):
    with Session(book.engine.execution_options(logging_token="web")) as session:
        doomed.send_with_options(args=("rolled back",), session=session)
        session.rollback()
    assert waiting(book) == []


@both
def test_a_refused_revival_stores_none_in_autocommit_mode(book, doomed, refused_batch):
    with hosts_connection(book, isolation_level="AUTOCOMMIT") as connection:
        with pytest.raises(WrongState, match="erased"):
            doomed.send_many(refused_batch, session=connection)
        doomed.send_with_options(args=("after",), session=connection)
        assert waiting(book) == ["after"]


@only("sqlite")
def test_a_host_s_unfinished_write_is_kept_in_autocommit_mode(book, doomed):
    assert waiting(book) == []
    with hosts_connection(book, isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer)")
        for (n,) in connection.exec_driver_sql("INSERT INTO orders VALUES (1), (2) RETURNING id"):
            doomed.send_many([doomed.message(n), doomed.message(-n)], session=connection)
        assert connection.exec_driver_sql("SELECT count(*) FROM orders").scalar() == 2
    assert waiting(book) == [-2, -1, 1, 2]


@only("postgres")
def test_a_large_batch_that_is_refused_stores_none_though_the_connection_autocommits(book, doomed):
    with book.transaction() as connection:
        connection.exec_driver_sql("ALTER TABLE cuebook_jobs ADD CHECK (priority <> 77)")
    batch = [*map(doomed.message, range(1500)), doomed.message_with_options(args=(0,), priority=77)]
    connection = book.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
    with connection, pytest.raises(sa.exc.IntegrityError):
        doomed.send_many(batch, session=connection)
    assert waiting(book) == []


@both
def test_a_connection_that_autocommits_is_joined_only_once_it_has_begun(book, doomed):
    assert waiting(book) == []
    with hosts_connection(book, isolation_level="AUTOCOMMIT") as connection:
        doomed.send_with_options(args=("alone",), session=connection)
        connection.rollback()
        sa.event.listen(connection, "begin", lambda each: each.exec_driver_sql("BEGIN"))
        doomed.send_with_options(args=("rolled back",), session=connection)
        connection.exec_driver_sql("ROLLBACK")
    assert waiting(book) == ["alone"]


@pytest.mark.parametrize(
    ("backend", "driver"),
    [
        ("sqlite", "sqlite+aiosqlite"),
        ("postgres", "postgresql+psycopg"),
        ("postgres", "postgresql+asyncpg"),
    ],
    indirect=["backend"],
)
def test_an_async_session_that_autocommits_is_joined_only_once_it_has_begun(book, doomed, driver):
    async def produce():
        url = book.engine.url.set(drivername=driver)
        engine = create_async_engine(url, isolation_level="AUTOCOMMIT")
        async with AsyncSession(engine) as session:
            group = dramatiq.group([doomed.message("one"), doomed.message("two")])
            await book.asend(group, session=session)
            await session.execute(sa.text("BEGIN"))
            await doomed.asend_with_options(args=("rolled back",), session=session)
            await session.execute(sa.text("ROLLBACK"))
        await engine.dispose()

    assert waiting(book) == []
    asyncio.run(produce())
    assert waiting(book) == ["one", "two"]


@both
@pytest.mark.parametrize("kind", ["plain", "autocommit", "savepoint"])
def test_a_job_is_locked_from_its_reading_until_its_change(book, doomed, kind):
    options = {"isolation_level": "AUTOCOMMIT"} if kind == "autocommit" else {}
    sent, was_locked = doomed.send("any"), []

    def is_locked():
        if book.engine.name == "sqlite":
            with closing(sqlite3.connect(book.engine.url.database, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError:
                    return True
                return False
        with hosts_connection(book) as other:
            free = other.exec_driver_sql("SELECT 1 FROM cuebook_jobs FOR UPDATE SKIP LOCKED")
            return free.all() == []

    def look(connection, cursor, statement, *rest):
        if re.match(r"INSERT INTO \S*cuebook_", statement):  # the first write, of the action
            was_locked.append(is_locked())

    sa.event.listen(sa.Engine, "before_cursor_execute", look)
    try:
        with hosts_connection(book, **options) as connection, connection.begin():
            if kind == "savepoint":  # with which SQLite begins a transaction, but takes no lock
                connection.begin_nested()
            book.jobs.cancel(sent.message_id, session=connection)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", look)
    assert set(was_locked) == {True}


@both
@pytest.mark.parametrize("level", ["AUTOCOMMIT", "autocommit"])
def test_the_book_s_engine_needs_no_commit_in_autocommit_mode(book, doomed, refused_batch, level):
    with book.engine.execution_options(isolation_level=level).connect() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer)")
        doomed.send_with_options(args=("one",), session=connection)
        doomed.send_many([doomed.message("two"), doomed.message("three")], session=connection)
        with pytest.raises(WrongState, match="erased"):
            doomed.send_many(refused_batch, session=connection)
    with book.engine.connect() as connection:  # the same one, which no longer autocommits
        doomed.send_with_options(args=("rolled back",), session=connection)
    assert waiting(book) == ["one", "three", "two"]
    assert sa.inspect(book.engine).has_table("orders")


@pytest.fixture(params=["raises", "raises another", "exits", "ignores", "writes again", "bypasses"])
def insert_twice(request):
    """Gives a hook that makes SQLite roll back, in each way that it may treat the error."""

    def hook(connection, record):
        statement = "INSERT OR ROLLBACK INTO orders VALUES (1), (1)"
        if request.param == "bypasses":
            connection.connection.driver_connection.execute(statement)
        try:
            connection.exec_driver_sql(statement)
        except sa.exc.IntegrityError:
            if request.param == "raises":
                raise
            if request.param == "raises another":
                raise ValueError("twice") from None
            if request.param == "exits":
                raise SystemExit from None
            if request.param == "writes again":
                connection.exec_driver_sql("INSERT INTO orders VALUES (2)")

    hook.exits = request.param == "exits"
    return hook


@only("sqlite")
@pytest.mark.parametrize("kind", ["host's", "driver's", "autocommit"])
def test_the_caller_is_told_when_a_hook_makes_sqlite_roll_back(book, kind, insert_twice):
    sent = book.actor(lambda name: None, actor_name="work", on_change=insert_twice).send("kept")
    with book.transaction() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer PRIMARY KEY)")
    options = {"isolation_level": "AUTOCOMMIT"} if kind == "autocommit" else {}
    with hosts_connection(book, **options) as connection, connection.begin():
        session = connection.connection.driver_connection if kind == "driver's" else connection
        told = pytest.raises(LedgerUnavailable, match="made SQLite roll back")
        with pytest.raises(SystemExit) if insert_twice.exits and kind == "driver's" else told:
            book.jobs.cancel(sent.message_id, session=session)
    assert waiting(book) == ["kept"]


@both
def test_the_book_s_transaction_rolls_back_though_its_engine_autocommits(book, doomed):
    book.engine.update_execution_options(isolation_level="AUTOCOMMIT")
    with suppress(ZeroDivisionError), book.transaction():
        doomed.send("rolled back")
        raise ZeroDivisionError
    assert waiting(book) == []


@only("sqlite")
def test_a_job_is_not_changed_where_its_hook_could_not_run(book):
    sent = book.actor(lambda name: None, actor_name="work", on_change=lambda *_: None).send("kept")
    with book.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer)")
        with connection.exec_driver_sql("INSERT INTO orders VALUES (1), (2) RETURNING id") as rows:
            with pytest.raises(InvalidInput, match="unfinished write"):
                book.jobs.cancel(sent.message_id, session=connection)
            assert rows.scalars().all() == [1, 2]
    assert (waiting(book), book.actions.list(sent.message_id)) == (["kept"], [])


@only("sqlite")
def test_a_locking_read_takes_the_write_lock_though_another_engine_ran_it_first(book):
    query = sa.select(sa.literal_column("'locking read'")).with_for_update()
    with book.broker.ledger.database.short_pool.read() as connection:
        connection.execute(query)
    with book.transaction() as connection:
        connection.execute(query)
        assert connection.connection.driver_connection.in_transaction


@only("sqlite")
@pytest.mark.parametrize("by", ["worker", "operator"])
def test_a_hook_that_makes_sqlite_roll_back_our_transaction_holds_its_job(book, by, insert_twice):
    @book.actor(on_change=insert_twice)
    def refuse():
        raise Permanent("no")

    with book.transaction() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer PRIMARY KEY)")
    sent = refuse.send()
    if by == "operator" and insert_twice.exits:
        with pytest.raises(SystemExit):  # which leaves the job to the worker
            book.jobs.cancel(sent.message_id)
    elif by == "operator":
        book.jobs.cancel(sent.message_id)
    with book.worker():
        assert reaches(book, sent, "held").error.startswith("on_change made SQLite roll back")


@both
@pytest.mark.parametrize("stop", [SystemExit, KeyboardInterrupt])
def test_an_exit_during_a_hook_s_statement_reaches_the_caller_and_changes_nothing(book, stop):
    def interrupt(*_):
        raise stop  # as a signal's handler does

    def hook(connection, record):
        sa.event.listen(connection, "after_cursor_execute", interrupt, once=True)
        connection.exec_driver_sql("INSERT INTO orders VALUES (1)")

    with book.transaction() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id integer)")
    sent = book.actor(lambda name: None, actor_name="work", on_change=hook).send("kept")
    with pytest.raises(stop):
        book.jobs.cancel(sent.message_id)
    assert waiting(book) == ["kept"]
    with book.transaction() as connection:
        assert connection.exec_driver_sql("SELECT id FROM orders").all() == []


@only("sqlite")
def test_a_hook_that_fills_the_database_holds_its_job_as_any_error_does(book):
    def overfill(connection, record):
        pages = connection.exec_driver_sql("PRAGMA page_count").scalar_one()
        connection.exec_driver_sql(f"PRAGMA max_page_count = {pages + 100}")
        connection.exec_driver_sql("INSERT INTO orders VALUES (zeroblob(5000000))")

    with book.transaction() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (scan blob)")
    sent = book.actor(lambda: None, actor_name="work", on_change=overfill).send()
    record = book.jobs.cancel(sent.message_id)
    assert record.state == "held"
    assert record.error.startswith("on_change made SQLite roll back")
    assert "disk is full" in record.error
