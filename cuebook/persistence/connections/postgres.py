"""PostgreSQL engines that fail promptly, and keep no state in a session that a pooler shares."""

import logging
import re
import socket
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
import sqlalchemy as sa
from sqlalchemy import event

from cuebook.model.checks import known_names
from cuebook.model.errors import ConfigurationError
from cuebook.observability.logs import log
from cuebook.persistence.connections.failures import READ_ONLY, SHARED_SESSION
from cuebook.persistence.connections.libpq import (
    ImpatientConnection,
    LibpqConnection,
    run_statements,
)
from cuebook.persistence.sql import PREPARE, RUNNER, SERVER_START, UNREAD

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

W = TypeVar("W", bound=LibpqConnection)

OLDEST_VERSION = 11
_PING_AFTER = 1.0  # idle seconds

# The server gives up on a statement just before we would, so that none outlives its client.
_STATEMENT_TIMEOUT = "statement_timeout = '9s'"

# The last limit frees the rows of a worker that froze inside a transaction.
BEGIN = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL {_STATEMENT_TIMEOUT};"
    " SET LOCAL lock_timeout = '2s'; SET LOCAL idle_in_transaction_session_timeout = '10s'"
)

# A prepared plan is kept, so it must suit the table that a small one may grow into.
_OWN_SESSION = (
    f"SET enable_seqscan = off; SET jit = off; SET {_STATEMENT_TIMEOUT};"
    " SET default_transaction_isolation = 'read committed'"
)

