"""Applies one operator's command over many jobs, a short transaction at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import sqlalchemy as sa

from cuebook.model.errors import InvalidInput, WrongState
from cuebook.model.filters import JobFilter
from cuebook.model.locked_job import LockedJob
from cuebook.operations.commands import JobCommand, action, check_change, check_removable
from cuebook.operations.finding import job_number
from cuebook.persistence.actions import record_action
from cuebook.persistence.jobs.locking import lock_jobs
from cuebook.persistence.jobs.transitions import change_as_caller, save_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.reads import queries
from cuebook.persistence.upkeep.removal import delete_jobs

_BATCH = 100
_REASONS_KEPT = 10


@dataclass
class BulkChange:
    """Finds the jobs that match, and applies a command to them in batches.

    Jobs that match only later are not included. `among` spares the search for the jobs.
    """

    ledger: Ledger
    command: JobCommand
    wanted: JobFilter
    by: str | None = None
    reason: str | None = None
    dry_run: bool = False
    among: list[int] | None = None
    session: object = None

    done: set[int] = field(default_factory=set)  # the numbers of the jobs that it changed
    refused: int = 0
    reasons: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.wanted = self.command.narrow(self.wanted)
        self._action = action(self.command.name, self.by, self.reason)
        with self.ledger.database.transaction(self.session) as connection:
            for job_id in self.wanted.ids:
                job_number(connection, job_id)  # refuses an ID that no job has
            if self.among is None:
                self.among = queries.numbers(connection, self.wanted)
        self._numbers = sorted(self.among)
        self.matched = len(self._numbers)

    @property
    def changed(self) -> int:
        """Return how many jobs it has changed, or in a dry run would."""
        return len(self.done)

    def run(self) -> Self:
        """Do all of the work, and return this object with its counts."""
        for _ in self.batches():
            pass
        return self

    def report(self) -> dict[str, Any]:
        """Return the counts, and the first few reasons for refusals, as plain data."""
        names = "dry_run", "matched", "changed", "refused", "reasons"
        return {name: getattr(self, name) for name in names}

    def batches(self) -> Iterator[int]:
        """Do the work, and yield the size of each batch once it has committed."""
        for start in range(0, self.matched, _BATCH):
            batch = self._numbers[start : start + _BATCH]
            work = partial(self._apply, batch=batch)
            changed, refusals = change_as_caller(self.ledger, self.session, work)
            self.done.update(changed)
            self.refused += len(refusals)
            self.reasons = [*self.reasons, *refusals][:_REASONS_KEPT]
            yield len(batch)

    def _apply(self, connection: sa.Connection, batch: list[int]) -> tuple[list[int], list[str]]:
        refusals: list[str] = []
        locked = lock_jobs(connection, batch)
        still_match = set(queries.numbers(connection, self.wanted, among=batch))
        matching = [job for job in locked if job.number in still_match]
        changed = [job for job in matching if self._try(connection, job, refusals)]
        if not self.dry_run:
            record_action(connection, self._action, changed)
            if self.command.change is None:
                delete_jobs(connection, [job.number for job in changed])
            else:
                erased_again = [job for job in locked if job.is_erasing and not job.edited]
                save_jobs(self.ledger, connection, changed + erased_again)
        return [job.number for job in changed], refusals

    def _try(self, connection: sa.Connection, job: LockedJob, refusals: list[str]) -> bool:
        try:
            (self.command.change or check_removable)(job)
            check_change(job, self.ledger, connection)
        except (WrongState, InvalidInput) as refusal:
            refusals.append(str(refusal))
            return False
        return self.command.change is None or job.edited or bool(job.edited_calls)
