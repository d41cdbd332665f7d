"""`book.schedule` and `book.unschedule`, which reach every sidecar through the ledger."""

import logging

from cuebook.logs import log
from cuebook.model.checks import label
from cuebook.model.errors import InvalidInput, SchemaMismatch
from cuebook.model.jobs import MAX_NAME_LENGTH
from cuebook.model.schedules import Schedule
from cuebook.persistence import schedules
from cuebook.persistence.ledger import Ledger


class Schedules:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._postponed: dict[str, Schedule] = {}

    def store(self, schedule: Schedule) -> None:
        try:
            with self._ledger.database.writing() as connection:
                schedules.store(connection, schedule, declared=False)
        except SchemaMismatch:
            # `cuebook migrate` has to import the module that makes this call.
            log(logging.WARNING, "a schedule waits for the migration", schedule=schedule.name)
            self._postponed[schedule.name] = schedule

    def store_postponed(self) -> None:
        for name in list(self._postponed):
            self.store(self._postponed.pop(name))

    def remove(self, name: str) -> bool:
        name = label("a schedule's name", name, limit=MAX_NAME_LENGTH, error=InvalidInput)
        declared = self._ledger.catalog.schedules.get(name)
        with self._ledger.database.writing() as connection:
            if declared is not None:  # no sidecar may have stored it yet
                schedules.store(connection, declared, declared=True)
            return schedules.remove(connection, name, for_good=declared is None)
