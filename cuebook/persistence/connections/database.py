"""The ledger's database: its engines, and whose transaction a piece of work belongs in."""

import asyncio
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator, MutableSet
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy import event
from sqlalchemy.util import await_only

from cuebook.model.errors import ConfigurationError, InvalidInput, LedgerUnavailable
from cuebook.model.lanes import READ_COMMITTED
from cuebook.persistence import migrating
from cuebook.persistence.connections import callers, qualifying, sqlite
from cuebook.persistence.connections.ambient import Ambient
from cuebook.persistence.connections.atomic import in_transaction
from cuebook.persistence.connections.failures import explained
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.connections.sharing import Sharing, SharingPool
from cuebook.persistence.schema import Schema
from cuebook.persistence.sql import Bound, Statement

T = TypeVar("T")
Guard = Callable[[sa.Connection], AbstractContextManager[None]]

_OTHER_DATABASE = "session= must be connected to the ledger's own database"
_is_read_only = Statement(lambda sql: "SELECT current_setting('transaction_read_only') = 'on'")
_engines: weakref.WeakSet[sa.Engine] = weakref.WeakSet()


def _forget_parents_connections() -> None:
    for engine in _engines:
        engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_connections)


class Database:
    """Makes the engines and pools of one ledger, and finds the transaction that work belongs in."""

    def __init__(self, url: sa.URL, pooled: bool | None = None, schema: str | None = None) -> None:
        self._pooled, self._wanted_schema = pooled, schema
        self.framework: callers.Framework | None = None
        self.sharing: Sharing | None = None
        self._schema = Schema()
        self._migrating = threading.Lock()
        self.ambient = Ambient()
        self.point_at(url)

    def point_at(self, url: sa.URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.driver = sqlite if self.is_sqlite else _postgres()
        self._migrated = False
        self.schema_name = None if self.is_sqlite else self._wanted_schema
        self._found_in: str | None = None  # the schema in which our own connections find the ledger
        self._of_same_database: MutableSet[Any] = weakref.WeakSet()
        self._of_same_address: set[object] = set()
        self._maintenance = self.driver.create_engine(url, for_host=True, poolclass=sa.NullPool)
        if not self.is_sqlite:
            qualifying.qualify_engine(self._maintenance, self.schema_name)
        elif self.sharing:
            self.sharing.serve(self._maintenance)
        self.engine = self._engine(for_host=True, pool_size=16, max_overflow=16)
        self.short_pool = self.pool(16)

    def move_to(self, url: sa.URL) -> None:
        """Close our connections and use another database, keeping the engine that hosts hold."""
        engine = self.engine
        self.close()
        self.point_at(url)
        engine.__dict__ = vars(self.engine)
        self.engine = engine

    def pool(self, size: int, *, patience: float | None = None) -> Pool:
        if self.sharing:
            engine = self._engine(for_host=True)
            return SharingPool(engine, self.driver.BEGIN, self.ambient.refuse_to_block)
        engine = self._engine(
            for_host=False, pool_size=size, max_overflow=0, pool_timeout=10, pool_use_lifo=True
        )
        if patience is not None and not self.is_sqlite:
            event.listen(engine, "connect", lambda raw, _: setattr(raw, "patience", patience))
        return Pool(engine, self.driver.BEGIN, self.ambient.refuse_to_block)

    def _engine(self, *, for_host: bool, **pool: object) -> sa.Engine:
        if self.sharing:  # an idle connection would keep a test's database from being dropped
            pool = {"poolclass": sa.NullPool}
        create_engine = partial(self.driver.create_engine, self.url, for_host=for_host, **pool)
        if self.is_sqlite:
            engine: sa.Engine = create_engine(before_waiting=self.ambient.refuse_to_block)
            event.listen(engine, "checkout", self._migrate_once)
        else:
            engine = create_engine(pooled=self._pooled)
        if self.schema_name:
            qualifying.qualify_engine(engine, self.schema_name)
        if self.sharing:
            self.sharing.serve(engine)
        _engines.add(engine)
        return engine

    def add_migrations(self, package: str, folder: Path) -> None:
        self._schema.add(package, folder)
        self._migrated = False

    def migrate(self) -> None:
        schema = self._schema
        with self._migrating, explained():
            if self.is_sqlite:
                with self._maintenance.begin() as connection:
                    if schema.behind(connection):
                        if callers.lender_of(connection) is None:
                            connection.exec_driver_sql(sqlite.BEGIN)
                        schema.migrate(connection)
            else:
                create_engine = partial(self.driver.create_engine, for_host=True)
                migrating.migrate(self.url, create_engine, schema, self.schema_name)
        self._migrated, self._found_in = True, None

    def migration_sql(self) -> str:
        """Return the SQL that `migrate` would run now. This changes nothing."""
        with explained(), self._maintenance.connect() as connection:
            return self._schema.sql(connection)

    def empty(self) -> None:
        """Delete the jobs and all else that was stored since the migration. It is for tests."""
        with self.transaction() as connection:
            self._schema.empty(connection)

    def _migrate_once(self, *checkout: object) -> None:
        if not self._migrated:
            self.migrate()

    def check_schema(self, pool: Pool) -> None:
        with pool.read() as connection:
            self._schema.check(connection)

    @property
    def is_shared(self) -> bool:
        """Whether every transaction is just now a savepoint of a test's connection."""
        return bool(self.sharing and self.sharing.lend())

    def is_in_transaction(self) -> bool:
        """Whether this code is inside a transaction that its sends would join."""
        return self.ambient.is_open or bool(self.framework and self.framework.is_in_transaction())

    def in_thread(self, work: Callable[[], T]) -> Awaitable[T]:
        """Run work for a task that gave no `session=`."""
        return self.framework.in_thread(work) if self.framework else asyncio.to_thread(work)

    def callers_connection(self, session: object) -> sa.Connection | None:
        """The caller's transaction: that of `session=`, else the ambient one, else the ORM's."""
        framework = self.framework
        if session is None and (connection := self.ambient.connection) is not None:
            if connection.engine not in _engines and self._found_in:  # another book may use it too
                qualifying.qualify_connection(connection, self._found_in)
            return connection
        if framework and (session is None or framework.owns(session)):
            transaction = framework.current(session)
            return None if transaction is None else self.borrow(transaction)
        if session is None:
            return None
        if (transaction := callers.of_driver(session)) is not None:
            if transaction.is_sqlite != self.is_sqlite:
                raise InvalidInput(_OTHER_DATABASE)
            if transaction.is_closed:
                raise InvalidInput("session= is a connection that has been closed")
            if transaction.autocommits:
                return None
            connection = callers.borrow(self._maintenance, transaction)
        else:
            connection = session if isinstance(session, sa.Connection) else _connection_of(session)
            if connection.engine is self._maintenance or self._is_ours(connection):
                return connection
        if not self._is_same_database(connection):
            raise InvalidInput(_OTHER_DATABASE)
        return self._prepared(connection)

    def borrow(self, transaction: callers.CallersTransaction) -> sa.Connection:
        """Return a connection in a transaction that is known to be on the ledger's database."""
        return self._prepared(callers.borrow(self._maintenance, transaction))

    def _is_ours(self, connection: sa.Connection) -> bool:
        engine = connection.engine
        is_same_schema = qualifying.schema_of(connection) == self.schema_name
        return engine in _engines and engine.url == self.url and is_same_schema

    def _prepared(self, connection: sa.Connection) -> sa.Connection:
        """Make sure that a caller's connection finds this ledger's tables, and no others."""
        if not self.is_sqlite:
            schema = self._found_in or _aside(connection, self._locate)
            if connection.engine not in _engines:
                qualifying.qualify_connection(connection, schema)
            elif qualifying.locate(connection) != schema:
                raise InvalidInput("session= belongs to a book whose ledger is in another schema")
        elif not self._migrated:
            if getattr(connection.connection.driver_connection, "in_transaction", False):
                if _aside(connection, self._is_behind):
                    self._schema.migrate(connection)  # the caller may hold the only write lock
            else:
                _aside(connection, self.migrate)
        return connection

    def _locate(self) -> str | None:
        with explained(), self._maintenance.connect() as connection:
            self._found_in = qualifying.locate(connection)
        return self._found_in

    def _is_behind(self) -> bool:
        with explained(), self._maintenance.connect() as connection:
            self._migrated = not self._schema.behind(connection)
        return not self._migrated

    def _identity(self) -> object:
        with self.short_pool.read() as connection:
            return self.driver.identity(connection)

    def _is_same_database(self, connection: sa.Connection) -> bool:
        """Two addresses can name one database, so where they differ the servers are asked, once."""
        engine, lender = connection.engine, callers.lender_of(connection)
        if engine.url.get_backend_name() != self.url.get_backend_name():
            return False
        if self.is_sqlite:
            path = sqlite.file_of(connection) if lender else engine.url.database
            return os.path.realpath(path or "") == os.path.realpath(str(self.url.database))
        known: MutableSet[Any]
        key: object
        if lender:
            info = lender.raw.info
            known, key = self._of_same_address, (info.host, info.port, info.dbname, info.user)
        elif engine.url._replace(drivername="") == self.url._replace(drivername=""):
            return True
        else:
            known, key = self._of_same_database, engine
        if key not in known:
            if self.driver.identity(connection) != _aside(connection, self._identity):
                return False
            known.add(key)
        return True

    @contextmanager
    def for_job(self, isolation: str | None, guard: Guard) -> Iterator[sa.Connection]:
        """Begin a job's own transaction, which is the ORM's too if the host has one.

        `guard(connection)` is entered round all of it, the commit included.
        """
        if self.framework is None:
            with self.connect(isolation) as connection, guard(connection), connection.begin():
                yield connection
            return
        with ExitStack() as guarding, self.framework.begin(isolation) as transaction:
            guarding.enter_context(guard(connection := self.borrow(transaction)))
            yield connection
            transaction.check()

    def check_at_commit(self, connection: sa.Connection, check: Bound, refusal: Exception) -> bool:
        """Have a job's transaction send a statement with its commit, and say whether it can."""
        raw: Any = connection.connection.driver_connection
        if self.framework or self.sharing or not hasattr(raw, "check_at_commit"):
            return False
        if not connection.in_transaction():  # the actor has ended it, so no commit would follow
            return False
        text = check[0].text["postgresql"]
        if self.schema_name:
            text = qualifying.qualify(text, f'"{self.schema_name}"')
        return bool(raw.check_at_commit(text, check[1], refusal))

    @contextmanager
    def transaction(
        self, session: object = None, isolation: str | None = READ_COMMITTED
    ) -> Iterator[sa.Connection]:
        """The caller's transaction or a new one, with no limit on how long it lasts.

        An `isolation` of None is the database's default.
        """
        if (connection := self.callers_connection(session)) is not None:
            yield connection
            return
        with explained(), self.connect(isolation) as connection, connection.begin():
            yield connection

    def connect(self, isolation: str | None) -> sa.Connection:
        """Take a connection from the host's pool. SQLite has only one isolation to offer."""
        connection = self.engine.connect()
        if isolation is None or self.is_sqlite:
            autocommits = callers.asks_for_autocommit(connection)
            isolation = connection.default_isolation_level if autocommits else None
        if isolation is None or callers.lender_of(connection):
            return connection
        return connection.execution_options(isolation_level=isolation.upper())

    def sever(self, connection: sa.Connection) -> None:
        """From another thread, roll a connection back, and free its place in the pool."""
        if self.is_shared:
            return
        with suppress(sa.exc.SQLAlchemyError):  # its own thread may have closed it meanwhile
            raw = connection.connection.driver_connection
            if not connection.dialect.is_async:
                connection.detach()
            self.driver.sever(raw)

    def give_up(self, connection: sa.Connection) -> None:
        """End our own connection, which a host's code that is out of time may still be using."""
        if self.is_shared:
            return
        self.driver.sever(connection.connection.driver_connection)
        time.sleep(0.1)  # for a statement that was cut off to let go of it
        connection.invalidate()

    def is_strict(self, connection: sa.Connection) -> bool:
        """Whether the connection's transactions read from one snapshot throughout."""
        lender = callers.lender_of(connection)
        asked = (
            lender.isolation
            if lender
            else connection.get_execution_options().get("isolation_level")
        )
        level = asked or connection.default_isolation_level
        return not self.is_sqlite and level in ("REPEATABLE READ", "SERIALIZABLE")

    def check_writable(self, connection: sa.Connection) -> None:
        """Raise if the server refuses writes. The pool then drops its connections to it."""
        if not self.is_sqlite and _is_read_only(connection)[0][0]:
            connection.engine.dispose()
            connection.invalidate()
            raise LedgerUnavailable("the database is unavailable: the server is read-only")

    @contextmanager
    def writing(self, session: object = None) -> Iterator[sa.Connection]:
        """The caller's transaction or a short one, which gives up on a lock that is not freed."""
        if (connection := self.callers_connection(session)) is not None:
            with in_transaction(connection):
                yield connection
            return
        with self.short_pool.transaction() as connection:
            yield connection

    def close(self) -> None:
        self.engine.dispose()
        self.short_pool.close()


def _aside(connection: sa.Connection, work: Callable[[], T]) -> T:
    """Work on our own connections, which must not block the event loop of an async caller."""
    lender = callers.lender_of(connection)
    is_async = lender.is_async if lender else connection.dialect.is_async
    return await_only(asyncio.to_thread(work)) if is_async else work()


def _connection_of(session: object) -> sa.Connection:
    from sqlalchemy.orm import Session, scoped_session  # slow to import, and not all hosts use it

    if not isinstance(session, Session | scoped_session):
        kind = type(session)
        is_async = hasattr(session, "run_sync") or callers.is_async_driver(session)
        package = kind.__module__.partition(".")[0]
        module = "" if package in ("builtins", "sqlalchemy") else f"{package}'s "
        raise InvalidInput(
            "session= takes a connection of psycopg 3 or sqlite3, or a SQLAlchemy Session or"
            f" Connection, not {module}{kind.__name__}"
            + ("; use asend_with_options or book.asend" if is_async else "")
        )
    return session.connection()


def _postgres() -> ModuleType:
    try:
        from cuebook.persistence.connections import postgres
    except ImportError as error:
        raise ConfigurationError("PostgreSQL needs: pip install 'cuebook[postgres]'") from error
    return postgres
