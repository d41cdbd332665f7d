"""Gathers what a change to the ledger needs besides a connection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from cuebook.model.catalog import Catalog
from cuebook.model.errors import WrongState
from cuebook.model.jobs import Ticket
from cuebook.model.locked_job import LockedJob
from cuebook.persistence.connections.database import Database
from cuebook.persistence.payloads import Codec


@dataclass(frozen=True)
class Ledger:
    """Holds the database, the application's declarations, and the way to announce new jobs."""

    database: Database
    catalog: Catalog
    # Publishes tickets once the connection commits, or at once when there is no connection.
    announce: Callable[[sa.Connection | None, Sequence[Ticket]], None]
    codec: Codec = field(default_factory=Codec)

    def has_hook(self, job: LockedJob) -> bool:
        """Whether this process calls a hook when the job moves, whatever it was sent with."""
        return bool(self.catalog.on_change(job.lane, job.actor))

    def can_move(self, job: LockedJob) -> bool:
        """Whether this process could call any `on_change` hook that a job has, with its record."""
        if not job.watched:
            return True
        return self.catalog.knows(job.actor) and not self.codec.missing_key(job.payload_start)

    def check_hook(self, job: LockedJob) -> None:
        """Refuse to move a job whose `on_change` hook this process could not call."""
        if job.moved and not self.can_move(job):
            needs = (
                "has their payload key"
                if self.catalog.knows(job.actor)
                else "loads its application"
            )
            raise WrongState(
                f"actor {job.actor!r} has an on_change hook, so its jobs can only be changed"
                f" by a process that {needs}"
            )
