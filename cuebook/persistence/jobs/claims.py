"""Claims and their leases. These statements skip locked rows, so one job stalls no other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from cuebook.model.jobs import FENCE_STEP, Claim
from cuebook.model.records import Progress
from cuebook.persistence.jobs.batched_writes import Write, batch_statements, claim_row, completion
from cuebook.persistence.jobs.head import claimable
from cuebook.persistence.sql import Bound, Dialect, Statement, pack, run_together
from cuebook.persistence.tables import jobs
from cuebook.persistence.upkeep import restores

_CLAIM = f"""number, fence, id, lane, actor, coalesce(key, past_key), attempts, starts,
    started_at - run_at, payload, fence = :step, {restores.mark_on("cuebook_jobs.number")},
    CASE WHEN attempts > 1 THEN
        (SELECT max(ended_at) FROM cuebook_attempts WHERE job = cuebook_jobs.number) END,
    role"""


@dataclass(slots=True)
class ClaimRequest:
    """Asks for some of a lane's jobs, provided that the ledger still has the worker's `last`."""

    lane: str
    numbers: Sequence[int]
    actors: Sequence[str]
    worker: str
    lease_ms: int
    token: int  # random; finds the claims again if the reply is lost, and is their checkpoint
    last: restores.Checkpoint

    @property
    def step(self) -> int:
        """What the claim adds to each job's fence."""
        return FENCE_STEP + self.token % FENCE_STEP


@Statement
def _claim(sql: Dialect) -> str:
    slowed = f"SELECT 1 FROM cuebook_lanes WHERE name = :lane AND slowed_until > {sql.now}"
    due = f"""
        {claimable(sql)} AND NOT EXISTS ({slowed}) AND {restores.is_unbroken(sql)}
        ORDER BY priority, run_at, number LIMIT :limit {sql.skip_locked}
    """
    update = f"""
        UPDATE cuebook_jobs
        SET state = 'active', fence = fence + :step, attempts = attempts + 1, starts = starts + 1,
            worker = :worker, claim_token = :token, lease_until = {sql.now} + :lease_ms,
            started_at = {sql.now}, changed_at = {sql.now}
        WHERE number {sql.among(due)} RETURNING {_CLAIM}
    """
    if not sql.postgres:
        return update
    checkpoint = restores.add_checkpoint_if(sql, "EXISTS (SELECT FROM claimed)")
    return f"WITH claimed AS ({update}), checkpoint AS ({checkpoint}) SELECT * FROM claimed"


def claim(connection: sa.Connection, request: ClaimRequest, limit: int) -> list[Claim]:
    """Claim up to `limit` of the jobs, in the order asked for, and leave a checkpoint."""
    return write_and_claim(connection, [], [(request, limit)])[1][0]


def write_and_claim(
    connection: sa.Connection, writes: Sequence[Write], requests: Sequence[tuple[ClaimRequest, int]]
) -> tuple[set[tuple[int, int]], list[list[Claim]]]:
    """Make a batch of writes and several lanes' claims in one commit.

    Returns the number and fence of each claim written for, and what each request claimed.
    """
    batch = batch_statements(connection, writes) if writes else []
    results = run_together(connection, batch + [_bind(*request) for request in requests])
    claimed = []
    for (request, _), rows in zip(requests, results[len(batch) :], strict=True):
        if rows and connection.dialect.name == "sqlite":  # which allows no writes in a WITH
            restores.add_checkpoint(connection, request.token)
        claims = {row[0]: Claim._make(row) for row in rows}
        claimed.append([claims.pop(number) for number in request.numbers if number in claims])
    return set(map(tuple, results[0])) if writes else set(), claimed


def _bind(request: ClaimRequest, limit: int) -> Bound:
    return _claim, {
        "lane": request.lane,
        "numbers": pack(request.numbers),
        "actors": pack(request.actors),
        "worker": request.worker,
        "lease_ms": request.lease_ms,
        "token": request.token,
        "step": request.step,
        "last": request.last.token,
        "server": request.last.server,
        "limit": limit,
    }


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
        connection,
        numbers=pack(request.numbers),
        lane=request.lane,
        token=request.token,
        step=request.step,
        lease_ms=request.lease_ms,
    )
    return [Claim(*row) for row in rows]


def _update_held(sql: Dialect, changes: str, source: str, **columns: str) -> str:
    """For each row of `source` whose claim still holds, and whose job is not locked."""
    free = f"SELECT number FROM cuebook_jobs WHERE number {sql.among_list('numbers')}"
    return f"""
        UPDATE cuebook_jobs SET {changes}
        FROM {sql.rows(source, job="bigint", job_id="text", held_at="bigint", **columns)}
        WHERE number {sql.among(f"{free} {sql.skip_locked}")}
          AND number = {source}.job AND id || '' = {source}.job_id AND fence = {source}.held_at
    """


