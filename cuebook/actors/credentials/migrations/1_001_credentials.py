"""Records, their verifications, issuance batches and revocations."""

import sqlalchemy as sa
from alembic import op

revision = "1_001"
down_revision = None

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "cuebook_credentials",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("source_url", sa.Text),
        sa.Column("expected_digest", sa.Text),
        sa.Column("source_digest", sa.Text),
        sa.Column("digest", sa.Text),
        sa.Column("copy", sa.LargeBinary),
        sa.Column("was_encrypted", sa.Boolean, nullable=False),
        sa.Column("status_number", sa.BigInteger),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Index("cuebook_credentials_by_status", "status_number"),
    )
    op.create_table(
        "cuebook_verifications",
        sa.Column("record_id", sa.Text, primary_key=True),
        sa.Column("generation", sa.Integer, primary_key=True),
        sa.Column("requested_at", MOMENT, nullable=False),
        sa.Column("completed_at", MOMENT),
        sa.Column("envelope", sa.JSON(none_as_null=True)),
        sa.Index("cuebook_verifications_pending", "completed_at", "requested_at"),
    )
    op.create_table(
        "cuebook_issuance_batches",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("first_status_number", sa.BigInteger, nullable=False),
        sa.Column("counts", sa.JSON(none_as_null=True)),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("touched_at", MOMENT, nullable=False),
        sa.Column("cancel_requested_at", MOMENT),
        sa.Column("settled_at", MOMENT),
        sa.Column("expires_at", MOMENT),
        sa.Index("cuebook_issuance_batches_key", "key", unique=True),
        sa.Index("cuebook_issuance_batches_by_state", "state"),
    )
    op.create_table(
        "cuebook_issuance_items",
        sa.Column("batch_id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("reference", sa.Text),
        sa.Column("request", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("faults", sa.Integer, nullable=False),
        sa.Column("retry_at", MOMENT),
        sa.Column("credential_id", sa.Text),
        sa.Column("error", sa.JSON(none_as_null=True)),
        sa.Column("resolution", sa.JSON(none_as_null=True)),
        sa.Index("cuebook_issuance_items_next", "batch_id", "state", "faults", "position"),
    )
    op.create_table(
        "cuebook_status_counter",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("taken", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "cuebook_revocations",
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("revoked_at", MOMENT, nullable=False),
    )
