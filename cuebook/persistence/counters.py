"""Totals that all workers add to. No row names a worker or a job, and none is ever deleted."""

from collections.abc import Mapping

import sqlalchemy as sa

from cuebook.persistence.sql import upsert
from cuebook.persistence.tables import metadata

# A counter's name, lane and actor, then its part: an outcome, a bucket's bound, "sum" or nothing.
Key = tuple[str, str, str, str]

counters = sa.Table(
    "cuebook_counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("lane", sa.Text, primary_key=True),
    sa.Column("actor", sa.Text, primary_key=True),
    sa.Column("part", sa.Text, primary_key=True),
    sa.Column("total", sa.Double, nullable=False),
)


def add_counts(connection: sa.Connection, counts: Mapping[Key, float]) -> None:
    """In key order, so that two workers cannot deadlock."""
    if not counts:
        return
    insert = upsert(connection, counters)
    add = insert.on_conflict_do_update(
        index_elements=list(counters.primary_key),
        set_={"total": counters.c.total + insert.excluded.total},
    )
    names = counters.c.keys()
    rows = [dict(zip(names, (*key, counts[key]), strict=True)) for key in sorted(counts)]
    connection.execute(add, rows)


def read_counters(connection: sa.Connection) -> dict[Key, float]:
    rows = connection.execute(counters.select())
    return {(row.name, row.lane, row.actor, row.part): row.total for row in rows}
