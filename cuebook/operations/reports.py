"""Jobs as plain data, one by one or in groups."""

import re
from collections import Counter, defaultdict
from dataclasses import asdict, fields
from typing import Any

from cuebook.model.filters import JobFilter
from cuebook.model.records import JobRecord
from cuebook.persistence import queries
from cuebook.persistence.ledger import Ledger

GROUPINGS = ("error", "lane", "actor", "state")

# UUIDs, long numbers and addresses: what differs between two errors of one cause.
_PARTICULARS = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\d{6,}|(?<!\S)\S+@\S+")
_NUMBERED = re.compile(r"\b((?=\w*\d)\w+)")
_MOST_CODES = 10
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
    with ledger.database.transaction() as connection:
        found = queries.tally(connection, wanted, by)
    groups: Counter[str | None] = Counter()
    causes = _causes([value for value, _ in found if value]) if by == "error" else {}
    for value, count in found:
        groups[causes.get(value or "", value)] += count
    return groups.most_common()


def _causes(errors: list[str]) -> dict[str, str]:
    """Among errors of one wording, a number that has few values is a code, and else an ID."""
    split = {e: _NUMBERED.split(_PARTICULARS.sub("…", e.partition("\n")[0])) for e in errors}
    values = defaultdict(set)
    for parts in split.values():
        wording = tuple(parts[::2])
        for place, part in enumerate(parts):
            values[wording, place].add(part)

    def cause(parts: list[str]) -> str:
        wording = tuple(parts[::2])
        varied = [len(values[wording, place]) > _MOST_CODES for place in range(len(parts))]
        return "".join("…" if hide else part for part, hide in zip(parts, varied, strict=True))

    return {error: cause(parts) for error, parts in split.items()}
