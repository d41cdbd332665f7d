"""Every statement on notifications and deliveries."""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from cuebook import InvalidInput
from cuebook.actors.notifications import directory
from cuebook.actors.notifications.tables import deliveries, insert, notifications
from cuebook.actors.notifications.values import SETTLED, Delivery, Status

Row = sa.Row[*tuple[Any, ...]]

_CHUNK = 1000  # values in one IN list


def open_notification(connection: sa.Connection, key: str | None, **text: str) -> str:
    """Create it, or find it by key. Either way it is locked, so two runs add nobody twice."""
    new_id = str(uuid.uuid4())
    once = insert(connection, notifications).on_conflict_do_nothing()
    connection.execute(once.values(id=new_id, key=key, **text))
    if key is None:
        return new_id
    # FOR NO KEY UPDATE: the foreign key checks of other writers need not wait for it.
    locked = notifications.select().filter_by(key=key).with_for_update(key_share=True)
    stored = connection.execute(locked).one()
    if changed := [part for part, value in text.items() if stored._mapping[part] != value]:
        raise InvalidInput(
            f"the key {key!r} already names a send with a different {' and '.join(changed)}: "
            "give a new key to send this one"
        )
    return str(stored.id)


def find_recipients(
    connection: sa.Connection, notification_id: str, channel: str, identities: Collection[str]
) -> list[Row]:
    query = deliveries.select().filter_by(notification_id=notification_id, channel=channel)
    return list(_where_in(connection, query, deliveries.c.recipient, list(identities)))


def find_ids(connection: sa.Connection, ids: Collection[str]) -> list[Row]:
    return list(_where_in(connection, deliveries.select(), deliveries.c.id, list(ids)))


def _where_in(
    connection: sa.Connection, query: sa.Select[Any], column: sa.Column[str], values: Sequence[str]
) -> Iterator[Row]:
    for start in range(0, len(values), _CHUNK):
        yield from connection.execute(query.where(column.in_(values[start : start + _CHUNK])))


def add_deliveries(
    connection: sa.Connection,
    notification_id: str,
    channel: str,
    urgent: bool,
    variables: Mapping[str, Mapping[str, Any]],
) -> dict[str, str]:
    """Take variables by identity, and return the new IDs by identity."""
    ids = {identity: str(uuid.uuid4()) for identity in variables}
    shared = {"notification_id": notification_id, "channel": channel, "urgent": urgent}
    rows = [{"id": ids[who], "recipient": who, "variables": variables[who]} for who in ids]
    if rows:
        connection.execute(deliveries.insert().values(status=Status.QUEUED, **shared), rows)
    return ids


def list_deliveries(connection: sa.Connection, notification_id: str) -> list[Delivery]:
    shown = ("id", "channel", "attempts", "error", "provider", "provider_message_id")
    query = sa.select(*deliveries.c[("recipient", "status", *shown)])
    query = query.filter_by(notification_id=notification_id)
    return [
        Delivery(
            notification_id=notification_id,
            account=(account := directory.account_id(recipient)),
            address=None if account else recipient,
            status=Status(status),
            **dict(zip(shown, rest, strict=True)),
        )
        for recipient, status, *rest in connection.execute(query.order_by("channel", "recipient"))
    ]


def load(connection: sa.Connection, delivery_id: str) -> Row | None:
    """The delivery with its notification's text."""
    text = notifications.c["category", "subject", "body"]
    query = sa.select(deliveries, *text).join(notifications).where(deliveries.c.id == delivery_id)
    return connection.execute(query).one_or_none()


def move(connection: sa.Connection, delivery_id: str, status: Status, **values: object) -> bool:
    """The one way in which a status changes. A settled delivery stays as it is."""
    if status in SETTLED:
        values["settled_at"] = sa.func.now()
    unsettled = deliveries.c.status.not_in(sorted(SETTLED))
    update = deliveries.update().where(deliveries.c.id == delivery_id, unsettled)
    return connection.execute(update.values(status=status, **values)).rowcount == 1


def is_sending(connection: sa.Connection, delivery_id: str) -> bool:
    query = sa.select(deliveries.c.status).filter_by(id=delivery_id).with_for_update()
    return bool(connection.scalar(query) == Status.SENDING)
