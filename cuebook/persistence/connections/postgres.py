"""PostgreSQL engines that fail promptly and rely on no session state, so that PgBouncer works."""

import socket
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import RV, PQGen
from sqlalchemy import event

from cuebook.persistence.connections.wire import Wire

# The second limit frees the rows of a worker that froze inside a transaction.
BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '2s';"
    " SET LOCAL idle_in_transaction_session_timeout = '10s'"
)
REPLY_TIMEOUT = 10.0

_DEFAULTS = {
    "connect_timeout": 3,
    "application_name": "cuebook",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}


class _ImpatientConnection(Wire):
    """Gives up on a server that keeps the socket open and says nothing."""

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        try:
            return super().wait(gen, interval, REPLY_TIMEOUT if timeout is None else timeout)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no reply in {REPLY_TIMEOUT:g} seconds") from None


def create_engine(url: sa.URL, *, for_host: bool, **pool: Any) -> sa.Engine:
    arguments = {name: value for name, value in _DEFAULTS.items() if name not in url.query}
    options = {"pool_pre_ping": True} if for_host else {"isolation_level": "AUTOCOMMIT"}
    engine = sa.create_engine(
        url,
        connect_args={**arguments, "prepare_threshold": None},
        hide_parameters=True,
        use_native_hstore=False,
        **options,
        **pool,
    )
    if for_host:
        vars(engine.dialect).update(connect=Wire.connect, do_ping=Wire.ping)
    else:
        event.listen(engine, "do_connect", _connect_impatiently)
        vars(engine.dialect)["run_statement"] = run_on_wire  # see `Statement`
    return engine


def _connect_impatiently(
    dialect: object, record: object, args: list[Any], kwargs: dict[str, Any]
) -> Wire:
    kwargs = {**kwargs, "client_encoding": "utf8", "autocommit": True}
    connection = _ImpatientConnection.connect(*args, **kwargs)
    # Preparing halves the server's work, but needs a session of our own. A pooler gives itself
    # away by greeting the client with a process ID that it made up.
    if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
        # A plan is kept, so it must suit the table that a small one may grow into.
        connection.execute("SET enable_seqscan = off; SET jit = off")
        connection.prepare_threshold = 2
    return connection


def run_on_wire(connection: sa.Connection, statement: str, values: dict[str, object]) -> Any:
    """The connection's driver connection must be a `Wire`."""
    wire: Any = connection.connection.driver_connection
    try:
        return wire.run(statement, values)
    except BaseException as error:
        # As for its own statements: wraps the error, and after a disconnect renews the whole pool.
        connection._handle_dbapi_exception(error, statement, None, None, None)


def identity(connection: sa.Connection) -> tuple[object, ...]:
    query = "SELECT current_database(), date_part('epoch', pg_postmaster_start_time())"
    return tuple(connection.exec_driver_sql(query).one())


def sever(connection: Any) -> None:
    """From another thread, cut the socket, so that the server rolls back and unlocks."""
    with suppress(OSError, psycopg.Error):
        with socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)
        connection.cancel_safe(timeout=1)  # a running statement would not notice the socket
