"""Jobs with their attempts and dispatches, operators' actions, lanes and rate windows."""

import sqlalchemy as sa
from alembic import op

revision = "1_001"
down_revision = None

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _job() -> sa.Column[int]:
    owner = sa.ForeignKey("cuebook_jobs.number", ondelete="CASCADE")
    return sa.Column("job", sa.BigInteger, owner, primary_key=True)


def _partial_index(name: str, columns: list[str], where: str, unique: bool = False) -> None:
    only = sa.text(where)
    op.create_index(
        name, "cuebook_jobs", columns, unique=unique, postgresql_where=only, sqlite_where=only
    )


def upgrade() -> None:
    op.create_table(
        "cuebook_jobs",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("fence", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("run_at", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("changed_at", sa.BigInteger, nullable=False),
        sa.Column("started_at", sa.BigInteger),
        sa.Column("lease_until", sa.BigInteger),
        sa.Column("claim_token", sa.BigInteger),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("starts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("cancel_requested", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("watched", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False, server_default="waiting"),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("lane", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("key", sa.Text),
        sa.Column("worker", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("payload", sa.Text, nullable=False),
        sa.CheckConstraint(
            "state IN ('waiting', 'active', 'held', 'failed', 'cancelled', 'completed')",
            name="cuebook_jobs_state",
        ),
        sa.CheckConstraint(
            "(state = 'active') = (lease_until IS NOT NULL)", name="cuebook_jobs_lease"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("cuebook_jobs_id", "cuebook_jobs", ["id"], unique=True)
    _partial_index("cuebook_jobs_key", ["key", "actor"], "key IS NOT NULL", unique=True)
    _partial_index(
        "cuebook_jobs_waiting",
        ["lane", "actor", "priority", "run_at", "number"],
        "state = 'waiting'",
    )
    _partial_index(
        "cuebook_jobs_others", ["lane", "state", "changed_at", "number"], "state <> 'waiting'"
    )
    op.create_table(
        "cuebook_attempts",
        _job(),
        sa.Column("fence", sa.BigInteger, primary_key=True),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("ended_at", sa.BigInteger, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("worker", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("traceback", sa.Text),
    )
    op.create_table(
        "cuebook_dispatches",
        _job(),
        sa.Column("fence", sa.BigInteger, primary_key=True),
        sa.Column("ordinal", sa.BigInteger, primary_key=True),
        sa.Column("marked_at", sa.BigInteger, nullable=False),
        sa.Column("settle_ms", sa.BigInteger, nullable=False),
        sa.Column("returned", sa.Boolean, nullable=False),
        sa.Column("resolved", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("contradicted", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("reference", sa.Text, nullable=False),
        sa.Column("if_unknown", sa.Text, nullable=False),
        sa.Column("fate", sa.Text, nullable=False),
        sa.Column("result", sa.Text),
    )
    op.create_table(
        "cuebook_actions",
        sa.Column("number", _SERIAL, primary_key=True),
        sa.Column("job", sa.BigInteger, sa.ForeignKey("cuebook_jobs.number", ondelete="SET NULL")),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("operator", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
    )
    op.create_index("cuebook_actions_job", "cuebook_actions", ["job"])
    op.create_table(
        "cuebook_lanes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("rate", sa.Text),
    )
    op.create_table(
        "cuebook_rate_debits",
        sa.Column("lane", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("claims", sa.Integer, nullable=False),
    )