@Statement
def _renew(sql: Dialect) -> str:
    update = _update_held(sql, f"lease_until = {sql.now} + lease.ms", "lease", ms="bigint")
    return f"{update} RETURNING number, fence"


def renew(connection: sa.Connection, leases: Sequence[tuple[Claim, int]]) -> set[tuple[int, int]]:
    """The (number, fence) of each claim that now has its milliseconds again."""
    rows = [claim_row(claim, ms=ms) for claim, ms in leases]
    numbers = [claim.number for claim, _ in leases]
    renewed = _renew(connection, lease=pack(rows), numbers=pack(numbers))
    return {(number, fence) for number, fence in renewed}


@Statement
def _report_progress(sql: Dialect) -> str:
    changes = "progress_done = news.done, progress_total = news.total"
    return _update_held(sql, changes, "news", done="bigint", total="bigint")


def report_progress(connection: sa.Connection, news: Sequence[tuple[Claim, Progress]]) -> None:
    """Save the progress of the jobs whose claims still hold."""
    rows = [claim_row(claim, **progress._asdict()) for claim, progress in news]
    _report_progress(connection, news=pack(rows), numbers=pack([row["job"] for row in rows]))


@Statement
def _disturbed(sql: Dialect) -> str:
    claims = sql.rows("claim", job="bigint", job_id="text", held_at="bigint")

    def of_job(value: str) -> str:
        return f"(SELECT {value} FROM cuebook_jobs WHERE number = job AND id || '' = job_id)"

    # A job that completes in its own transaction has moved on by one.
    ours = "fence = held_at OR (fence = held_at + 1 AND state = 'completed')"
    standing = of_job(f"CASE WHEN NOT ({ours}) THEN NULL ELSE cancel_requested END")
    return f"""
        SELECT job, held_at, asked IS NULL
        FROM (SELECT job, held_at, {standing} AS asked FROM {claims} LIMIT :count) AS standing
        WHERE asked IS NULL OR asked
    """


def disturbed(connection: sa.Connection, claims: Sequence[Claim]) -> dict[tuple[int, int], bool]:
    """Map the number and fence of each claim that is lost to True, and if cancelled to False."""
    rows = _disturbed(connection, claim=pack(list(map(claim_row, claims))), count=len(claims))
    return {(number, fence): bool(is_lost) for number, fence, is_lost in rows}


# Should the worker freeze before its commit, the server frees the row for the reaper.
_LIMIT_IDLING = "set_config('idle_in_transaction_session_timeout', :idle_ms, true)"
_CLAIMED = "number = :number AND id = :id AND fence = :fence"


def _fenced_update(changes: Callable[[Dialect], str]) -> Statement:
    return Statement(
        lambda sql: (
            f"UPDATE cuebook_jobs SET {changes(sql)} WHERE {_CLAIMED}"
            f" RETURNING {_LIMIT_IDLING if sql.postgres else 1}"
        ),
        prepare=True,
    )


def _failing_if_lost(changes: Callable[[Dialect], str]) -> Statement:
    return Statement(
        lambda sql: (
            f"WITH held AS (UPDATE cuebook_jobs SET {changes(sql)} WHERE {_CLAIMED} RETURNING 1)"
            " SELECT CAST(coalesce(max(text '1'), 'the claim is lost') AS integer) FROM held"
        )
    )


def _extension(sql: Dialect) -> str:
    return f"lease_until = {sql.now} + :ms"


_complete_claim, _extend_claim = map(_fenced_update, (completion, _extension))
_complete_or_fail, _extend_or_fail = map(_failing_if_lost, (completion, _extension))


def lock_claim(
    connection: sa.Connection, claim: Claim, ms: int, idle_ms: int, *, complete: bool = False
) -> bool:
    """Check the fence in a job's own transaction: if it holds now, it holds at the commit.

    It completes the job, or else gives its lease `ms` again. The transaction may then stand idle
    for `idle_ms`.
    """
    update = _complete_claim if complete else _extend_claim
    idle = str(min(idle_ms, 2**31 - 1))
    return bool(update(connection, **_fence_values(claim, ms), idle_ms=idle))


def last_check(claim: Claim, ms: int, *, complete: bool) -> Bound:
    """Return a statement that does as `lock_claim` does, but fails if the claim is lost.

    So a commit can follow it in the same round trip.
    """
    return _complete_or_fail if complete else _extend_or_fail, _fence_values(claim, ms)


def _fence_values(claim: Claim, ms: int) -> dict[str, object]:
    return {"number": claim.number, "id": claim.id, "fence": claim.fence, "ms": ms}
