"""Claims on a lane with limits over all workers. The lane's row lock makes them exact."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import sqlalchemy as sa

from cuebook.model.flow import Candidate, Flow, Usage, admit
from cuebook.model.jobs import Claim
from cuebook.persistence import claims, partitions, rates
from cuebook.persistence.sql import Dialect, Statement, pack
from cuebook.persistence.tables import NOT_WAITING


@Statement
def _candidates(sql: Dialect) -> str:
    return f"""
        SELECT priority, run_at, number, coalesce(partition, '') FROM cuebook_jobs
        WHERE number {sql.among_list("numbers")} AND state || '' = 'waiting'
          AND run_at <= {sql.now} AND actor || '' {sql.among_list("actors", "text")}
    """


def read_candidates(
    connection: sa.Connection, numbers: Sequence[int], actors: Sequence[str]
) -> list[Candidate]:
    """Those of the jobs that are due, in the order given."""
    rows = _candidates(connection, numbers=pack(numbers), actors=pack(actors))
    found = {row[2]: Candidate(*row) for row in rows}
    return [found.pop(number) for number in numbers if number in found]


@Statement
def _running(sql: Dialect) -> str:
    return f"""
        SELECT coalesce(partition, ''), count(*) FROM cuebook_jobs
        WHERE {NOT_WAITING} AND lane = :lane AND state = 'active' GROUP BY 1
    """


def read_usage(connection: sa.Connection, lane: str, flow: Flow, names: Iterable[str]) -> Usage:
    names = set(filter(None, names))
    rate = flow.partition_rate
    return Usage(
        Counter(dict(_running(connection, lane=lane))),
        rates.partition_claims(connection, lane, rate, names) if rate else Counter(),
        set(partitions.oldest_unfinished(connection, lane, names) if flow.ordered else ()),
    )


def claim(
    connection: sa.Connection, flow: Flow, request: claims.ClaimRequest, limit: int
) -> list[Claim]:
    """The caller holds the lane's lock."""
    candidates = read_candidates(connection, request.numbers, request.actors)
    usage = read_usage(connection, request.lane, flow, (job.partition for job in candidates))
    admitted = {job.number: job.partition for job in admit(flow, usage, candidates)[:limit]}
    claimed = claims.claim(connection, replace(request, numbers=list(admitted)), limit)
    debits = Counter(name for each in claimed if (name := admitted[each.number]))
    if flow.partition_rate and debits:
        rates.debit_partitions(connection, request.lane, flow.partition_rate, debits)
    return claimed
