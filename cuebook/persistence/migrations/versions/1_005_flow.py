"""Partitions, expiry, progress and results of jobs; slowed lanes; groups; imported IDs."""

import sqlalchemy as sa
from alembic import op

revision = "1_005"
down_revision = "1_004"


def _partial_index(name: str, columns: list[str], where: str) -> None:
    only = sa.text(where)
    op.create_index(name, "cuebook_jobs", columns, postgresql_where=only, sqlite_where=only)


def upgrade() -> None:
    for number in "expires_at", "progress_done", "progress_total":
        op.add_column("cuebook_jobs", sa.Column(number, sa.BigInteger))
    for text in "partition", "result":
        op.add_column("cuebook_jobs", sa.Column(text, sa.Text))
    op.add_column("cuebook_lanes", sa.Column("slowed_until", sa.BigInteger))
    _partial_index(
        "cuebook_jobs_expiring",
        ["lane", "expires_at"],
        "expires_at IS NOT NULL AND state = 'waiting'",
    )
    _partial_index(
        "cuebook_jobs_partition_waiting",
        ["lane", "partition", "priority", "run_at", "number"],
        "partition IS NOT NULL AND state = 'waiting'",
    )
    _partial_index(
        "cuebook_jobs_partition_order",
        ["lane", "partition", "number"],
        "partition IS NOT NULL AND state IN ('waiting', 'active', 'held')",
    )
    op.create_table(
        "cuebook_partition_debits",
        sa.Column("lane", sa.Text, primary_key=True),
        sa.Column("partition", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("claims", sa.Integer, nullable=False),
    )
    op.create_index("cuebook_partition_debits_at", "cuebook_partition_debits", ["lane", "at"])
    op.create_table(
        "cuebook_groups",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("remaining", sa.BigInteger, nullable=False),
        sa.Column("changed_at", sa.BigInteger, nullable=False),
    )
    op.create_table("cuebook_imported", sa.Column("id", sa.Text, primary_key=True))
