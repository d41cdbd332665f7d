"""The state of the whole system, as plain data."""

from typing import Any

from cuebook.persistence import queries
from cuebook.persistence.controls import LaneControl, read_lane_controls
from cuebook.persistence.ledger import Ledger


def read_status(ledger: Ledger) -> dict[str, Any]:
    with ledger.database.transaction() as connection:
        counts = queries.counts(connection)
        controls = read_lane_controls(connection)
    lanes = {}
    for name in sorted(counts.keys() | ledger.catalog.lanes.keys()):
        control = controls.get(name, LaneControl())
        lane = ledger.catalog.lanes.get(name)  # None for a lane that this application lacks
        rate = control.rate_in_force(lane.rate if lane else None)
        lanes[name] = {
            **counts.get(name, queries.no_counts()),
            "concurrency": lane.threads if lane else None,
            "attempts": lane.rules.retry.attempts if lane else None,
            "rate": str(rate) if rate else None,
            "paused": control.paused,
        }
    return {"lanes": lanes}
