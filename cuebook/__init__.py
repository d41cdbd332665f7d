"""Background jobs that touch the outside world. These names are the public API."""

from cuebook.book import Cuebook
from cuebook.broker.actor import JobActor
from cuebook.job.job import Job, current_job
from cuebook.model.effects import Effect
from cuebook.model.errors import (
    Cancelled,
    ClaimLost,
    ConfigurationError,
    CuebookError,
    InvalidInput,
    JobNotFound,
    LedgerUnavailable,
    NotSent,
    OutcomeUnknown,
    Permanent,
    SchemaMismatch,
    Snooze,
    WrongState,
)
from cuebook.model.policies import Keep, Rate, Retry
from cuebook.model.records import JobRecord
from cuebook.model.states import State

__all__ = [
    "Cancelled",
    "ClaimLost",
    "ConfigurationError",
    "Cuebook",
    "CuebookError",
    "Effect",
    "InvalidInput",
    "Job",
    "JobActor",
    "JobNotFound",
    "JobRecord",
    "Keep",
    "LedgerUnavailable",
    "NotSent",
    "OutcomeUnknown",
    "Permanent",
    "Rate",
    "Retry",
    "SchemaMismatch",
    "Snooze",
    "State",
    "WrongState",
    "current_job",
]
