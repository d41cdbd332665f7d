"""Each lane's totals by the minute, for the dashboard's charts."""

import sqlalchemy as sa
from alembic import op

revision = "1_006"
down_revision = "1_005"


def upgrade() -> None:
    op.create_table(
        "cuebook_activity",
        sa.Column("minute", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("lane", sa.Text, primary_key=True),
        sa.Column("completed", sa.Double, nullable=False),
        sa.Column("failed", sa.Double, nullable=False),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("waited", sa.Double, nullable=False),
    )
