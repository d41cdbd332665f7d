"""Holds the statements on notifications and deliveries."""

import os
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from cuebook import InvalidInput
from cuebook.actors.common.sql import Moment, Row, chunks, insert, privately
from cuebook.actors.notifications import directory
from cuebook.actors.notifications.tables import batches, deliveries, link_key, listed, notifications
from cuebook.actors.notifications.values import SETTLED, BatchStatus, Delivery, PastDelivery, Status

Listed = tuple[str, str, str, str, str | None]  # a `Fresh`, with its variables as JSON

_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))

d = deliveries.c
FOR_JOB = d[
    "id", "channel", "urgent", "status", "claimed_at", "failed_at", "notification_id", "batch_id"
]
_SHOWN = [d.recipient, *(d[field.name] for field in fields(Delivery) if field.name in d)]

# Each delivery runs these, so they are built once. Many jobs' values can share one of them.
_THIS = d.id == sa.bindparam("delivery")
_UNSETTLED = deliveries.update().where(_THIS, *(d.status != each for each in sorted(SETTLED)))
_STATUS = sa.select(d.status).where(_THIS)
_LOCK = _STATUS.with_for_update()
_LOAD = (
    sa.select(
        deliveries,
        *notifications.c["category", "subject", "body", "html", "template", "texts"],
        *notifications.c["reply_to", "attachments"],
        batches.c.status.label("batch_status"),
        batches.c.hours,
        sa.select(link_key.c.key).scalar_subquery().label("link_key"),
        sa.func.now(type_=Moment).label("now"),
    )
    .join_from(deliveries, notifications)
    .outerjoin(batches, batches.c.id == d.batch_id)
    .where(_THIS)
)
_CLAIM = _UNSETTLED.values(
    status=Status.SENDING, attempts=sa.bindparam("attempt"), claimed_at=sa.func.now()
)
SUPPRESS = _UNSETTLED.values(
    status=Status.SUPPRESSED, error=sa.bindparam("why"), settled_at=sa.func.now()
)
MARK_SENT = _UNSETTLED.values(
    status=Status.SENT,
    provider=sa.bindparam("by"),
    provider_message_id=sa.bindparam("message"),
    settled_at=sa.func.now(),
)


class Fresh(NamedTuple):
    """Holds a recipient who is new to a notification, with the ID that their delivery will have."""

    id: str
    channel: str
    recipient: str
    variables: dict[str, Any]
    locale: str | None = None


def new_ids(count: int, prefix: str = "") -> Iterator[str]:
    """Return random UUIDs in order, so that a long list is written to an index from end to end.

    Each begins with the hexadecimal digits of `prefix`.
    """
    digits = os.urandom(16 * count).hex(" ", 16).split()
    return (as_uuid((prefix + each)[:32]) for each in sorted(digits))


def as_uuid(h: str) -> str:
    """Spell 32 hexadecimal digits as a UUID of version 4."""
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-{_VARIANT[h[16]]}{h[17:20]}-{h[20:]}"


def add_notification(
    connection: sa.Connection, key: str | None, text: Mapping[str, Any]
) -> str | None:
    """Store a notification and return its ID, or None if the key is taken."""
    once = insert(connection, notifications).on_conflict_do_nothing()
    added = once.values(id=str(uuid.uuid4()), key=key, **text).returning(notifications.c.id)
    return privately(connection, added).scalar()


def lock_notification(
    connection: sa.Connection, key: str | None, text: Mapping[str, Any]
) -> str | None:
    """Find a notification by key, and lock it so that two runs add nobody twice."""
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


def called_off(table: sa.Table) -> sa.ColumnElement[bool]:
    """Build the condition that a row's batch was cancelled before it was sent.

    The same send may take such a row up again.
    """
    cancelled = table.c.batch_id.in_(
        sa.select(batches.c.id).filter_by(status=BatchStatus.CANCELLED)
    )
    unsent = (d.status == Status.CANCELLED) | (d.status == Status.QUEUED)
    return cancelled if table is listed else cancelled & unsent


def find_recipients(
    connection: sa.Connection,
    table: sa.Table,
    notification_id: str,
    people: Collection[tuple[str, str]],
) -> list[Row]:
    """Return the rows that these people already have for a notification, in this table."""
    query = sa.select(table, called_off(table).label("called_off"))
    query = query.filter_by(notification_id=notification_id)
    return [
        row
        for channel in {channel for channel, _ in people}
        for chunk in chunks([identity for its, identity in people if its == channel])
        for row in privately(
            connection, query.where(table.c.channel == channel, table.c.recipient.in_(chunk))
        )
    ]


def find_ids(connection: sa.Connection, ids: Sequence[str]) -> list[Row]:
    """Return the deliveries with these IDs."""
    queries = (deliveries.select().where(d.id.in_(chunk)) for chunk in chunks(ids))
    return [row for query in queries for row in connection.execute(query)]


