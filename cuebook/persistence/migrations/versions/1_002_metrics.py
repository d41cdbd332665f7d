"""The workers that are running, and the counters that they add to."""

import sqlalchemy as sa
from alembic import op

revision = "1_002"
down_revision = "1_001"


def upgrade() -> None:
    op.create_table(
        "cuebook_workers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("beat_at", sa.BigInteger, nullable=False),
        sa.Column("beat", sa.BigInteger, nullable=False),
        sa.Column("running", sa.Integer, nullable=False),
        sa.Column("falling_back", sa.Boolean, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("app_version", sa.Text),
        sa.Column("lanes", sa.JSON, nullable=False),
        sa.Column("actors", sa.JSON, nullable=False),
    )
    op.create_table(
        "cuebook_counters",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("lane", sa.Text, primary_key=True),
        sa.Column("actor", sa.Text, primary_key=True),
        sa.Column("part", sa.Text, primary_key=True),
        sa.Column("total", sa.Double, nullable=False),
    )
