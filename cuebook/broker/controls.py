"""A worker's copy of what operators have done to its lanes."""

from dataclasses import replace

from cuebook.model.catalog import Catalog
from cuebook.model.lanes import Lane
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.controls import LaneControl, read_lane_controls

PERIOD = 1.0


class LaneControls:
    def __init__(self, catalog: Catalog, pool: Pool) -> None:
        self._catalog, self._pool = catalog, pool
        self._controls: dict[str, LaneControl] = {}

    def refresh(self) -> None:
        with self._pool.read() as connection:
            self._controls = read_lane_controls(connection)

    def is_paused(self, name: str) -> bool:
        return name in self._controls and self._controls[name].paused

    def lane(self, name: str) -> Lane:
        """As declared, but with the rate that is in force."""
        lane, control = self._catalog.lane(name), self._controls.get(name)
        if control is None or control.rate is None:
            return lane
        return replace(lane, rate=control.rate_in_force(lane.rate))
