"""Declares the engine's tables. Times are epoch milliseconds by the database's clock."""

import sqlalchemy as sa

from cuebook.model.jobs import Claim
from cuebook.model.states import MOVES

metadata = sa.MetaData()

# Literal, because neither database matches a partial index against a bound value.
WAITING = sa.text("state = 'waiting'")
NOT_WAITING = sa.text("state <> 'waiting'")
EXPIRING = sa.text("expires_at IS NOT NULL AND state = 'waiting'")
PARTITION_WAITING = sa.text("partition IS NOT NULL AND state = 'waiting'")
# Spelt its own way, so that the planner uses its index for no query but the one that it is for.
PARTITION_DUE = sa.text("partition IS NOT NULL AND state || '' = 'waiting'")
PARTITION_UNFINISHED = sa.text("partition IS NOT NULL AND state IN ('waiting', 'active', 'held')")
FOLLOW_UPS_DUE = sa.text(
    "followed <> fence AND (state IN ('failed', 'cancelled')"
    " OR (state = 'completed' AND parent IS NOT NULL))"
)
BEHIND = sa.text("due_at IS NOT NULL AND state || '' = 'waiting'")  # an earlier job of its key
OPEN = sa.text("state = 'open'")
UNSENT = sa.text("state = 'unsent'")

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_KEYED = sa.text("key IS NOT NULL")
_STORED_STATES = ", ".join(f"'{state}'" for state in MOVES)


def _job() -> sa.Column[int]:
    owner = sa.ForeignKey("cuebook_jobs.number", ondelete="CASCADE")
    return sa.Column("job", sa.BigInteger, owner, primary_key=True)


def _partial(name: str, where: sa.TextClause, *columns: str, unique: bool = False) -> sa.Index:
    return sa.Index(name, *columns, unique=unique, postgresql_where=where, sqlite_where=where)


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
    sa.Column("expires_at", sa.BigInteger),
    sa.Column("progress_done", sa.BigInteger),
    sa.Column("progress_total", sa.BigInteger),
    sa.Column("partition", sa.Text),  # empty for a job without one on a lane that has them
    sa.Column("result", sa.Text),
    sa.Column("role", sa.Text),
    sa.Column("parent", sa.Text),  # the ID of the job whose child or undo it is
    # The fence at which its parent, children and undos were seen to. It is null for a job that
    # has none and needs no other new feature, and earlier releases can claim only such a job.
    sa.Column("followed", sa.BigInteger),
    sa.Column("undo", sa.Text),
    sa.Column("sealed_error", sa.Text),  # the whole of `error`, where that is encrypted
    sa.Column("past_key", sa.Text),  # its key, once a successor has taken that over
    sa.Column("due_at", sa.BigInteger),  # its run time, while it waits for an earlier job
    sa.CheckConstraint(f"state IN ({_STORED_STATES})", name="cuebook_jobs_state"),
    sa.CheckConstraint("(state = 'active') = (lease_until IS NOT NULL)", name="cuebook_jobs_lease"),
    sa.Index("cuebook_jobs_id", "id", unique=True),
    _partial("cuebook_jobs_key", _KEYED, "key", "actor", unique=True),
    _partial("cuebook_jobs_waiting", WAITING, "lane", "actor", "priority", "run_at", "number"),
    _partial("cuebook_jobs_others", NOT_WAITING, "lane", "state", "changed_at", "number"),
    _partial("cuebook_jobs_expiring", EXPIRING, "lane", "expires_at"),
    _partial(
        "cuebook_jobs_partition_waiting",
        PARTITION_WAITING,
        *("lane", "partition", "priority", "run_at", "number"),
    ),
    _partial("cuebook_jobs_partition_order", PARTITION_UNFINISHED, "lane", "partition", "number"),
    _partial("cuebook_jobs_partition_due", PARTITION_DUE, "lane", "run_at"),
    _partial("cuebook_jobs_follow_ups", FOLLOW_UPS_DUE, "number"),
    _partial(
        "cuebook_jobs_past_key", sa.text("past_key IS NOT NULL"), "past_key", "actor", "state"
    ),
    _partial("cuebook_jobs_behind", BEHIND, "number"),
    sqlite_autoincrement=True,
)


