"""Jobs as plain data, one by one or in groups."""

import re
from collections import Counter
from dataclasses import asdict, fields
from typing import Any

from cuebook.model.filters import JobFilter
from cuebook.model.records import JobRecord
from cuebook.persistence import queries
from cuebook.persistence.ledger import Ledger

GROUPINGS = ("error", "lane", "actor", "state")

# UUIDs, long numbers and addresses: what differs between two errors of one cause.
_PARTICULARS = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\d{6,}|(?<!\S)\S+@\S+")
_EFFECT_FIELDS = ("state", "reference", "result", "calls", "contradicted")


def job_report(record: JobRecord) -> dict[str, Any]:
    return {
        **{field.name: getattr(record, field.name) for field in fields(record)},
        "history": [asdict(attempt) for attempt in record.history],
        "actions": [asdict(action) for action in record.actions],
        "effects": {
            name: {field: getattr(effect, field) for field in _EFFECT_FIELDS}
            for name, effect in record.effects.items()
        },
    }


def group_jobs(ledger: Ledger, wanted: JobFilter, by: str) -> list[tuple[str | None, int]]:
    """Largest first."""
    groups: Counter[str | None] = Counter()
    with ledger.database.transaction() as connection:
        for value, count in queries.tally(connection, wanted, by):
            groups[_cause(value) if value and by == "error" else value] += count
    return groups.most_common()


def _cause(error: str) -> str:
    return _PARTICULARS.sub("…", error.partition("\n")[0])
