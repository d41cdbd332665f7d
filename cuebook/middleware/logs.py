"""The policy that logs a line for each attempt, with IDs in place of arguments and error text."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from cuebook.job.job import attempt_of
from cuebook.middleware.settlements import Settlement, SettlementObserver
from cuebook.model.states import Outcome, State
from cuebook.observability.logs import log_each

_Kind = tuple[Outcome, State, *tuple[tuple[str, str], ...]]  # with the fields of any error

_NAMES = "job", "lane", "actor", "attempt", "seconds"
_UNSAVED = "the attempt's ending was not saved"
_FENCED = "the attempt had lost its claim, so its ending does not count"
_LEVELS = {State.FAILED: logging.ERROR, State.HELD: logging.ERROR}
_EVENTS = {state: f"job {state}" for state in State} | {State.WAITING: "job will run again"}
_QUIET = (Outcome.COMPLETED, Outcome.SNOOZED, Outcome.CANCELLED)


class Logs(SettlementObserver):
    """Logs how each attempt ended."""

    def after_settle_all(self, settlements: Sequence[Settlement]) -> None:
        alike: dict[_Kind, list[tuple[object, ...]]] = defaultdict(list)
        for job, outcome, state in settlements:
            attempt = attempt_of(job)
            row = job.id, job.lane, job.actor, job.attempt, round(attempt.seconds, 3)
            if state is None:
                event = _UNSAVED if isinstance(attempt.result, Exception) else _FENCED
                log_each(logging.WARNING, event, _NAMES, [row])
            else:
                alike[outcome, state, *attempt.error_fields.items()].append(row)
        for (outcome, state, *error), rows in alike.items():
            level = _LEVELS.get(state, logging.INFO if outcome in _QUIET else logging.WARNING)
            names, values = zip(("outcome", str(outcome)), *error, strict=True)
            log_each(level, _EVENTS[state], _NAMES + names, [row + values for row in rows])
