"""Who did something, and why."""

import getpass

from cuebook.model.checks import label
from cuebook.model.errors import InvalidInput
from cuebook.persistence.controls import Action


def action(name: str, by: str | None, reason: str | None) -> Action:
    """Without `by`, it is the account that runs this process."""
    if reason:
        reason = label("reason", reason, limit=2000, error=InvalidInput)
    operator = _account() if by is None else label("by", by, limit=200, error=InvalidInput)
    return Action(name, operator, reason or None)


def retrying(repeat_unknown: bool) -> str:
    return "retry, repeating unknown calls" if repeat_unknown else "retry"


def resolving(effect: str | None, happened: bool) -> str:
    return f"resolve {effect or 'its effect'}: {'happened' if happened else 'did not happen'}"


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "unknown"
