"""Sliding rate windows, kept in SQL so that losing Redis releases no burst."""

from collections import Counter
from collections.abc import Collection

import sqlalchemy as sa

from cuebook.model.checks import milliseconds
from cuebook.model.policies import Rate
from cuebook.persistence.sql import Now, upsert
from cuebook.persistence.tables import lanes, partition_debits, rate_debits

d, p = rate_debits.c, partition_debits.c


def _window_ms(rate: Rate) -> int:
    """A little long: a job starts just after its claim, and starts should keep to the rate too."""
    return milliseconds(rate.per + min(rate.per / 20, 0.1))


def lock_lane(connection: sa.Connection, lane: str) -> None:
    lock = sa.select(lanes.c.name).where(lanes.c.name == lane).with_for_update()
    if connection.scalar(lock) is None:
        connection.execute(upsert(connection, lanes).values(name=lane).on_conflict_do_nothing())
        connection.execute(lock)


def window_room(connection: sa.Connection, lane: str, rate: Rate) -> tuple[int, float]:
    """How many more claims fit now, and the seconds until the oldest leaves the window."""
    window = _window_ms(rate)
    query = sa.select(sa.func.sum(d.claims), sa.func.min(d.at) + window - Now())
    used, wait = connection.execute(query.where(d.lane == lane, d.at > Now() - window)).one()
    return max(rate.limit - (used or 0), 0), (window if wait is None else wait) / 1000


def debit(connection: sa.Connection, lane: str, rate: Rate, claims: int) -> None:
    connection.execute(rate_debits.delete().where(d.lane == lane, d.at <= Now() - _window_ms(rate)))
    insert = upsert(connection, rate_debits).values(lane=lane, at=Now(), claims=claims)
    more = {"claims": d.claims + claims}
    connection.execute(insert.on_conflict_do_update(index_elements=[d.lane, d.at], set_=more))


def partition_claims(
    connection: sa.Connection, lane: str, rate: Rate, partitions: Collection[str]
) -> Counter[str]:
    """How many claims each of these partitions has in the window."""
    query = sa.select(p.partition, sa.func.sum(p.claims)).where(
        p.lane == lane, p.partition.in_(partitions), p.at > Now() - _window_ms(rate)
    )
    return Counter(dict(connection.execute(query.group_by(p.partition)).all()))


def debit_partitions(
    connection: sa.Connection, lane: str, rate: Rate, claims: Counter[str]
) -> None:
    past = p.at <= Now() - _window_ms(rate)
    connection.execute(partition_debits.delete().where(p.lane == lane, past))
    rows = [{"lane": lane, "partition": k, "at": Now(), "claims": n} for k, n in claims.items()]
    insert = upsert(connection, partition_debits).values(rows)
    more = {"claims": p.claims + insert.excluded.claims}
    key = list(partition_debits.primary_key)
    connection.execute(insert.on_conflict_do_update(index_elements=key, set_=more))
