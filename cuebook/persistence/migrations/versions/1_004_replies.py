"""The API's replies to requests that had an Idempotency-Key."""

import sqlalchemy as sa
from alembic import op

revision = "1_004"
down_revision = "1_003"


def upgrade() -> None:
    op.create_table(
        "cuebook_replies",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("fingerprint", sa.Text),
        sa.Column("status", sa.Integer),
        sa.Column("headers", sa.JSON),
        sa.Column("body", sa.LargeBinary),
    )
    op.create_index("cuebook_replies_age", "cuebook_replies", ["created_at"])
