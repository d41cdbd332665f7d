"""Provides `commerce.store`."""

import logging
from datetime import datetime, timedelta

import sqlalchemy as sa

from cuebook import InvalidInput, LedgerUnavailable, WrongState
from cuebook.actors.commerce import cases, lanes, rows
from cuebook.actors.commerce.context import Context
from cuebook.actors.commerce.payments.jobs import MOCK, PaymentJobs
from cuebook.actors.commerce.store import inventory
from cuebook.actors.commerce.store.fulfilment import Fulfilment
from cuebook.actors.commerce.tables import orders, payments, stock
from cuebook.actors.commerce.values import UNPAID, OrderStatus
from cuebook.actors.common import checks
from cuebook.actors.common.jobs import ensure_job
from cuebook.actors.common.sql import Transaction, insert, now, transaction

EVERY, STALE_AFTER, SCAN_SIZE = 60, 300, 1000

_SCAN = "recover-paid-orders"

logger = logging.getLogger("cuebook.commerce")


class Store:
    """Keeps the stock, has paid orders shipped, and restarts those that were stranded."""

    def __init__(self, context: Context, fulfilment: Fulfilment, payment_jobs: PaymentJobs) -> None:
        self._context, self._book = context, context.book
        self._fulfilment, self._payment_jobs = fulfilment, payment_jobs
        actor, lane = context.book.actor, lanes.STORE
        self._reconciler = actor(self._reconcile, actor_name="reconcile-order", queue_name=lane)
        self._scanner = actor(
            self.recover, actor_name=_SCAN, queue_name=lane, every=EVERY, run_now=True
        )

    def set_stock(
        self, sku: str, quantity: int | None, *, session: Transaction | None = None
    ) -> None:
        """Set how many of a SKU are in stock.

        Args:
            sku: Up to 100 letters, digits and `. : - _`.
            quantity: A whole number from 0, or None for goods that never run out.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            InvalidInput: The SKU or the quantity was refused.
        """
        if quantity is not None and (type(quantity) is not int or not 0 <= quantity < 10**15):
            raise InvalidInput("the quantity must be a whole number, from 0")
        row = {"sku": checks.identifier("the SKU", sku), "quantity": quantity}
        with transaction(self._book, session) as connection:
            upsert = insert(connection, stock).values(row)
            connection.execute(upsert.on_conflict_do_update(index_elements=["sku"], set_=row))

    def stock(self) -> dict[str, int | None]:
        """Return the quantity of each SKU."""
        with transaction(self._book) as connection:
            return {
                row.sku: row.quantity for row in connection.execute(stock.select().order_by("sku"))
            }

    def reserve(
        self, order_id: str, duration: float | timedelta, *, session: Transaction | None = None
    ) -> datetime:
        """Keep an unpaid order's items for it, and return until when.

        Paid in time, the order is sure of its stock.

        Args:
            order_id: The order's ID.
            duration: Seconds or a timedelta. It replaces an earlier reservation, so 0 ends that.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            NotFound: There is no such order.
            WrongState: It has been paid or has no items, or one of them is out of stock.
        """
        span = timedelta(seconds=checks.seconds("the duration", duration))
        with transaction(self._book, session) as connection:
            if (order := rows.lock_order(connection, order_id)).status not in UNPAID:
                raise WrongState(f"order {order.id} is {order.status}")
            if not order.items:
                raise WrongState(f"order {order.id} has no items to reserve")
            if span and (short := inventory.shortages(connection, order, lock=True)):
                raise WrongState("; ".join(short))
            inventory.reserve(connection, order, until := now(connection) + span)
            return until

    def add_job(self, order_id: str, *, session: Transaction | None = None) -> str | None:
        """Give an order a job that ships it, and return its ID, or None if that was cancelled.

        The job does nothing unless the order is paid, and not yet fulfilled.

        Args:
            order_id: The order's ID.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            NotFound: There is no such order.
        """
        with transaction(self._book, session) as connection:
            return self._fulfilment.add(rows.find(connection, orders, order_id).id)

    def add_reconciliation(
        self, order_id: str, *, session: Transaction | None = None
    ) -> str | None:
        """Have an order's payments checked and its lost work restarted, and return the job's ID.

        Args:
            order_id: The order's ID.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            NotFound: There is no such order.
        """
        with transaction(self._book, session) as connection:
            id = rows.find(connection, orders, order_id).id
            return ensure_job(self._book, self._reconciler, id, id, even_cancelled=True)

    def counts(self) -> dict[str, int]:
        """Count the store lane's jobs by state."""
        return self._book.counts(lanes.STORE)

    def schedule_recovery(
        self, *, every: float | timedelta = EVERY, stale_after: float | timedelta = STALE_AFTER
    ) -> None:
        """Run `recover` now, and then at an interval.

        Args:
            every: The interval, as seconds or a timedelta.
            stale_after: As in `recover`.
        """
        args = (checks.seconds("stale_after", stale_after),)
        self._book.schedule(_SCAN, self._scanner, every=every, args=args, run_now=True)

    def unschedule_recovery(self) -> bool:
        """Stop running `recover`, and say whether it was scheduled."""
        return self._book.unschedule(_SCAN)

    def recover(self, stale_after: float | timedelta = STALE_AFTER) -> int:
        """Restart the work of paid orders that have no live job, and count them.

        It also opens the dismissed cases that are due again, and deletes expired reservations.

        Args:
            stale_after: How long ago an order must have been paid or last restarted, as seconds or
                a timedelta.
        """
        stale = timedelta(seconds=checks.seconds("stale_after", stale_after))
        idle = (~fulfiller.has_job() for fulfiller in self._context.fulfillers.values())
        query = sa.select(orders.c.id).filter_by(status=OrderStatus.PAID).where(*idle)
        with transaction(self._book) as connection:
            cases.bring_back(connection)
            inventory.forget_expired(connection)
        with transaction(self._book) as connection:
            query = query.where(orders.c.scanned_at <= now(connection) - stale)
            ids = list(connection.scalars(query.order_by("scanned_at").limit(SCAN_SIZE)))
        restarted = 0
        for id in ids:
            try:
                restarted += self._restart(id)
            except LedgerUnavailable:
                raise
            except Exception as error:  # the others must still get their turn
                logger.warning("could not restart order %s: %s", id, type(error).__name__)
        return restarted

    def _restart(self, order_id: str) -> bool:
        with transaction(self._book) as connection:
            if (order := rows.lock_order(connection, order_id)).status is not OrderStatus.PAID:
                return False
            rows.change(connection, orders, order_id, scanned_at=sa.func.now())
            return self._context.fulfiller(order).start(connection, order) is not None

    def _reconcile(self, order_id: str) -> None:
        real = (
            sa.select(payments.c.id).filter_by(order_id=order_id).where(payments.c.gateway != MOCK)
        )
        with transaction(self._book) as connection:
            for id in connection.scalars(real).all():
                self._payment_jobs.check(id)
        self._restart(order_id)
