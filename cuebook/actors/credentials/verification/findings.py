"""A check passes, fails, or cannot tell. The last is never taken for either of the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

_LONGEST = 1024


@dataclass(frozen=True)
class Finding:
    result: Literal["pass", "fail", "not_run"]
    reason: str | None = None
    message: str | None = None
    undecided: bool = False  # `not_run` otherwise means that the check does not apply
    retryable: bool = False


PASS, NOT_RUN = Finding("pass"), Finding("not_run")


class Invalid(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Undecided(Exception):
    def __init__(self, reason: str, message: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.reason, self.retryable = reason, retryable


def judge(check: Callable[[], Finding | None]) -> Finding:
    try:
        return check() or PASS
    except Invalid as error:
        return Finding("fail", error.reason, storable(str(error)))
    except Undecided as error:
        return Finding("not_run", error.reason, storable(str(error)), True, error.retryable)


def worst(findings: list[Finding]) -> Finding:
    """One failure decides. Otherwise one doubt does."""
    ranks = {"fail": 0, "not_run": 3, "pass": 2}
    return min(findings, key=lambda f: 1 if f.undecided else ranks[f.result], default=NOT_RUN)


def storable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:_LONGEST])
