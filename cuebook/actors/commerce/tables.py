"""Declares the package's tables.

Whatever changes an order or its parts locks the order's row first.
"""

import sqlalchemy as sa

from cuebook.actors.commerce.values import ActivationStatus, Identity, OrderStatus, PaymentStatus
from cuebook.actors.common.sql import Moment, Word

metadata = sa.MetaData()

orders = sa.Table(
    "cuebook_orders",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("user_id", sa.Text, nullable=False),
    sa.Column("status", Word(OrderStatus), nullable=False),
    sa.Column("amount", sa.BigInteger, nullable=False),
    sa.Column("currency", sa.Text, nullable=False),
    sa.Column("environment", sa.Text, nullable=False),
    sa.Column("items", sa.JSON, nullable=False),
    sa.Column("email", sa.Text),
    sa.Column("phone", sa.Text),
    sa.Column("payment_id", sa.Text),  # the one that settled it
    sa.Column("created_at", Moment, nullable=False, default=sa.func.now()),
    sa.Column("paid_at", Moment),
    sa.Column("scanned_at", Moment),
    sa.Column("stock_taken_at", Moment),
    sa.Column("stock_taken_by", sa.Text),  # only that job knows of every call since
    sa.Column("fulfilled_at", Moment),
    sa.Index("cuebook_orders_by_status", "status", "scanned_at"),
    sa.Index("cuebook_orders_by_age", "created_at", "id"),
    sa.Index("cuebook_orders_by_user", "user_id"),
    sa.Index("cuebook_orders_by_email", "email"),
    sa.Index("cuebook_orders_by_phone", "phone"),
)

payments = sa.Table(
    "cuebook_payments",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("order_id", sa.Text, sa.ForeignKey("cuebook_orders.id"), nullable=False),
    sa.Column("gateway", sa.Text, nullable=False),
    sa.Column("status", Word(PaymentStatus), nullable=False),
    sa.Column("charge_id", sa.Text),
    sa.Column("refunded", sa.BigInteger, nullable=False, default=0),
    sa.Column("created_at", Moment, nullable=False, default=sa.func.now()),
    sa.Column("next_check_at", Moment),
    sa.Index("cuebook_payments_by_order", "order_id"),
    sa.Index("cuebook_payments_to_check", "next_check_at"),
    sa.Index("cuebook_payments_by_charge", "charge_id"),
)

activations = sa.Table(
    "cuebook_activations",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("order_id", sa.Text, sa.ForeignKey("cuebook_orders.id"), nullable=False),
    sa.Column("user_id", sa.Text, nullable=False),
    sa.Column("operator", sa.Text, nullable=False),
    sa.Column("status", Word(ActivationStatus), nullable=False),
    sa.Column("identity", Word(Identity), nullable=False),
    sa.Column("sim_type", sa.Text, nullable=False),
    sa.Column("iccid", sa.Text),
    sa.Column("msisdn", sa.Text),
    sa.Column("completion_attempted_at", Moment),
    sa.Column("claimed_by", sa.Text),  # the job that set the above, if a job did
    sa.Column("in_doubt", sa.Boolean, nullable=False, default=False),  # a released claim may stand
    sa.Column("operator_order_id", sa.Text),
    sa.Column("activation_code", sa.Text),
    sa.Index("cuebook_activations_by_order", "order_id", unique=True),
    sa.Index("cuebook_activations_by_iccid", "iccid"),
    sa.Index("cuebook_activations_by_msisdn", "msisdn"),
)

serials = sa.Table(
    "cuebook_sim_serials",
    metadata,
    sa.Column("iccid", sa.Text, primary_key=True),
    sa.Column("activation_id", sa.Text, nullable=False),
    sa.Index("cuebook_sim_serials_by_activation", "activation_id"),
)

stock = sa.Table(
    "cuebook_stock",
    metadata,
    sa.Column("sku", sa.Text, primary_key=True),
    sa.Column("quantity", sa.BigInteger),  # null for goods that never run out
)

reservations = sa.Table(
    "cuebook_reservations",
    metadata,
    sa.Column("order_id", sa.Text, primary_key=True),
    sa.Column("sku", sa.Text, primary_key=True),
    sa.Column("quantity", sa.BigInteger, nullable=False),
    sa.Column("until", Moment),  # null once the order is paid
    sa.Index("cuebook_reservations_by_sku", "sku"),
)

_OPEN = sa.text("resolution IS NULL")

cases = sa.Table(
    "cuebook_fallout",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("order_id", sa.Text),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("since", Moment, nullable=False),
    sa.Column("resolution", sa.Text),
    sa.Column("resolved_by", sa.Text),
    sa.Column("note", sa.Text),
    sa.Column("resolved_at", Moment),
    sa.Index("cuebook_fallout_by_order", "order_id"),
    sa.Index(
        "cuebook_fallout_open", "since", "kind", "id", postgresql_where=_OPEN, sqlite_where=_OPEN
    ),
)

actions = sa.Table(
    "cuebook_fallout_actions",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("order_id", sa.Text),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("by", sa.Text, nullable=False),
    sa.Column("note", sa.Text),
    sa.Column("at", Moment, nullable=False, default=sa.func.now()),
    sa.Index("cuebook_fallout_actions_by_order", "order_id"),
)