KEY = sa.func.coalesce(jobs.c.key, jobs.c.past_key).label("key")


def is_job_of(claim: Claim) -> sa.ColumnElement[bool]:
    """Match a claim's job, and not another that was given its number after a failover."""
    return sa.and_(jobs.c.number == claim.number, jobs.c.id == claim.id)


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

# References are random, so in a plain index each new call would write to a page of its own.
JOB_RANGE = "(job / 16384)"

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
    sa.Column("calls", sa.Integer, nullable=False, server_default="1"),
    sa.Column("written_back", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("cuebook_dispatches_by_range", sa.text(JOB_RANGE), "reference"),
)

steps = sa.Table(
    "cuebook_steps",
    metadata,
    _job(),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("fence", sa.BigInteger, nullable=False),  # the job's, when this was recorded
    sa.Column("ordinal", sa.BigInteger, nullable=False),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Column("ended_at", sa.BigInteger),
    sa.Column("wake_at", sa.BigInteger),
    sa.Column("awaited", sa.BigInteger),  # the job's fence, while it is suspended for this
    sa.Column("branch", sa.Text),
    sa.Column("sender", sa.Text),  # of a signal
    sa.Column("result", sa.Text),
    sa.Column("undo", sa.Text),
)

# The jobs that a step has sent or is to send: a gathering's children, or any other step's undo.
children = sa.Table(
    "cuebook_children",
    metadata,
    sa.Column("parent", sa.BigInteger, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("step", sa.Text, primary_key=True),
    sa.Column("place", sa.Integer, primary_key=True),
    sa.Column("job", sa.BigInteger, sa.ForeignKey("cuebook_jobs.number", ondelete="SET NULL")),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),  # unsent, open, removed, or how the job finished
    sa.Column("result", sa.Text),
    sa.Column("error", sa.Text),
    sa.ForeignKeyConstraint(
        ["parent", "kind", "step"], steps.primary_key.columns.values(), ondelete="CASCADE"
    ),
    sa.Index("cuebook_children_job", "job", "state"),
    _partial("cuebook_children_open", OPEN, "parent", "kind", "step"),
    _partial("cuebook_children_unsent", UNSENT, "parent", "place"),
)

