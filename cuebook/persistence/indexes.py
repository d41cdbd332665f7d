"""Builds or drops an index, in a revision, on a table that is in use."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

from cuebook.persistence.connections.qualifying import PREFIX

_INDEX = "FROM pg_index WHERE indexrelid = to_regclass(:name)"
_IS_VALID = sa.text(f"SELECT indisvalid {_INDEX}")
_IS_CHANGING = sa.text(f"SELECT 1 FROM pg_locks WHERE transactionid = (SELECT xmax {_INDEX})")


def build_index(
    name: str, table: str, columns: Sequence[str], *, where: str | None = None, unique: bool = False
) -> None:
    """In an Alembic revision, build an index without blocking writes.

    On PostgreSQL this commits what the revision has done so far, and a revision that is interrupted
    runs again from its start. So do nothing else in it that cannot be done twice.

    Args:
        name: The index's name. A valid index of this name is left as it is.
        table: The table's name.
        columns: The columns' names, in order.
        where: An SQL condition, which makes the index partial.
        unique: Refuse two rows with the same values.
    """
    only = None if where is None else sa.text(where)
    index = sa.Index(
        name,
        *columns,
        unique=unique,
        postgresql_concurrently=True,
        postgresql_where=only,
        sqlite_where=only,
    )
    indexed, connection = _table(table, *map(sa.Column, columns), index), op.get_bind()
    if connection.dialect.name == "sqlite":
        connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
    elif op.get_context().as_sql or not _is_built(connection, indexed, name):
        _run_outside(sa.schema.DropIndex(index, if_exists=True), sa.schema.CreateIndex(index))


def drop_index(name: str, table: str) -> None:
    """Drop an index, if it is there, without blocking writes. It commits as `build_index` does."""
    _table(table, index := sa.Index(name, postgresql_concurrently=True))
    if op.get_bind().dialect.name == "sqlite":
        op.execute(sa.schema.DropIndex(index, if_exists=True))
    else:
        _run_outside(sa.schema.DropIndex(index, if_exists=True))


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    schema = op.get_context().version_table_schema if name.startswith(PREFIX) else None
    return sa.Table(name, sa.MetaData(), *parts, schema=schema)


def _run_outside(*statements: sa.schema.ExecutableDDLElement) -> None:
    """Commit, and run statements that refuse a transaction, or else print them."""
    context, connection = op.get_context(), op.get_bind()
    try:
        with context.autocommit_block():
            for statement in statements:
                if context.as_sql:
                    op.execute(statement)
                else:
                    _run_without_timeouts(connection, statement)
    except sa.exc.PendingRollbackError as error:  # the block commits even after an error
        raise error.__context__ or error from None


def _is_built(connection: sa.Connection, table: sa.Table, name: str) -> bool:
    """Return whether the index is valid, once any build that a killed migration left has ended."""
    preparer = connection.dialect.identifier_preparer
    quoted = preparer.format_table(table)
    name = ".".join(map(preparer.quote, filter(None, [table.schema, name])))
    connection.exec_driver_sql(f"LOCK TABLE {quoted} IN SHARE UPDATE EXCLUSIVE MODE")
    while connection.scalar(_IS_CHANGING, {"name": name}):  # a build unlocks before it commits
        time.sleep(0.05)
    return bool(connection.scalar(_IS_VALID, {"name": name}))


def _run_without_timeouts(connection: sa.Connection, statement: sa.ClauseElement) -> None:
    """Run a statement that refuses a transaction, and so cannot have `SET LOCAL`.

    The settings are made and undone within one pipeline, during which a pooler cannot lend the
    session to anyone else. After an error the connection is closed with the pipeline unfinished,
    so that a pooler discards the session.
    """
    text = str(statement.compile(connection))
    driver: Any = connection.connection.driver_connection
    errors = connection.dialect.loaded_dbapi.Error
    timeouts = "statement_timeout", "lock_timeout", "transaction_timeout"
    each = f"FROM pg_settings WHERE name IN {timeouts}"
    lift = f"SELECT set_config(name, '0', false) {each}"
    commit = "BEGIN", "COMMIT"  # a bare COMMIT draws a warning
    with driver.pipeline():
        try:
            for step in (lift, *commit, text, *commit):
                driver.execute(step, ())
            driver.execute(f"SELECT set_config(name, NULL, false) {each}").fetchall()
        except BaseException as error:
            connection.invalidate()
            if isinstance(error, errors):
                raise sa.exc.DBAPIError.instance(text, None, error, errors) from error
            raise
