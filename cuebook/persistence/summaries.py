"""Jobs as the lines of a list: without their arguments, history or effects."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from cuebook.persistence.queries import SHOWN_STATE
from cuebook.persistence.tables import jobs

c = jobs.c

_NAMES = "number", "id", "lane", "actor", "key", "attempts", "worker"
_PROGRESS = "progress_done", "progress_total"
_TIMES = "run_at", "started_at", "changed_at"
_LONGEST_ERROR = 300


def read_summaries(connection: sa.Connection, numbers: Sequence[int]) -> list[Any]:
    """In the order given. A job that has gone meanwhile is left out."""
    query = sa.select(
        *(c[name] for name in (*_NAMES, *_PROGRESS, *_TIMES)),
        SHOWN_STATE.label("state"),
        sa.func.substr(c.error, 1, _LONGEST_ERROR).label("error"),
    )
    found = {row.number: row for row in connection.execute(query.where(c.number.in_(numbers)))}
    return [found[number] for number in numbers if number in found]
