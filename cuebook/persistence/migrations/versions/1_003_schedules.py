"""Schedules, each with the cursor through which a tick fires once."""

import sqlalchemy as sa
from alembic import op

revision = "1_003"
down_revision = "1_002"


def upgrade() -> None:
    op.create_table(
        "cuebook_schedules",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("args", sa.Text, nullable=False),
        sa.Column("every_ms", sa.BigInteger),
        sa.Column("cron", sa.Text),
        sa.Column("timezone", sa.Text, nullable=False),
        sa.Column("declared", sa.Boolean, nullable=False),
        sa.Column("next_at", sa.BigInteger),
        sa.Column("fired_at", sa.BigInteger),
        sa.Column("last_job", sa.Text),
    )
