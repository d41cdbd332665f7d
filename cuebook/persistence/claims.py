"""Claims and their leases. These statements skip locked rows, so one job stalls no other."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from cuebook.model.jobs import Claim
from cuebook.model.records import Progress
from cuebook.persistence.progress import completion
from cuebook.persistence.sql import Dialect, Statement, pack
from cuebook.persistence.tables import NOT_WAITING, jobs

_CLAIM = "number, fence, id, lane, actor, key, attempts, starts, started_at - run_at, payload"


@dataclass(frozen=True, slots=True)
class ClaimRequest:
    lane: str
    numbers: Sequence[int]
    actors: Sequence[str]
    worker: str
    lease_ms: int
    token: int  # finds the claims again if the reply is lost


@Statement
def _claim(sql: Dialect) -> str:
    slowed = f"SELECT 1 FROM cuebook_lanes WHERE name = :lane AND slowed_until > {sql.now}"
    # `|| ''` keeps the planner on the primary key: stale statistics make it walk the whole lane.
    due = f"""
        SELECT number FROM cuebook_jobs
        WHERE number {sql.among_list("numbers")} AND state || '' = 'waiting' AND lane = :lane
          AND run_at <= {sql.now} AND actor {sql.among_list("actors", "text")}
          AND (expires_at IS NULL OR expires_at > {sql.now})
          AND NOT EXISTS ({slowed})
        ORDER BY priority, run_at, number LIMIT :limit {sql.skip_locked}
    """
    return f"""
        UPDATE cuebook_jobs
        SET state = 'active', fence = fence + 1, attempts = attempts + 1, starts = starts + 1,
            worker = :worker, claim_token = :token, lease_until = {sql.now} + :lease_ms,
            started_at = {sql.now}, changed_at = {sql.now}
        WHERE number {sql.among(due)} RETURNING {_CLAIM}
    """


def claim(connection: sa.Connection, request: ClaimRequest, limit: int) -> list[Claim]:
    rows = _claim(
        connection,
        lane=request.lane,
        numbers=pack(request.numbers),
        actors=pack(request.actors),
        worker=request.worker,
        lease_ms=request.lease_ms,
        token=request.token,
        limit=limit,
    )
    claims = {row[0]: Claim(*row) for row in rows}
    return [claims.pop(number) for number in request.numbers if number in claims]


@Statement
def _recover(sql: Dialect) -> str:
    return f"""
        UPDATE cuebook_jobs SET lease_until = {sql.now} + :lease_ms
        WHERE number {sql.among_list("numbers")} AND claim_token = :token
          AND lease_until IS NOT NULL
        RETURNING {_CLAIM}
    """


def recover(connection: sa.Connection, request: ClaimRequest) -> list[Claim]:
    """What a request claimed, if it committed. The lock waits for one still committing."""
    c = jobs.c
    unclaimed = sa.select(c.number).where(c.number.in_(request.numbers), c.lease_until.is_(None))
    connection.execute(unclaimed.order_by(c.number).with_for_update())
    rows = _recover(
        connection, numbers=pack(request.numbers), token=request.token, lease_ms=request.lease_ms
    )
    return [Claim(*row) for row in rows]


def _update_held(sql: Dialect, changes: str, source: str, **columns: str) -> str:
    """For each row of `source` whose claim still holds, and whose job is not locked."""
    free = f"SELECT number FROM cuebook_jobs WHERE number {sql.among_list('numbers')}"
    return f"""
        UPDATE cuebook_jobs SET {changes}
        FROM {sql.rows(source, job="bigint", held_at="bigint", **columns)}
        WHERE number {sql.among(f"{free} {sql.skip_locked}")}
          AND number = {source}.job AND fence = {source}.held_at
    """


@Statement
def _renew(sql: Dialect) -> str:
    update = _update_held(sql, f"lease_until = {sql.now} + lease.ms", "lease", ms="bigint")
    return f"{update} RETURNING number, fence"


def renew(connection: sa.Connection, leases: Sequence[tuple[Claim, int]]) -> set[tuple[int, int]]:
    """The (number, fence) of each claim that now has its milliseconds again."""
    rows = [{"job": claim.number, "held_at": claim.fence, "ms": ms} for claim, ms in leases]
    numbers = [claim.number for claim, _ in leases]
    renewed = _renew(connection, lease=pack(rows), numbers=pack(numbers))
    return {(number, fence) for number, fence in renewed}


@Statement
def _report_progress(sql: Dialect) -> str:
    changes = "progress_done = step.done, progress_total = step.total"
    return _update_held(sql, changes, "step", done="bigint", total="bigint")


def report_progress(connection: sa.Connection, steps: Sequence[tuple[Claim, Progress]]) -> None:
    rows = [{"job": c.number, "held_at": c.fence, **step._asdict()} for c, step in steps]
    _report_progress(connection, step=pack(rows), numbers=pack([row["job"] for row in rows]))


@Statement
def _expired(sql: Dialect) -> str:
    return f"""
        SELECT number, lane, lease_until FROM cuebook_jobs
        WHERE {NOT_WAITING} AND lane {sql.among_list("lanes", "text")} AND state = 'active'
          AND actor {sql.among_list("actors", "text")} AND lease_until < {sql.now} LIMIT :limit
    """


def expired(
    connection: sa.Connection, lanes: Sequence[str], actors: Sequence[str], limit: int
) -> dict[int, tuple[str, int]]:
    """Maps each job whose lease has run out to its lane and the end of that lease."""
    rows = _expired(connection, lanes=pack(lanes), actors=pack(actors), limit=limit)
    return {number: (lane, until) for number, lane, until in rows}


def read_claim(connection: sa.Connection, claim: Claim) -> tuple[bool, bool]:
    """Whether the claim still holds, and whether someone has asked to cancel its job."""
    query = sa.select(jobs.c.fence, jobs.c.cancel_requested).where(jobs.c.number == claim.number)
    row = connection.execute(query).first()
    return (row.fence == claim.fence, row.cancel_requested) if row else (False, False)


# Should the worker freeze before its commit, the server frees the row for the reaper.
_LIMIT_IDLING = "set_config('idle_in_transaction_session_timeout', :ms, true)"


@Statement
def _complete_claim(sql: Dialect) -> str:
    return f"""
        UPDATE cuebook_jobs SET {completion(sql)} WHERE number = :number AND fence = :fence
        RETURNING {_LIMIT_IDLING if sql.postgres else 1}
    """


@Statement
def _lock_claim(sql: Dialect) -> str:
    query = "FROM cuebook_jobs WHERE number = :number AND fence = :fence"
    return f"SELECT {_LIMIT_IDLING} {query} FOR UPDATE" if sql.postgres else f"SELECT 1 {query}"


def lock_claim(
    connection: sa.Connection, claim: Claim, lease_ms: int, *, complete: bool = False
) -> bool:
    """The fence check of a job's own transaction: if it holds now, it holds at the commit."""
    check, limit = _complete_claim if complete else _lock_claim, str(min(lease_ms, 2**31 - 1))
    return bool(check(connection, number=claim.number, fence=claim.fence, ms=limit))
