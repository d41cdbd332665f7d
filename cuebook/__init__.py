"""Background jobs that touch the outside world. These names are the public API."""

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

__all__ = [
    "Cancelled",
    "ClaimLost",
    "ConfigurationError",
    "CuebookError",
    "InvalidInput",
    "JobNotFound",
    "LedgerUnavailable",
    "NotSent",
    "OutcomeUnknown",
    "Permanent",
    "SchemaMismatch",
    "Snooze",
    "WrongState",
]