actions = sa.Table(
    "cuebook_actions",
    metadata,
    sa.Column("number", _SERIAL, primary_key=True),
    sa.Column("job", sa.BigInteger, sa.ForeignKey("cuebook_jobs.number", ondelete="SET NULL")),
    sa.Column("at", sa.BigInteger, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),  # a job's ID, a lane's name, or a package's
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("operator", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Index("cuebook_actions_job", "job"),
    _partial("cuebook_actions_subject", sa.text("job IS NULL"), "subject", "number"),
)

lanes = sa.Table(
    "cuebook_lanes",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("paused", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("rate", sa.Text),  # an operator's override: "30/60" or "off"
    sa.Column("slowed_until", sa.BigInteger),  # a provider asked for no calls before this
    sa.Column("lifted", sa.BigInteger),  # the `restored_at` of a mark that no longer binds it
)

# Its one row is about the ledger as a whole.
ledger = sa.Table(
    "cuebook_ledger",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("server", sa.Text),  # the run of the database server that workers saw last
    sa.Column("quiet_until", sa.BigInteger, nullable=False, server_default="0"),  # no claims
    sa.Column("restored_at", sa.BigInteger),
    sa.Column("restored_by", sa.Text),
    sa.Column("last_marked", sa.BigInteger),  # a job's number; null once the mark is lifted
)

# The jobs past `last_marked` that the mark binds too, since they may have been sent once before.
marked_jobs = sa.Table(
    "cuebook_marked_jobs",
    metadata,
    sa.Column("job", sa.BigInteger, primary_key=True, autoincrement=False),
)

# A worker adds one with each claim. If its latest is gone, the ledger went back in time.
checkpoints = sa.Table(
    "cuebook_checkpoints",
    metadata,
    sa.Column("token", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("at", sa.BigInteger, nullable=False),
)

rate_debits = sa.Table(
    "cuebook_rate_debits",
    metadata,
    sa.Column("lane", sa.Text, primary_key=True),
    sa.Column("at", sa.BigInteger, primary_key=True),
    sa.Column("claims", sa.Integer, nullable=False),
)

partition_debits = sa.Table(
    "cuebook_partition_debits",
    metadata,
    sa.Column("lane", sa.Text, primary_key=True),
    sa.Column("partition", sa.Text, primary_key=True),
    sa.Column("at", sa.BigInteger, primary_key=True),
    sa.Column("claims", sa.Integer, nullable=False),
    sa.Index("cuebook_partition_debits_at", "lane", "at"),
)

# Groups with a completion callback that is still to be sent.
groups = sa.Table(
    "cuebook_groups",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("remaining", sa.BigInteger, nullable=False),
    sa.Column("changed_at", sa.BigInteger, nullable=False),
)

# Outlives the jobs, so that importing again repeats none that has since run and been pruned.
imported = sa.Table("cuebook_imported", metadata, sa.Column("id", sa.Text, primary_key=True))

activity = sa.Table(
    "cuebook_activity",
    metadata,
    sa.Column("minute", sa.Integer, primary_key=True, autoincrement=False),  # since the epoch
    sa.Column("lane", sa.Text, primary_key=True),
    sa.Column("completed", sa.Double, nullable=False),
    sa.Column("failed", sa.Double, nullable=False),
    sa.Column("started", sa.Double, nullable=False),
    sa.Column("waited", sa.Double, nullable=False),
)

counters = sa.Table(
    "cuebook_counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("lane", sa.Text, primary_key=True),
    sa.Column("actor", sa.Text, primary_key=True),
    sa.Column("part", sa.Text, primary_key=True),
    sa.Column("total", sa.Double, nullable=False),
)

# The reply's columns are null while the request that reserved the key is under way.
replies = sa.Table(
    "cuebook_replies",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    sa.Column("fingerprint", sa.Text),
    sa.Column("status", sa.Integer),
    sa.Column("headers", sa.JSON),
    sa.Column("body", sa.LargeBinary),
    sa.Index("cuebook_replies_age", "created_at"),
)

schedules = sa.Table(
    "cuebook_schedules",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("args", sa.Text, nullable=False),
    sa.Column("every_ms", sa.BigInteger),
    sa.Column("cron", sa.Text),
    sa.Column("timezone", sa.Text, nullable=False),
    sa.Column("declared", sa.Boolean, nullable=False),  # by an actor's options, not by a call
    sa.Column("next_at", sa.BigInteger),  # null for a declared one that was unscheduled
    sa.Column("fired_at", sa.BigInteger),
    sa.Column("last_job", sa.Text),
)

# Its one row has the latest beat of any scheduler.
scheduler = sa.Table(
    "cuebook_scheduler",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("beat_at", sa.BigInteger, nullable=False),
)

workers = sa.Table(
    "cuebook_workers",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("started_at", sa.BigInteger, nullable=False),
    sa.Column("beat_at", sa.BigInteger, nullable=False),
    sa.Column("beat", sa.BigInteger, nullable=False),  # the number of its latest beat
    sa.Column("running", sa.Integer, nullable=False),
    sa.Column("falling_back", sa.Boolean, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("app_version", sa.Text),
    sa.Column("lanes", sa.JSON, nullable=False),
    sa.Column("actors", sa.JSON, nullable=False),
    sa.Column("awaited_since", sa.BigInteger),  # it has yet to check a new server for lost commits
    sa.Column("loop_lag", sa.Double),
)
