"""Statements on notifications and deliveries."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import sqlalchemy as sa

from cuebook import InvalidInput
from cuebook.actors.notifications import directory
from cuebook.actors.notifications.tables import (
    batches,
    deliveries,
    insert,
    listed,
    notifications,
    privately,
)
from cuebook.actors.notifications.values import SETTLED, BatchStatus, Delivery, Status

Row = sa.Row[*tuple[Any, ...]]

CHUNK = 1000  # values in one statement

d = deliveries.c
FOR_JOB = d["id", "channel", "urgent", "status"]


def add_notification(
    connection: sa.Connection, key: str | None, text: Mapping[str, Any]
) -> str | None:
    """None if the key is taken."""
    once = insert(connection, notifications).on_conflict_do_nothing()
    added = once.values(id=str(uuid.uuid4()), key=key, **text).returning(notifications.c.id)
    return privately(connection, added).scalar()


def lock_notification(
    connection: sa.Connection, key: str | None, text: Mapping[str, Any]
) -> str | None:
    """Find it by key, and lock it so that two runs add nobody twice."""
    # FOR NO KEY UPDATE: the foreign key checks of other writers need not wait for it.
    locked = notifications.select().filter_by(key=key).with_for_update(key_share=True)
    if key is None or (stored := connection.execute(locked).one_or_none()) is None:
        return None
    changed = [part for part, value in text.items() if stored._mapping[part] != value]
    if parts := sorted({part.replace("texts", "template") for part in changed}):
        raise InvalidInput(
            f"the key {key!r} already names a send with a different {' and '.join(parts)}: "
            "give a new key to send this one"
        )
    return str(stored.id)


def _called_off(table: sa.Table) -> sa.ColumnElement[bool]:
    """A cancelled batch never reached this recipient, so the same send may list them again."""
    cancelled = sa.exists().where(
        batches.c.id == table.c.batch_id, batches.c.status == BatchStatus.CANCELLED
    )
    return cancelled if table is listed else cancelled & (d.status == Status.CANCELLED)


def _of_recipients(
    table: sa.Table, notification_id: str, people: Collection[tuple[str, str]]
) -> Iterator[sa.ColumnElement[bool]]:
    for channel in {channel for channel, _ in people}:
        for chunk in _chunks([identity for its, identity in people if its == channel]):
            c = table.c
            yield sa.and_(
                c.notification_id == notification_id, c.channel == channel, c.recipient.in_(chunk)
            )


def find_recipients(
    connection: sa.Connection,
    table: sa.Table,
    notification_id: str,
    people: Collection[tuple[str, str]],
) -> list[Row]:
    query = table.select().where(~_called_off(table))
    chunks = _of_recipients(table, notification_id, people)
    return [row for ours in chunks for row in privately(connection, query.where(ours))]


def make_room(connection: sa.Connection, fresh: Sequence[Mapping[str, Any]]) -> None:
    """Drop what cancelled batches left of these recipients."""
    notification_id = fresh[0]["notification_id"]
    cancelled = batches.select().filter_by(
        notification_id=notification_id, status=BatchStatus.CANCELLED
    )
    if connection.execute(cancelled.limit(1)).first():
        people = [(row["channel"], row["recipient"]) for row in fresh]
        for table in listed, deliveries:
            for ours in _of_recipients(table, notification_id, people):
                privately(connection, table.delete().where(ours, _called_off(table)))


def find_ids(connection: sa.Connection, ids: Sequence[str]) -> list[Row]:
    queries = (deliveries.select().where(d.id.in_(chunk)) for chunk in _chunks(ids))
    return [row for query in queries for row in connection.execute(query)]


def _chunks(values: Sequence[str]) -> Iterator[Sequence[str]]:
    return (values[start : start + CHUNK] for start in range(0, len(values), CHUNK))


def add_deliveries(
    connection: sa.Connection, rows: Sequence[Mapping[str, Any]], **shared: object
) -> list[Row]:
    """Returns those that were added. Nobody gets a second delivery of one notification."""
    if not rows:
        return []
    make_room(connection, rows)
    once = insert(connection, deliveries).on_conflict_do_nothing()
    added = once.returning(*FOR_JOB)
    values = [{**row, **shared, "status": Status.QUEUED.value} for row in rows]
    return list(connection.execute(added, values))


def list_deliveries(
    connection: sa.Connection, after: str | None = None, limit: int | None = None, **equal: str
) -> list[Delivery]:
    shown = [field.name for field in fields(Delivery) if field.name in d and field.name != "status"]
    query = sa.select(*d[("recipient", "status", *shown)]).filter_by(**equal)
    if after is not None:
        last = connection.execute(sa.select(d.channel, d.recipient).filter_by(id=after)).first()
        if last is None:
            raise InvalidInput("`after` must be the ID of a delivery")
        query = query.where(sa.tuple_(d.channel, d.recipient) > tuple(last))
    rows = privately(connection, query.order_by("channel", "recipient").limit(limit))
    return [
        Delivery(
            account=(account := directory.account_id(recipient)),
            address=None if account else recipient,
            status=Status(status),
            **dict(zip(shown, rest, strict=True)),
        )
        for recipient, status, *rest in rows
    ]


def count_deliveries(connection: sa.Connection, **equal: str) -> dict[str, int]:
    query = sa.select(d.status, sa.func.count()).filter_by(**equal).group_by(d.status)
    found = dict(connection.execute(query).all())
    return {status.value: found.get(status, 0) for status in Status}


def load(connection: sa.Connection, delivery_id: str) -> Row | None:
    """The delivery with its notification's text and its batch's status."""
    text = notifications.c["category", "subject", "body", "html", "template", "texts"]
    query = sa.select(deliveries, *text, batches.c.status.label("batch_status"))
    query = query.join_from(deliveries, notifications).outerjoin(
        batches, batches.c.id == d.batch_id
    )
    return connection.execute(query.where(d.id == delivery_id)).one_or_none()


def move(connection: sa.Connection, delivery_id: str, status: Status, **values: object) -> bool:
    """How a job changes its delivery's status. A settled delivery stays as it is."""
    if status in SETTLED:
        values["settled_at"] = sa.func.now()
    update = deliveries.update().where(d.id == delivery_id, d.status.not_in(sorted(SETTLED)))
    return connection.execute(update.values(status=status, **values)).rowcount == 1


def is_sending(connection: sa.Connection, delivery_id: str) -> bool:
    query = sa.select(d.status).filter_by(id=delivery_id).with_for_update()
    return bool(connection.scalar(query) == Status.SENDING)
