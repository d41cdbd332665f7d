"""Batches, callbacks and templates."""

import sqlalchemy as sa
from alembic import op

revision = "1_002"
down_revision = "1_001"

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("cuebook_notifications", sa.Column("html", sa.Text))
    op.add_column("cuebook_notifications", sa.Column("template", sa.Text))
    op.add_column("cuebook_notifications", sa.Column("texts", sa.JSON))
    op.add_column("cuebook_deliveries", sa.Column("batch_id", sa.Text))
    op.create_index("cuebook_deliveries_by_batch", "cuebook_deliveries", ["batch_id", "id"])
    op.create_table(
        "cuebook_templates",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("channel", sa.Text, primary_key=True),
        sa.Column("locale", sa.Text, primary_key=True),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("html", sa.Text),
    )
    op.create_table(
        "cuebook_batches",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("notification_id", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("urgent", sa.Boolean, nullable=False),
        sa.Column("size", sa.Integer),
        sa.Column("expanded", sa.Integer, nullable=False),
        sa.Column("everyone", sa.JSON),
        sa.Column("last_account", sa.Text),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("scheduled_at", MOMENT),
        sa.Column("started_at", MOMENT),
        sa.Column("finished_at", MOMENT),
        sa.Index("cuebook_batches_by_status", "status"),
        sa.Index("cuebook_batches_by_notification", "notification_id"),
    )
    op.create_table(
        "cuebook_batch_recipients",
        sa.Column("batch_id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("notification_id", sa.Text, nullable=False),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("recipient", sa.Text, nullable=False),
        sa.Column("variables", sa.JSON, nullable=False),
        sa.Index(
            "cuebook_batch_recipients_once", "notification_id", "channel", "recipient", unique=True
        ),
    )
    op.create_table(
        "cuebook_callbacks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("message_id", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("reference", sa.Text),
        sa.Column("error_code", sa.Text),
        sa.Column("received_at", MOMENT, nullable=False),
        sa.Column("processed_at", MOMENT),
    )