def adding(connection: sa.Connection, source: sa.Select[Any] | None = None) -> sa.Executable:
    """Build the insert of deliveries, which returns those that need a job.

    Nobody gets a second one.
    """
    add = insert(connection, deliveries)
    if source is not None:
        add = add.from_select(list(source.selected_columns.keys()), source)
    renewed = {
        name: add.excluded[name] for name in ("batch_id", "variables", "locale", "urgent", "status")
    }
    return add.on_conflict_do_update(
        index_elements=["notification_id", "channel", "recipient"],
        set_=renewed,
        where=called_off(deliveries),
    ).returning(*FOR_JOB)


def add_deliveries(connection: sa.Connection, rows: Sequence[Fresh], **shared: object) -> list[Row]:
    """Store queued deliveries, and return those that need a job."""
    values = [{**row._asdict(), **shared, "status": Status.QUEUED.value} for row in rows]
    return list(connection.execute(adding(connection), values)) if rows else []


def list_deliveries(
    connection: sa.Connection,
    after: str | None = None,
    limit: int | None = None,
    among: Sequence[str] | None = None,
    **equal: str,
) -> list[Delivery]:
    """Return the deliveries with these values, by channel and address. `among` has identities."""
    query = sa.select(*_SHOWN).filter_by(**equal)
    if among is not None:
        query = query.where(d.recipient.in_(among))
    if after is not None:
        last = connection.execute(sa.select(d.channel, d.recipient).filter_by(id=after)).first()
        if last is None:
            raise InvalidInput("`after` must be the ID of a delivery")
        query = query.where(sa.tuple_(d.channel, d.recipient) > tuple(last))
    rows = privately(connection, query.order_by("channel", "recipient").limit(limit))
    return [Delivery(**_as_fields(row)) for row in rows]


def history(connection: sa.Connection, among: Sequence[str], limit: int) -> list[PastDelivery]:
    """Return the newest deliveries to any of these identities."""
    about = notifications.c["created_at", "key", "category", "subject", "template"]
    query = sa.select(*_SHOWN, *about).join_from(deliveries, notifications)
    query = query.where(d.recipient.in_(among)).order_by(about.created_at.desc(), d.id)
    return [PastDelivery(**_as_fields(row)) for row in privately(connection, query.limit(limit))]


def _as_fields(row: Row) -> dict[str, Any]:
    values = row._asdict()
    account = directory.account_id(recipient := values.pop("recipient"))
    who = {"account": account, "address": None if account else recipient}
    return values | who | {"status": Status(row.status)}


def count_deliveries(connection: sa.Connection, **equal: str) -> dict[str, int]:
    """Count the deliveries with these values, by status."""
    query = sa.select(d.status, sa.func.count()).filter_by(**equal).group_by(d.status)
    found = dict(connection.execute(query).all())
    return {status.value: found.get(status, 0) for status in Status}


def load(connection: sa.Connection, delivery_id: str, *, lock: bool = True) -> Row | None:
    """Lock a delivery, and return it with its notification's text and its batch's status."""
    if lock:  # first, so that its batch cannot change between this reading and what follows from it
        connection.execute(_LOCK, {"delivery": delivery_id})
    return connection.execute(_LOAD, {"delivery": delivery_id}).one_or_none()


def claim(connection: sa.Connection, delivery_id: str, attempt: int) -> None:
    """Mark a delivery as being sent."""
    connection.execute(_CLAIM, {"delivery": delivery_id, "attempt": attempt})


def set_deferred(connection: sa.Connection, ids: Sequence[str], since: datetime | None) -> None:
    """Record since when the provider has put these off. One that is locked is passed over."""
    free = sa.select(d.id).where(d.id.in_(ids)).with_for_update(skip_locked=True)
    connection.execute(deliveries.update().where(d.id.in_(free)).values(deferred_at=since))


def reopen(connection: sa.Connection, *which: sa.ColumnElement[bool]) -> list[Row]:
    """Queue failed deliveries again, as if they had never been tried, and return them."""
    failed = deliveries.update().where(d.status == Status.FAILED_TERMINAL, *which)
    blank = dict.fromkeys(["settled_at", "deferred_at", "provider", "provider_message_id"])
    return list(
        connection.execute(failed.values(status=Status.QUEUED, **blank).returning(*FOR_JOB))
    )


def move(connection: sa.Connection, delivery_id: str, status: Status, **values: object) -> bool:
    """Change a delivery's status for its job, and say whether it did. A settled one stays."""
    if status in SETTLED:
        values["settled_at"] = sa.func.now()
    update = deliveries.update().where(d.id == delivery_id, d.status.not_in(sorted(SETTLED)))
    return connection.execute(update.values(status=status, **values)).rowcount == 1


def is_sending(connection: sa.Connection, delivery_id: str) -> bool:
    """Return whether a delivery is still being sent."""
    return bool(connection.scalar(_STATUS, {"delivery": delivery_id}) == Status.SENDING)
