"""Holds the statements on batches, and on the recipients that they list."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import orjson
import sqlalchemy as sa

from cuebook.actors.common.sql import Row, find_row, newest_first
from cuebook.actors.notifications import store
from cuebook.actors.notifications.store import Listed
from cuebook.actors.notifications.tables import batches, listed
from cuebook.actors.notifications.values import UNFINISHED, Batch, BatchStatus

b = batches.c

_INSERT = """
    INSERT INTO cuebook_batch_recipients
        (batch_id, notification_id, position, id, channel, recipient, variables, locale)
    SELECT :batch, :notification, :first + {} FROM {}
"""
_LIST = {
    "postgresql": sa.text(
        _INSERT.format(
            "place - 1, item ->> 0, item ->> 1, item ->> 2, CAST(item ->> 3 AS json), item ->> 4",
            "jsonb_array_elements(CAST(:rows AS jsonb)) WITH ORDINALITY AS given (item, place)",
        )
    ),
    "sqlite": sa.text(
        _INSERT.format(
            ", ".join(["key", *(f"json_extract(value, '$[{n}]')" for n in range(5))]),
            "json_each(:rows)",
        )
    ),
}


def add(connection: sa.Connection, chunks: Iterable[Sequence[Listed]], **values: Any) -> str:
    """Store a batch with the recipients that it lists, and return its ID."""
    id = str(uuid.uuid4())
    connection.execute(batches.insert(), {"id": id, "status": BatchStatus.SCHEDULED, **values})
    connection.execute(listed.delete().where(store.called_off(listed)))  # if a cancel broke off
    given = {"batch": id, "notification": values["notification_id"], "first": 0}
    for chunk in filter(None, chunks):
        # As one JSON value, since the driver takes far longer over each row than the database.
        rows = orjson.dumps(chunk).decode()
        connection.execute(_LIST[connection.dialect.name], {**given, "rows": rows})
        given["first"] += len(chunk)
    return id


def find(connection: sa.Connection, id: str, *, lock: bool = False) -> Row:
    """Return a batch's row, perhaps locked, or raise `NotFound`."""
    return find_row(connection, batches, "batch", id, lock=lock)


def newest(
    connection: sa.Connection, limit: int, before: str | None = None, **equal: str
) -> list[Row]:
    """Return the batches with these values, from the one before `before`."""
    query = newest_first(connection, batches.select().filter_by(**equal), batches, before)
    return list(connection.execute(query.limit(limit)))


def describe(connection: sa.Connection, row: Row) -> Batch:
    """Turn a batch's row into a `Batch`, with the counts of its deliveries."""
    values: dict[str, Any] = {field.name: row._mapping.get(field.name) for field in fields(Batch)}
    values["status"] = BatchStatus(row.status)
    values["between"] = row.hours
    values["counts"] = store.count_deliveries(connection, batch_id=row.id)
    return Batch(**values)


def start(connection: sa.Connection, id: str) -> bool:
    """Mark a batch as running, and return False if it has been completed or cancelled."""
    began = sa.func.coalesce(b.started_at, sa.func.now())
    return _move(connection, id, UNFINISHED, status=BatchStatus.RUNNING, started_at=began)


def complete(connection: sa.Connection, id: str) -> None:
    """Mark a batch as completed, unless it has ended."""
    _move(connection, id, UNFINISHED, status=BatchStatus.COMPLETED, finished_at=sa.func.now())


def cancel(connection: sa.Connection, id: str) -> bool:
    """Mark a batch as cancelled, even a completed one, whose deliveries may still be waiting.

    It returns False if the batch was cancelled already.
    """
    allowed = (*UNFINISHED, BatchStatus.COMPLETED)
    return _move(connection, id, allowed, status=BatchStatus.CANCELLED, finished_at=sa.func.now())


def _move(connection: sa.Connection, id: str, allowed: Sequence[str], **values: object) -> bool:
    update = batches.update().where(b.id == id, b.status.in_(allowed))
    return connection.execute(update.values(values)).rowcount == 1
