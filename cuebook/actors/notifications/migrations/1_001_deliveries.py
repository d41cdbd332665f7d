"""Notifications, their deliveries, accounts and opt-outs."""

import sqlalchemy as sa
from alembic import op

revision = "1_001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "cuebook_notifications",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("key", sa.Text),
        sa.Column("category", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("key", name="cuebook_notifications_key"),
    )
    op.create_table(
        "cuebook_deliveries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "notification_id",
            sa.Text,
            sa.ForeignKey("cuebook_notifications.id", name="cuebook_deliveries_notification"),
            nullable=False,
        ),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("recipient", sa.Text, nullable=False),
        sa.Column("variables", sa.JSON, nullable=False),
        sa.Column("urgent", sa.Boolean, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("provider", sa.Text),
        sa.Column("provider_message_id", sa.Text),
        sa.Column("queued_at", sa.DateTime(timezone=True)),
        sa.Column("claimed_at", sa.DateTime(timezone=True)),
        sa.Column("failed_at", sa.DateTime(timezone=True)),
        sa.Column("settled_at", sa.DateTime(timezone=True)),
        sa.UniqueConstraint(
            "notification_id", "channel", "recipient", name="cuebook_deliveries_once"
        ),
        sa.CheckConstraint(
            "status IN ('queued', 'sending', 'held', 'cancelled', 'sent', 'delivered',"
            " 'failed_terminal', 'suppressed')",
            name="cuebook_deliveries_status",
        ),
    )
    op.create_index("cuebook_deliveries_by_status", "cuebook_deliveries", ["status", "queued_at"])
    op.create_index("cuebook_deliveries_by_message", "cuebook_deliveries", ["provider_message_id"])
    op.create_table(
        "cuebook_accounts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("email", sa.Text),
        sa.Column("phone", sa.Text),
        sa.Column("locale", sa.Text),
        sa.Column("active", sa.Boolean, nullable=False),
    )
    op.create_index("cuebook_accounts_by_email", "cuebook_accounts", ["email"])
    op.create_index("cuebook_accounts_by_phone", "cuebook_accounts", ["phone"])
    op.create_table(
        "cuebook_opt_outs",
        sa.Column("channel", sa.Text, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
