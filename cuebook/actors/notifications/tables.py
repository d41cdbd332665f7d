"""The package's tables. Times come from the database's clock."""

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from cuebook.actors.notifications.values import Status

metadata = sa.MetaData()

notifications = sa.Table(
    "cuebook_notifications",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("key", sa.Text),
    sa.Column("category", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, default=sa.func.now()),
    sa.UniqueConstraint("key", name="cuebook_notifications_key"),
)

deliveries = sa.Table(
    "cuebook_deliveries",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column(
        "notification_id",
        sa.Text,
        sa.ForeignKey(notifications.c.id, name="cuebook_deliveries_notification"),
        nullable=False,
    ),
    sa.Column("channel", sa.Text, nullable=False),
    sa.Column("recipient", sa.Text, nullable=False),  # see `identity`
    sa.Column("variables", sa.JSON, nullable=False),
    sa.Column("urgent", sa.Boolean, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("error", sa.Text),
    sa.Column("provider", sa.Text),
    sa.Column("provider_message_id", sa.Text),
    sa.Column("queued_at", sa.DateTime(timezone=True), default=sa.func.now()),
    sa.Column("claimed_at", sa.DateTime(timezone=True)),
    sa.Column("failed_at", sa.DateTime(timezone=True)),
    sa.Column("settled_at", sa.DateTime(timezone=True)),
    sa.UniqueConstraint("notification_id", "channel", "recipient", name="cuebook_deliveries_once"),
    sa.CheckConstraint(
        sa.column("status").in_([status.value for status in Status]),
        name="cuebook_deliveries_status",
    ),
    sa.Index("cuebook_deliveries_by_status", "status", "queued_at"),
    sa.Index("cuebook_deliveries_by_message", "provider_message_id"),
)

accounts = sa.Table(
    "cuebook_accounts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("email", sa.Text),
    sa.Column("phone", sa.Text),
    sa.Column("locale", sa.Text),
    sa.Column("active", sa.Boolean, nullable=False),
    sa.Index("cuebook_accounts_by_email", "email"),
    sa.Index("cuebook_accounts_by_phone", "phone"),
)

opt_outs = sa.Table(
    "cuebook_opt_outs",
    metadata,
    sa.Column("channel", sa.Text, primary_key=True),
    sa.Column("recipient", sa.Text, primary_key=True),  # see `identity`
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, default=sa.func.now()),
)


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that has ON CONFLICT, on either database."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
