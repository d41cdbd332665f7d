"""Orders, payments, activations, stock and fallout."""

import sqlalchemy as sa
from alembic import op

revision = "1_001"
down_revision = None

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "cuebook_orders",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("amount", sa.BigInteger, nullable=False),
        sa.Column("currency", sa.Text, nullable=False),
        sa.Column("environment", sa.Text, nullable=False),
        sa.Column("items", sa.JSON, nullable=False),
        sa.Column("email", sa.Text),
        sa.Column("phone", sa.Text),
        sa.Column("payment_id", sa.Text),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("paid_at", MOMENT),
        sa.Column("scanned_at", MOMENT),
        sa.Column("stock_taken_at", MOMENT),
        sa.Column("stock_taken_by", sa.Text),
        sa.Column("fulfilled_at", MOMENT),
        sa.Index("cuebook_orders_by_status", "status", "scanned_at"),
    )
    op.create_table(
        "cuebook_payments",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("order_id", sa.Text, sa.ForeignKey("cuebook_orders.id"), nullable=False),
        sa.Column("gateway", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("charge_id", sa.Text),
        sa.Column("refunded", sa.BigInteger, nullable=False),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("next_check_at", MOMENT),
        sa.Index("cuebook_payments_by_order", "order_id"),
        sa.Index("cuebook_payments_to_check", "next_check_at"),
    )
    op.create_table(
        "cuebook_activations",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("order_id", sa.Text, sa.ForeignKey("cuebook_orders.id"), nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("operator", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("sim_type", sa.Text, nullable=False),
        sa.Column("iccid", sa.Text),
        sa.Column("msisdn", sa.Text),
        sa.Column("completion_attempted_at", MOMENT),
        sa.Column("claimed_by", sa.Text),
        sa.Column("in_doubt", sa.Boolean, nullable=False),
        sa.Column("operator_order_id", sa.Text),
        sa.Index("cuebook_activations_by_order", "order_id", unique=True),
    )
    op.create_table(
        "cuebook_sim_serials",
        sa.Column("iccid", sa.Text, primary_key=True),
        sa.Column("activation_id", sa.Text, nullable=False),
        sa.Index("cuebook_sim_serials_by_activation", "activation_id"),
    )
    op.create_table(
        "cuebook_stock",
        sa.Column("sku", sa.Text, primary_key=True),
        sa.Column("quantity", sa.BigInteger),
    )
    op.create_table(
        "cuebook_fallout",
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("order_id", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("since", MOMENT, nullable=False),
        sa.Column("resolution", sa.Text),
        sa.Column("resolved_by", sa.Text),
        sa.Column("note", sa.Text),
    )