_IS_OURS = re.compile("cuebook_|_pg3_")  # among the names of prepared statements
_PSYCOPG = {"prepare_threshold"}  # accepted in a URL, and overridden
_DEFAULTS = {
    "connect_timeout": 3,
    "application_name": "cuebook",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_AMONG_HOSTS = {"target_session_attrs": "read-write", "connect_timeout": 2}
_READ_ONLY_FLAGS = (b"in_hot_standby", b"default_transaction_read_only")  # sent since version 14
_KEEP_READ_ONLY = 1.0  # seconds


class _Connector:
    """Opens the connections of one pool.

    Preparing halves the server's work, but needs a session of our own. `pooled` says whether a
    pooler shares the sessions, and None has it found out.
    """

    def __init__(self, pooled: bool | None) -> None:
        self._pooled = pooled

    def connect(
        self, dialect: object, record: object, args: list[Any], kwargs: dict[str, Any]
    ) -> LibpqConnection:
        connection = _checked(ImpatientConnection.connect(*args, **kwargs, autocommit=True))
        query = "SELECT pg_backend_pid(), current_setting('default_transaction_isolation')"
        ((pid, isolation),) = connection.execute(query)
        if self._is_pooled(connection, pid):
            connection.needs_begin = isolation != "read committed"
        else:
            connection.execute(_OWN_SESSION)
            connection.prepare_threshold, connection.has_own_session = 2, True
        return connection

    def connect_for_host(
        self, dialect: object, record: object, args: list[Any], kwargs: dict[str, Any]
    ) -> LibpqConnection:
        """Open a connection whose settings stay the host's."""
        connection = _checked(LibpqConnection.connect(*args, **kwargs))
        if not self._pooled:
            [[(pid,)]] = connection.run([("SELECT pg_backend_pid()", {})])
            connection.has_own_session = not self._is_pooled(connection, pid)
        return connection

    def _is_pooled(self, connection: LibpqConnection, pid: int) -> bool:
        # A pooler gives itself away by greeting the client with a process ID that it made up.
        return pid != connection.info.backend_pid if self._pooled is None else self._pooled

    def notice_pooler(self, context: sa.engine.ExceptionContext) -> None:
        """Stop preparing once a session turns out to be shared after all."""
        error = context.original_exception
        if getattr(error, "sqlstate", None) in SHARED_SESSION and _IS_OURS.search(str(error)):
            if not self._pooled:
                log(logging.WARNING, "a pooler shares sessions; set CUEBOOK_DATABASE_POOLER=true")
            self._pooled = context.is_disconnect = True


def create_engine(
    url: sa.URL, *, for_host: bool, pooled: bool | None = True, **pool: Any
) -> sa.Engine:
    """Make an engine for a host's and actors' statements, or for Cuebook's own short ones."""
    options = {"isolation_level": "AUTOCOMMIT", "execution_options": {RUNNER: run_statements}}
    engine = sa.create_engine(url, **_options(url), **({} if for_host else options), **pool)
    _leave_read_only_servers(engine)
    connector = _Connector(pooled)
    event.listen(engine, "handle_error", connector.notice_pooler)
    if for_host:
        event.listen(engine, "do_connect", connector.connect_for_host)
        event.listen(engine, "do_execute", _work_while_waiting)
        event.listen(engine, "do_execute", _prepare_if_asked)
        _check_at_checkout(engine)
    else:
        event.listen(engine, "do_connect", connector.connect)
        event.listen(engine, "do_executemany", _run_for_each_if_asked)
    return engine


def create_async_engine(url: sa.URL, **pool: Any) -> "AsyncEngine":
    """Make an engine for the transactions of async actors."""
    from sqlalchemy.ext import asyncio  # slow to import

    engine = asyncio.create_async_engine(url, **_options(url), **pool)
    _leave_read_only_servers(engine.sync_engine)
    _check_at_checkout(engine.sync_engine)
    return engine


def _options(url: sa.URL) -> dict[str, Any]:
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    known_names("option in CUEBOOK_DATABASE_URL", url.query, known | _PSYCOPG, ConfigurationError)
    defaults = _DEFAULTS | (_AMONG_HOSTS if "," in str(url.query.get("host")) else {})
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    return {
        "connect_args": {**arguments, "client_encoding": "utf8", "prepare_threshold": None},
        "hide_parameters": True,
        "use_native_hstore": False,
    }


def _check_at_checkout(engine: sa.Engine) -> None:
    """Replace a pooled connection that has died. One that was just in use costs no round trip."""

    def note_time(raw: object, record: Any) -> None:
        record.info["returned_at"] = time.monotonic()

    def check(raw: Any, record: Any, proxy: object) -> None:
        if (returned_at := record.info.get("returned_at")) is None:
            return
        try:
            if time.monotonic() - returned_at > _PING_AFTER:
                engine.dialect.do_ping(raw)
            else:
                pgconn = record.driver_connection.pgconn
                pgconn.consume_input()  # a server's last words
                pgconn.consume_input()  # and the end of the stream, which raises
            if isinstance(raw, LibpqConnection):
                raw.renew_plans()
        except psycopg.Error as error:
            raise sa.exc.InvalidatePoolError from error

    event.listen(engine, "checkin", note_time)
    event.listen(engine, "checkout", check)


def _work_while_waiting(cursor: Any, statement: str, parameters: Any, context: Any) -> bool:
    """Call the connection's `meanwhile` while a statement runs, and say whether it has one."""
    if (meanwhile := getattr(connection := cursor.connection, "meanwhile", None)) is None:
        return False
    with connection.pipeline():  # whose end waits for the reply, and raises its error
        cursor.execute(statement, parameters)
        connection.pgconn.flush()
        meanwhile()
    return True


def _prepare_if_asked(cursor: Any, statement: str, parameters: Any, context: Any) -> bool:
    """Run a statement prepared if it has the option `cuebook_prepare`, and say whether it was."""
    if not context.execution_options.get(PREPARE):
        return False
    if not getattr(connection := cursor.connection, "has_own_session", False):
        return False
    connection.has_plans, connection.prepare_threshold = True, 0
    try:
        cursor.execute(statement, parameters)
    finally:
        connection.prepare_threshold = None
    return True


def _run_for_each_if_asked(cursor: Any, statement: str, rows: Any, context: Any) -> bool:
    """Send the rows at once if nobody reads the statement's result, and say whether it was so."""
    if is_unread := context.execution_options.get(UNREAD, False):
        cursor.connection.run_for_each(statement, rows)
    return bool(is_unread)


def _checked(connection: W) -> W:
    """Return the connection, unless its server cannot hold a ledger."""
    info = connection.info
    version, encoding = info.server_version // 10_000, info.parameter_status("server_encoding")
    if version < OLDEST_VERSION:
        problem = f"PostgreSQL {OLDEST_VERSION} or later is needed, and the server is {version}"
    elif encoding not in ("UTF8", None):  # a pooler may not say
        problem = f"the database's encoding must be UTF8 to hold any text, and it is {encoding}"
    else:
        return connection
    connection.close()
    raise ConfigurationError(problem)


def _leave_read_only_servers(engine: sa.Engine) -> None:
    """Renew the whole pool when a write is refused, and keep a standby's connection only briefly.

    So reads still work there, and a name that has moved on to the primary is followed.
    """

    def note_refusal(context: sa.engine.ExceptionContext) -> None:
        if getattr(context.original_exception, "sqlstate", None) == READ_ONLY:
            context.is_disconnect = True

    def ask_old_server(raw: Any, record: Any) -> None:
        if record.driver_connection.info.server_version < 140_000:  # it sends no such flags
            cursor = raw.cursor()
            cursor.execute("SELECT pg_is_in_recovery()")
            (record.info["is_standby"],) = cursor.fetchone()
            cursor.close()
            raw.rollback()

    def check(raw: object, record: Any, proxy: object) -> None:
        pgconn = record.driver_connection.pgconn
        if record.info.get("is_standby") or b"on" in map(pgconn.parameter_status, _READ_ONLY_FLAGS):
            since = record.info.setdefault("read_only_since", time.monotonic())
            if time.monotonic() - since > _KEEP_READ_ONLY:
                raise sa.exc.DisconnectionError

    event.listen(engine, "handle_error", note_refusal)
    event.listen(engine, "connect", ask_old_server)
    event.listen(engine, "checkout", check)


def identity(connection: sa.Connection) -> tuple[object, ...]:
    """Return what tells this database from any other."""
    return tuple(connection.exec_driver_sql(f"SELECT current_database(), {SERVER_START}").one())


def sever(connection: Any) -> None:
    """From another thread, cut the socket, so that the server rolls back and unlocks."""
    with suppress(OSError, psycopg.Error):
        with socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)
        if isinstance(connection, psycopg.Connection):  # a cancelled task sees to its own
            connection.cancel_safe(timeout=1)  # a running statement would not notice the socket
