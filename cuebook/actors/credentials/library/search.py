"""Reads records as they are shown, each with its newest verification."""

from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from cuebook.actors.common import checks
from cuebook.actors.common.sql import Row, newest_first
from cuebook.actors.credentials.tables import generations, records
from cuebook.actors.credentials.verification.dates import currency
from cuebook.actors.credentials.verification.verdict import pending_envelope

SUMMARIES = ("verified", "not_conformant", "failed", "pending")

_LONGEST = 1024  # of a detail
_INDEXED = 200  # of its characters, since an index's entry has a limit
_CHUNK = 200
_DETAILS = {
    "issuer": ("issuerDid", "issuerName"),
    "type": ("credentialType",),
    "subject": ("subjectId", "subjectName"),
}


def _joined(to: sa.FromClause, *conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    last = sa.select(sa.func.max(generations.c.generation)).correlate(records)
    last = last.where(generations.c.record_id == records.c.id, *conditions)
    return (to.c.record_id == records.c.id) & (to.c.generation == last.scalar_subquery())


_newest, _settled = generations.alias("newest"), generations.alias("settled")
SHOWN = (
    sa.select(
        *records.c["id", "source_url", "digest", "created_at"],
        *_newest.c["generation", "requested_at", "completed_at", "envelope"],
        _settled.c.envelope["details"].label("details"),
    )
    .join_from(records, _newest, _joined(_newest))
    .outerjoin(_settled, _joined(_settled, generations.c.completed_at.is_not(None)))
)


def shown(row: Row) -> dict[str, Any]:
    """Return a row of `SHOWN` as callers get it."""
    envelope = dict(row.envelope or pending_envelope())
    del envelope["details"]
    bounds = [(row.details or {}).get(name) for name in ("validFrom", "validUntil")]
    times = {"requestedAt": row.requested_at, "completedAt": row.completed_at}
    without = "EXTRACTION_FAILED" if row.envelope else "EXTRACTION_PENDING"
    return {
        "id": row.id,
        "createdAt": row.created_at,
        "sourceUrl": row.source_url,
        "digestMultibase": row.digest,
        "details": row.details,
        "detailsStatus": "EXTRACTED" if row.details else without,
        "currencyStatus": currency(bounds[0], bounds[1], datetime.now(UTC)),
        "verification": {"generation": row.generation, **times, **envelope},
    }


def find(
    connection: sa.Connection,
    wanted: dict[str, str | None],
    expiring_before: datetime | None,
    limit: int,
    before: str | None,
) -> list[dict[str, Any]]:
    """Return a page of the records that match."""
    given = [each for each in wanted.items() if each[1] is not None]
    query = SHOWN.where(*(_matches(connection, *each) for each in given))
    if expiring_before is None:
        if not given:  # the planner expects these joins to leave few rows, and would read them all
            ids = newest_first(connection, sa.select(records.c.id), records, before).limit(limit)
            query = query.where(records.c.id.in_(connection.scalars(ids).all()))
        page = newest_first(connection, query, records, before).limit(limit)
        return list(map(shown, connection.execute(page)))
    # Dates are stored as their issuers wrote them. SQL narrows by the day, in any zone.
    last_day = checks.moment("expiring_before", expiring_before).astimezone(UTC) + timedelta(days=1)
    day = _start(_at(connection, _settled, "details", "validUntil"), 10)
    query = query.where(day <= f"{last_day:%Y-%m-%d}")
    found: list[Row] = []
    while len(found) < limit:
        page = newest_first(connection, query, records, before).limit(_CHUNK)
        if not (rows := connection.execute(page).all()):
            break
        found += (
            row
            for row in rows
            if currency(None, row.details["validUntil"], expiring_before) == "expired"
        )
        before = rows[-1].id
    return list(map(shown, found[:limit]))


def _matches(connection: sa.Connection, name: str, value: object) -> sa.ColumnElement[bool]:
    if name == "summary":
        summary = sa.func.coalesce(_at(connection, _newest, "summary"), _inline("pending"))
        return summary == checks.choice(name, value, SUMMARIES, any_case=True)
    wanted = checks.text(name, value, _LONGEST)
    details = (_at(connection, _settled, "details", each) for each in _DETAILS[name])
    return sa.or_(*((_start(e, _INDEXED) == wanted[:_INDEXED]) & (e == wanted) for e in details))


def _at(connection: sa.Connection, table: sa.FromClause, *path: str) -> sa.ColumnElement[str]:
    """Return a text in an envelope. PostgreSQL uses an index only if it is spelt as in that."""
    if connection.dialect.name == "postgresql":
        return table.c.envelope.op("#>>", return_type=sa.Text)(_inline(f"{{{','.join(path)}}}"))
    text: sa.ColumnElement[str] = table.c.envelope[path].as_string()
    return text


def _start(text: sa.ColumnElement[str], length: int) -> sa.ColumnElement[str]:
    return sa.func.substr(text, _inline(1), _inline(length), type_=sa.Text)


def _inline(constant: str | int) -> sa.ColumnElement[Any]:
    return sa.literal_column(repr(constant))
