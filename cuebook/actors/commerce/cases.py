"""Opens and closes the cases that make up the officer's fallout list."""

from datetime import timedelta

import sqlalchemy as sa

from cuebook import Cause, JobRecord, State
from cuebook.actors.commerce.tables import cases, orders, payments
from cuebook.actors.commerce.values import UNPAID, CaseKind, OrderStatus, PaymentStatus
from cuebook.actors.common.sql import insert, now, precise_now

DISMISSED_FOR = timedelta(days=1)  # while the customer has paid, and has nothing

c = cases.c

_OPEN = dict.fromkeys(("resolution", "resolved_by", "resolved_at", "note"))


def open_case(
    connection: sa.Connection,
    kind: CaseKind,
    id: str,
    order_id: str | None,
    state: str,
    reason: str,
) -> None:
    """Open a case, or bring it up to date and leave it its age.

    One that an officer has dismissed stays so, until its reason changes or `bring_back` is due.
    """
    values = {"order_id": order_id, "state": state, "reason": reason}
    opened = precise_now(connection)  # which tells a case from its last opening, in a desk's form
    since = sa.case((c.resolution != "dismiss", opened), else_=c.since)
    anew = {**values, "since": since, **_OPEN}
    row = insert(connection, cases).values(kind=kind, id=id, since=opened, **values)
    again = (c.reason != reason) | (c.resolution != "dismiss")
    connection.execute(
        row.on_conflict_do_update(index_elements=["kind", "id"], set_=anew, where=again)
    )


def close_case(connection: sa.Connection, kind: CaseKind, id: str) -> None:
    """Delete a case that is open. One that an officer has resolved is kept as a record."""
    connection.execute(cases.delete().filter_by(kind=kind, id=id, resolution=None))


def is_owed() -> sa.ColumnElement[bool]:
    """Build the condition that a case is about an order that was paid for and not delivered."""
    o, p = orders.c, payments.c
    undelivered = o.status.in_([OrderStatus.PAID, OrderStatus.FAILED])
    taken = p.id == c.id, p.order_id == o.id, p.status == PaymentStatus.MISMATCHED
    unsettled = o.status.in_(UNPAID) & sa.exists().where(*taken).correlate_except(payments)
    owed = (c.kind.in_(["activation", "order"]) & undelivered) | unsettled
    return sa.exists().where(o.id == c.order_id, owed)


def bring_back(connection: sa.Connection) -> None:
    """Open the cases that were dismissed a day ago, and whose customer is still owed the order."""
    long_ago = c.resolved_at.is_(None) | (c.resolved_at <= now(connection) - DISMISSED_FOR)
    due = sa.select(c.kind, c.id).where(c.resolution == "dismiss", long_ago, is_owed())
    unlocked = due.with_for_update(skip_locked=True).correlate(None)
    connection.execute(cases.update().where(sa.tuple_(c.kind, c.id).in_(unlocked)).values(_OPEN))


def follow_job(
    connection: sa.Connection, kind: CaseKind, id: str, order_id: str | None, job: JobRecord
) -> None:
    """Open a case when a job fails, is held or is cancelled, and close it if somebody steps in.

    A job that goes on by itself, or that a scan revives, closes its case only by getting further.
    """
    if job.state not in (State.WAITING, State.DELAYED):
        reason = "its job was cancelled" if job.state is State.CANCELLED else str(job.error)
        state = "held" if job.state is State.HELD else "failed"
        open_case(connection, kind, id, order_id, state, reason.removeprefix("Permanent: "))
    elif job.cause not in (Cause.ATTEMPT, Cause.REVIVE):
        close_case(connection, kind, id)
