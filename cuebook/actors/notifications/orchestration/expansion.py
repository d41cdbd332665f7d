"""Does long work on a batch, a chunk to a transaction, so that it can stop anywhere and go on."""

import time
from collections import defaultdict

import sqlalchemy as sa

from cuebook import Cuebook
from cuebook.actors.common import sql
from cuebook.actors.common.sql import Row, transaction
from cuebook.actors.notifications import directory, store
from cuebook.actors.notifications.delivery.jobs import DeliveryJobs
from cuebook.actors.notifications.orchestration import batch_store
from cuebook.actors.notifications.tables import batches, deliveries, listed
from cuebook.actors.notifications.values import Category, Status

CHUNK = 2500

_WITHOUT_OPT_OUTS = Category(transactional=True)
_SQLITE_REST = 0.05  # it has one writer, and others only poll for their turn


def expand(book: Cuebook, jobs: DeliveryJobs, batch_id: str) -> None:
    """Turn a batch's audience into deliveries and their jobs.

    Each chunk's deliveries and jobs commit with the batch's place, under the batch's lock.
    """
    while True:
        with transaction(book) as connection:
            batch = batch_store.find(connection, batch_id, lock=True)
            if not batch_store.start(connection, batch_id):
                return None
            taken = (_next_accounts if batch.everyone else _next_listed)(connection, jobs, batch)
            _update(connection, batch, expanded=batch.expanded + taken)
            if taken < CHUNK:
                return batch_store.complete(connection, batch_id)
        _rest(book)


def _next_listed(connection: sa.Connection, jobs: DeliveryJobs, batch: Row) -> int:
    """Move the next chunk of listed recipients into deliveries with jobs, and count them.

    The rows move inside the database, so their variables never come into memory.
    """
    # The lower bound keeps each chunk from stepping over the deleted rows of all those before it.
    places = listed.c.position.between(batch.expanded, batch.expanded + CHUNK - 1)
    chunk = listed.c.batch_id == batch.id, places
    copied = [column for column in listed.c if column.name in deliveries.c]
    urgent, status = sa.literal(batch.urgent), sa.literal(Status.QUEUED.value)
    source = sa.select(*copied, urgent.label("urgent"), status.label("status")).where(*chunk)
    source = source.order_by(listed.c.position)
    if len(batch_store.newest(connection, 2, notification_id=batch.notification_id)) > 1:
        jobs.start(connection.execute(store.adding(connection, source)).all())
    else:  # only another batch can have made a delivery for one of these, and looking is slow
        names = list(source.selected_columns.keys())
        add = deliveries.insert().from_select(names, source)
        by_channel = defaultdict[str, list[str]](list)
        for channel, id in connection.execute(add.returning(*deliveries.c["channel", "id"])).all():
            by_channel[channel].append(id)
        options = jobs.options(batch.notification_id, batch.id, batch.urgent)
        for channel, ids in by_channel.items():
            jobs.send(channel, ids, options)
    return connection.execute(listed.delete().where(*chunk)).rowcount


def _next_accounts(connection: sa.Connection, jobs: DeliveryJobs, batch: Row) -> int:
    ids = directory.reachable(connection, batch.everyone["channel"], batch.last_account, CHUNK)
    if ids:
        _update(connection, batch, last_account=ids[-1])
    rows = [
        store.Fresh(new, recipient=directory.of_account(id), **batch.everyone)
        for id, new in zip(ids, store.new_ids(len(ids)), strict=True)
    ]
    shared = {"notification_id": batch.notification_id, "batch_id": batch.id}
    jobs.start(store.add_deliveries(connection, rows, urgent=batch.urgent, **shared))
    return len(ids)


def _update(connection: sa.Connection, batch: Row, **values: object) -> None:
    connection.execute(batches.update().filter_by(id=batch.id).values(values))


def clear(book: Cuebook, jobs: DeliveryJobs, batch_id: str) -> None:
    """Take a cancelled batch's jobs out of the lanes, where each would use up a rate's turn."""
    d, last = deliveries.c, ""
    queued = sa.select(d.id, d.channel).filter_by(batch_id=batch_id, status=Status.QUEUED)
    while True:
        with transaction(book) as connection:
            rows = connection.execute(queued.where(d.id > last).order_by(d.id).limit(CHUNK)).all()
            if not rows:
                connection.execute(listed.delete().filter_by(batch_id=batch_id))
                return
            jobs.withdraw(rows)
            # A job that could not be withdrawn reads the batch's status, and stops by itself.
            ours = d.id.in_([row.id for row in rows]), d.status == Status.QUEUED, jobs.lacking()
            connection.execute(deliveries.update().where(*ours).values(status=Status.CANCELLED))
        last = rows[-1].id
        _rest(book)


def reopen(book: Cuebook, jobs: DeliveryJobs, batch_id: str) -> int:
    """Queue a batch's failed deliveries again, each with a new job, and count them.

    One whose address is suppressed stays failed, so that it can be retried once that is cleared.
    """
    d, last, count = deliveries.c, "", 0
    failed = sa.select(d.id, d.channel, d.recipient).order_by(d.id).limit(sql.CHUNK)
    failed = failed.filter_by(batch_id=batch_id, status=Status.FAILED_TERMINAL)
    while True:
        with transaction(book) as connection:
            if not (rows := connection.execute(failed.where(d.id > last)).all()):
                return count
            for channel in {row.channel for row in rows}:
                ids = {row.recipient: row.id for row in rows if row.channel == channel}
                found = directory.look_up_all(connection, channel, list(ids), _WITHOUT_OPT_OUTS)
                wanted = [
                    id for who, id in ids.items() if found[who].barred != directory.INVALID_ADDRESS
                ]
                jobs.start(reopened := store.reopen(connection, d.id.in_(wanted), jobs.lacking()))
                count += len(reopened)
        last = rows[-1].id
        _rest(book)


def _rest(book: Cuebook) -> None:
    if book.engine.name == "sqlite":
        time.sleep(_SQLITE_REST)
