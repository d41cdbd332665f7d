"""Runs migrations on PostgreSQL one at a time, without stopping the system that uses it.

One connection holds the turn while another does the work, since the work commits as it goes and
a pooler keeps no lock from one transaction to the next. A third says whom those two wait for.
"""

import itertools
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import sqlalchemy as sa
from sqlalchemy import event

from cuebook.observability.logs import log
from cuebook.persistence.connections.failures import LedgerContended, explain
from cuebook.persistence.connections.qualifying import qualify_engine
from cuebook.persistence.connections.repeating import repeating
from cuebook.persistence.schema import Schema

# Everyone who needs a table queues behind a migration that waits for it. So this is less than the
# 2 s that the engine's writes wait, yet more than the 1 s after which autovacuum gives way.
LOCK_TIMEOUT_MS = 1500
PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds between tries; the last is repeated

_TURN = int.from_bytes(b"cuebook")
_LOOK_EVERY = 0.5
_REMIND_EVERY = 30.0

# Older servers lack `transaction_timeout`.
_LIFT_TIMEOUTS = """
    SELECT set_config(name, '0', true) FROM pg_settings
    WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')
"""
# This finds the other sessions that block ours. Ours are left out, since an index build also waits
# for this query's snapshot. A prepared transaction has no row in `pg_stat_activity`.
_HOLDERS = sa.text("""
    SELECT DISTINCT blocking.pid, holder.usename, holder.application_name,
           CAST(date_part('epoch', now() - holder.xact_start) AS integer)
    FROM pg_stat_activity AS ours
    CROSS JOIN unnest(pg_blocking_pids(ours.pid)) AS blocking(pid)
    LEFT JOIN pg_stat_activity AS holder ON holder.pid = blocking.pid
    WHERE ours.application_name = :name AND ours.wait_event_type = 'Lock'
      AND holder.application_name IS DISTINCT FROM :name
""")


def migrate(
    url: sa.URL, create_engine: Callable[..., sa.Engine], schema: Schema, schema_name: str | None
) -> None:
    """Bring the schema up to date, trying again for as long as a lock is not to be had."""
    name = f"cuebook migrate {secrets.token_hex(4)}"
    named = url.update_query_dict({"application_name": name})
    engine = create_engine(named, isolation_level="READ COMMITTED")
    event.listen(engine, "begin", _set_timeouts)
    event.listen(engine, "before_execute", _lock_referred_tables)
    qualify_engine(engine, schema_name)
    try:
        with _reporting_holders(engine, name):
            for pause in itertools.chain(PAUSES, itertools.repeat(PAUSES[-1])):
                with _turn(engine, schema) as needed:
                    if not needed or _try_upgrade(engine, schema):
                        return
                    time.sleep(pause)  # within the turn, or another migration would cut it short
    finally:
        engine.dispose()


def _set_timeouts(connection: sa.Connection) -> None:
    connection.exec_driver_sql(
        f"SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = {LOCK_TIMEOUT_MS};"
        + _LIFT_TIMEOUTS
    )


def _lock_referred_tables(connection: sa.Connection, statement: object, *_: object) -> None:
    """Before a table is created, take the strongest lock on those that its foreign keys name.

    A key takes a weaker one. If the revision then alters that table, it deadlocks with each
    transaction that has locked a row there and is about to write.
    """
    if isinstance(statement, sa.schema.CreateTable):
        table = statement.element
        referred = {key.column.table for key in table.foreign_keys} - {table}
        for name in sorted(map(connection.dialect.identifier_preparer.format_table, referred)):
            connection.exec_driver_sql(f"LOCK TABLE {name}")


@contextmanager
def _turn(engine: sa.Engine, schema: Schema) -> Iterator[bool]:
    """Keep other migrations out, unless there is nothing to do. Yields whether there is.

    A concurrent index build waits for every older snapshot. So a wait for the turn is begun afresh
    now and then, and the connection that has the turn runs nothing more.
    """
    with engine.connect() as connection:
        while True:
            with _unless_contended():
                if needed := bool(schema.behind(connection)):
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_TURN})")
                break
            connection.rollback()
        yield needed


def _try_upgrade(engine: sa.Engine, schema: Schema) -> bool:
    with _unless_contended(), engine.connect() as connection:
        schema.migrate(connection)
        return True
    return False


@contextmanager
def _unless_contended() -> Iterator[None]:
    with suppress(LedgerContended):
        try:
            yield
        except sa.exc.DBAPIError as error:
            explain(error)
            raise


def _reporting_holders(engine: sa.Engine, name: str) -> AbstractContextManager[None]:
    """Log who blocks the sessions of that name. It can be seen only while they wait."""
    quiet_until: dict[int, float] = {}

    def look() -> None:
        with suppress(sa.exc.DBAPIError), engine.connect() as connection:
            for pid, user, application, age in connection.execute(_HOLDERS, {"name": name}):
                if time.monotonic() >= quiet_until.get(pid, 0):
                    quiet_until[pid] = time.monotonic() + _REMIND_EVERY
                    log(
                        logging.WARNING,
                        "the migration waits for another session",
                        holder_pid=pid,
                        user=user,
                        application=application,
                        transaction_seconds=age,
                    )

    return repeating("migration-watcher", _LOOK_EVERY, look)
