"""Reading, locking and changing one row."""

import sqlalchemy as sa

from cuebook.actors.commerce.tables import orders
from cuebook.actors.common import checks
from cuebook.actors.common.sql import Row, find_row, privately


def find(connection: sa.Connection, table: sa.Table, id: str) -> Row:
    what = table.name.removeprefix("cuebook_").removesuffix("s")
    return find_row(connection, table, what, id)


def lock_order(connection: sa.Connection, id: str) -> Row:
    locked = sa.select(orders.c.id).filter_by(id=checks.name("the order's ID", id))
    connection.execute(locked.with_for_update(key_share=True))
    return find(connection, orders, id)


def lock_with_order(connection: sa.Connection, table: sa.Table, id: str) -> tuple[Row, Row]:
    """The row is read again once its order is locked."""
    order = lock_order(connection, find(connection, table, id).order_id)
    return find(connection, table, id), order


def change(connection: sa.Connection, table: sa.Table, id: str, **values: object) -> None:
    privately(connection, table.update().filter_by(id=id).values(values))
