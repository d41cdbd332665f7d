"""Runs background jobs that touch the outside world.

Build a `Cuebook`, and declare actors with `@book.actor`. Inside one, `current_job()` gives the
`Job`, whose `effect` makes an outside call that is never blindly repeated. To read and
change what was sent, see `help(book.jobs)`, `help(book.lanes)` and `help(book.actions)`.

Durations are seconds or a `timedelta`, except for Dramatiq's own options, such as `delay`, whose
numbers are milliseconds. Any call that uses the database may raise `LedgerUnavailable` or
`SchemaMismatch`, and any method of `Job` that writes may raise `ClaimLost`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cuebook.model.effects import Effect, EffectInfo
from cuebook.model.errors import (
    Cancelled,
    ChildFailed,
    ClaimLost,
    ConfigurationError,
    CuebookError,
    InvalidInput,
    JobFailed,
    JobNotFound,
    LedgerUnavailable,
    NotSent,
    OutcomeUnknown,
    Permanent,
    SchemaMismatch,
    WaitTimeout,
    WrongState,
)
from cuebook.model.policies import Keep, Rate, Retry
from cuebook.model.records import AttemptRecord, JobRecord, Progress, StepRecord
from cuebook.model.states import Cause, Outcome, State

if TYPE_CHECKING:
    from cuebook.book import Cuebook
    from cuebook.broker.actor import JobActor
    from cuebook.broker.sender import Sender
    from cuebook.job.job import Job, current_job
    from cuebook.keyring import KeyRing
    from cuebook.middleware.policy import Allowance, LaneInfo, Policy
    from cuebook.model.snooze import Snooze, TooEarly
    from cuebook.persistence.indexes import build_index
    from cuebook.worker.worker import Worker
else:
    # Imported on first use, so that `cuebook health` answers quickly on a machine under load.
    _HOMES = {
        "Cuebook": "book",
        "Job": "job.job",
        "JobActor": "broker.actor",
        "KeyRing": "keyring",
        "Allowance": "middleware.policy",
        "LaneInfo": "middleware.policy",
        "Policy": "middleware.policy",
        "Sender": "broker.sender",
        "Snooze": "model.snooze",
        "TooEarly": "model.snooze",
        "Worker": "worker.worker",
        "build_index": "persistence.indexes",
        "current_job": "job.job",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_HOMES})


__all__ = [
    "Allowance",
    "AttemptRecord",
    "Cancelled",
    "Cause",
    "ChildFailed",
    "ClaimLost",
    "ConfigurationError",
    "Cuebook",
    "CuebookError",
    "Effect",
    "EffectInfo",
    "InvalidInput",
    "Job",
    "JobActor",
    "JobFailed",
    "JobNotFound",
    "JobRecord",
    "Keep",
    "KeyRing",
    "LaneInfo",
    "LedgerUnavailable",
    "NotSent",
    "Outcome",
    "OutcomeUnknown",
    "Permanent",
    "Policy",
    "Progress",
    "Rate",
    "Retry",
    "SchemaMismatch",
    "Sender",
    "Snooze",
    "State",
    "StepRecord",
    "TooEarly",
    "WaitTimeout",
    "Worker",
    "WrongState",
    "build_index",
    "current_job",
]
