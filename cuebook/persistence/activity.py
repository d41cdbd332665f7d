"""What each lane did in each minute of the last day. Workers add to it on their beat."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from cuebook.persistence.sql import Now, now, upsert
from cuebook.persistence.tables import metadata

_MINUTE_MS = 60_000
_MINUTES_KEPT = 25 * 60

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

c = activity.c


class Activity(NamedTuple):
    """Attempts, and the seconds that the `started` ones had waited in all."""

    completed: float = 0
    failed: float = 0
    started: float = 0
    waited: float = 0


def add_activity(connection: sa.Connection, by_lane: Mapping[str, Activity]) -> None:
    """In lane order, so that two workers cannot deadlock."""
    if not by_lane:
        return
    minute, insert = now(connection) // _MINUTE_MS, upsert(connection, activity)
    sums = {name: c[name] + insert.excluded[name] for name in Activity._fields}
    connection.execute(
        insert.on_conflict_do_update(index_elements=[c.minute, c.lane], set_=sums),
        [{"minute": minute, "lane": lane, **by_lane[lane]._asdict()} for lane in sorted(by_lane)],
    )


def prune_activity(connection: sa.Connection) -> None:
    old = sa.select(c.minute, c.lane).where(c.minute < Now() // _MINUTE_MS - _MINUTES_KEPT)
    doomed = sa.tuple_(c.minute, c.lane).in_(old.with_for_update(skip_locked=True))
    connection.execute(activity.delete().where(doomed))


def read_activity(
    connection: sa.Connection, first_minute: int, minutes_each: int, lane: str | None = None
) -> dict[tuple[str, int], Activity]:
    """By lane and by period, where period 0 begins at `first_minute`."""
    period = ((c.minute - first_minute) // minutes_each).label("period")
    query = sa.select(c.lane, period, *(sa.func.sum(c[name]) for name in Activity._fields))
    query = query.where(c.minute >= first_minute, *([] if lane is None else [c.lane == lane]))
    rows = connection.execute(query.group_by(c.lane, sa.text("period")))
    return {(name, index): Activity(*sums) for name, index, *sums in rows}
