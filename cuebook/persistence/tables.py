"""The engine's tables. Times are epoch milliseconds by the database's clock."""

import sqlalchemy as sa

from cuebook.model.states import MOVES

metadata = sa.MetaData()

# Literal, because neither database matches a partial index against a bound value.
WAITING = sa.text("state = 'waiting'")
NOT_WAITING = sa.text("state <> 'waiting'")

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_KEYED = sa.text("key IS NOT NULL")
_STORED_STATES = ", ".join(f"'{state}'" for state in MOVES)


def _job() -> sa.Column[int]:
    owner = sa.ForeignKey("cuebook_jobs.number", ondelete="CASCADE")
    return sa.Column("job", sa.BigInteger, owner, primary_key=True)


jobs = sa.Table(
    "cuebook_jobs",
    metadata,
    sa.Column("number", _SERIAL, primary_key=True),  # send order; never reused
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
    sa.Column("watched", sa.Boolean, nullable=False),  # its actor has an `on_change` hook
    sa.Column("state", sa.Text, nullable=False, server_default="waiting"),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("lane", sa.Text, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("key", sa.Text),
    sa.Column("worker", sa.Text),
    sa.Column("error", sa.Text),
    sa.Column("payload", sa.Text, nullable=False),  # not jsonb, which reorders keys and numbers
    sa.CheckConstraint(f"state IN ({_STORED_STATES})", name="cuebook_jobs_state"),
    sa.CheckConstraint("(state = 'active') = (lease_until IS NOT NULL)", name="cuebook_jobs_lease"),
    sa.Index("cuebook_jobs_id", "id", unique=True),
    sa.Index(
        "cuebook_jobs_key",
        "key",
        "actor",
        unique=True,
        postgresql_where=_KEYED,
        sqlite_where=_KEYED,
    ),
    sa.Index(
        "cuebook_jobs_waiting",
        *("lane", "actor", "priority", "run_at", "number"),
        postgresql_where=WAITING,
        sqlite_where=WAITING,
    ),
    sa.Index(
        "cuebook_jobs_others",
        *("lane", "state", "changed_at", "number"),
        postgresql_where=NOT_WAITING,
        sqlite_where=NOT_WAITING,
    ),
    sqlite_autoincrement=True,
)

# The attempt that completes a job is always its last, so the job's own row records that one.
attempts = sa.Table(
    "cuebook_attempts",
    metadata,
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

dispatches = sa.Table(
    "cuebook_dispatches",
    metadata,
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

actions = sa.Table(
    "cuebook_actions",
    metadata,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("job", sa.BigInteger, sa.ForeignKey("cuebook_jobs.number", ondelete="SET NULL")),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),  # a job's ID or a lane's name
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("operator", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Index("cuebook_actions_job", "job"),
)

lanes = sa.Table(
    "cuebook_lanes",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("rate", sa.Text),  # an operator's override: "30/60" or "off"
)

rate_debits = sa.Table(
    "cuebook_rate_debits",
    metadata,
    sa.Column("lane", sa.Text, primary_key=True),
    sa.Column("at", sa.BigInteger, primary_key=True),
    sa.Column("claims", sa.Integer, nullable=False),
)
