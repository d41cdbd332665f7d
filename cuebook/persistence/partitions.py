"""Reading a lane partition by partition, at a cost that does not grow with any one's backlog."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.sql import Dialect, Statement, pack
from cuebook.persistence.tables import PARTITION_UNFINISHED, PARTITION_WAITING, WAITING, jobs

_LOOSE_BATCH = 2000


@Statement
def _after(sql: Dialect) -> str:
    following = f"""
        SELECT partition FROM cuebook_jobs
        WHERE {PARTITION_WAITING} AND lane = :lane AND partition > {{}} ORDER BY partition LIMIT 1
    """
    return f"""
        WITH RECURSIVE hop(name) AS (
            SELECT ({following.format(":after")})
            UNION ALL SELECT ({following.format("hop.name")}) FROM hop WHERE hop.name IS NOT NULL
        )
        SELECT name FROM hop LIMIT :limit
    """


def after(connection: sa.Connection, lane: str, name: str, limit: int) -> list[str]:
    """The next partitions that have waiting jobs, by name."""
    return [found for (found,) in _after(connection, lane=lane, after=name, limit=limit) if found]


def _for_each(sql: Dialect, query: str) -> str:
    """The numbers that a query gives for each of a list of partitions."""
    parts = sql.rows("part", name="text")
    if sql.postgres:
        return f"SELECT job.number FROM {parts}, LATERAL ({query}) AS job"
    return f"SELECT job.number FROM {parts} CROSS JOIN cuebook_jobs job WHERE number IN ({query})"


def _parts(names: Collection[str]) -> str:
    return pack([{"name": name} for name in names])


@Statement
def _due(sql: Dialect) -> str:
    # `|| ''` keeps the planner off the lane's own index, which holds every partition's jobs.
    return _for_each(
        sql,
        f"""SELECT number FROM cuebook_jobs
            WHERE {PARTITION_WAITING} AND lane = :lane AND partition = part.name
              AND run_at <= {sql.now} AND actor || '' {sql.among_list("actors", "text")}
            ORDER BY priority, run_at, number LIMIT :limit""",
    )


def due(
    connection: sa.Connection, lane: str, names: Collection[str], actors: Sequence[str], limit: int
) -> list[int]:
    """Up to `limit` due jobs of each."""
    rows = _due(connection, lane=lane, part=_parts(names), actors=pack(actors), limit=limit)
    return [number for (number,) in rows]


@Statement
def _oldest(sql: Dialect) -> str:
    # A range and not an equality, or the planner may walk the primary key to get the order.
    return _for_each(
        sql,
        f"""SELECT number FROM cuebook_jobs WHERE {PARTITION_UNFINISHED} AND lane = :lane
              AND partition >= part.name AND partition <= part.name
            ORDER BY partition, number LIMIT 1""",
    )


def oldest_unfinished(connection: sa.Connection, lane: str, names: Collection[str]) -> list[int]:
    return [number for (number,) in _oldest(connection, lane=lane, part=_parts(names))]


def index_loose_jobs(pool: Pool, lane: str) -> None:
    """Jobs with no partition from a sender that did not know of the lane's limits. A full scan."""
    c = jobs.c
    loose = sa.select(c.number).where(WAITING, c.lane == lane, c.partition.is_(None))
    with pool.read() as connection:
        numbers = list(connection.scalars(loose.limit(_LOOSE_BATCH)))
    if numbers:
        free = sa.select(c.number).where(c.number.in_(numbers)).with_for_update(skip_locked=True)
        with pool.write() as connection:
            connection.execute(jobs.update().where(c.number.in_(free)).values(partition=""))
