"""What is known about a job's outside calls. An effect is the sum of its calls."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple


class IfUnknown(StrEnum):
    """Says what is done about a call whose outcome is unknown."""

    HOLD = "hold"
    REPEAT = "repeat"
    LOOKUP = "lookup"


class CallOutcome(StrEnum):
    """What became of one call."""

    UNKNOWN = "unknown"
    HAPPENED = "happened"
    NOT_SENT = "not_sent"
    REJECTED = "rejected"
    RULED_OUT = "ruled_out"  # by a lookup or an operator, not by the call itself
    DISMISSED = "dismissed"


class Call(NamedTuple):
    """One call. Its attempt's fence and its place in that attempt identify it."""

    fence: int
    ordinal: int
    name: str
    reference: str
    if_unknown: IfUnknown
    settle_ms: int  # how long after the mark the call could still land
    fate: CallOutcome = CallOutcome.UNKNOWN
    result: str | None = None  # JSON
    returned: bool = False
    resolved: bool = False  # by an operator
    contradicted: bool = False
    marked_at: int = 0  # by the database's clock; zero until read back from it
    calls: int = 1  # more when it stands for earlier refused calls too; none for an assumed one
    written_back: bool = False  # from a worker's memory, after the ledger had lost it
    undo: str | None = None  # its effect's, kept only in memory, to be written back with it

    @property
    def token(self) -> tuple[int, int]:
        return self.fence, self.ordinal

    @property
    def is_assumed(self) -> bool:
        """Whether it only stands for the calls that a restored ledger may have forgotten."""
        return not self.calls

    @property
    def may_have_landed(self) -> bool:
        """Whether it records a call that happened, or a real one that may have."""
        return self.fate is CallOutcome.HAPPENED or (
            self.fate is CallOutcome.UNKNOWN and self.calls > 0
        )

    @property
    def is_refused(self) -> bool:
        """Whether its own answer said that it had no effect."""
        return self.fate is CallOutcome.NOT_SENT or self.fate is CallOutcome.REJECTED

    @property
    def in_doubt(self) -> bool:
        return self.fate is CallOutcome.UNKNOWN or self.fate is CallOutcome.DISMISSED

    @property
    def quiet_at(self) -> int:
        """No lookup and no further call may come before this time."""
        if self.fate is CallOutcome.RULED_OUT and self.resolved:
            return self.marked_at + self.settle_ms
        if self.fate is CallOutcome.UNKNOWN and self.if_unknown is not IfUnknown.HOLD:
            answered = self.returned and self.if_unknown is IfUnknown.REPEAT
            return 0 if answered else self.marked_at + self.settle_ms
        return 0

    def answered(self, fate: CallOutcome, result: str | None = None) -> "Call":
        """Return this call as it is once it has returned or raised."""
        return self._replace(fate=fate, result=result, returned=True)

    def learn(self, report: "Call") -> "Call":
        """Combine the stored call with a report that may have come late."""
        if report.fate is CallOutcome.UNKNOWN:
            return self._replace(returned=self.returned or report.returned)
        if self.in_doubt:
            return self._replace(fate=report.fate, result=report.result, returned=report.returned)
        if report.fate is CallOutcome.HAPPENED and self.fate is not CallOutcome.HAPPENED:
            clash = self.fate is CallOutcome.RULED_OUT
            return self._replace(fate=report.fate, result=report.result, contradicted=clash)
        if report.is_refused and self.fate is CallOutcome.HAPPENED:
            return self._replace(contradicted=True)
        return self


class EffectInfo(NamedTuple):
    """Tells a policy which effect is about to reach its provider.

    Attributes:
        name: The effect's name.
        is_lookup: Whether this is its lookup, and not its call.
    """

    name: str
    is_lookup: bool


@dataclass(frozen=True, slots=True)
class Effect:
    """Says what is known of one named outside call of a job, over all attempts.

    Attributes:
        name: The name that the actor gave it.
    """

    name: str
    _calls: tuple[Call, ...]

    @property
    def state(self) -> str:
        """What became of it: `happened`, `not_happened`, `unknown` or `dismissed`."""
        fates = {call.fate for call in self._calls}
        for fate in (CallOutcome.HAPPENED, CallOutcome.UNKNOWN, CallOutcome.DISMISSED):
            if fate in fates:
                return fate.value
        return "not_happened"

    @property
    def reference(self) -> str:
        """The idempotency key that its calls were given. Ask the provider about this."""
        return self._calls[0].reference

    @property
    def result(self) -> Any:
        """The result, as plain JSON data, or None unless it happened."""
        known = (call.result for call in self._calls if call.fate is CallOutcome.HAPPENED)
        return json.loads(next(known, None) or "null")

    @property
    def calls(self) -> int:
        """How many calls of it were recorded."""
        return sum(call.calls for call in self._calls)

    @property
    def contradicted(self) -> bool:
        """Whether a call's own outcome came late, and differs from what had been concluded."""
        return any(call.contradicted for call in self._calls)

    def __repr__(self) -> str:
        return f"Effect({self.name!r}, state={self.state!r}, reference={self.reference!r})"


def effects_of(calls: Iterable[Call]) -> dict[str, Effect]:
    """Group a job's calls into its effects, by name."""
    by_name: dict[str, list[Call]] = {}
    for call in calls:
        by_name.setdefault(call.name, []).append(call)
    return {name: Effect(name, tuple(calls)) for name, calls in by_name.items()}


def open_questions(calls: Iterable[Call]) -> list[Call]:
    """Return the calls of effects that are not known to have happened."""
    calls = list(calls)
    done = {call.name for call in calls if call.fate is CallOutcome.HAPPENED}
    return [call for call in calls if call.name not in done]


def blockers(calls: Iterable[Call], undoable: Collection[str] = ()) -> list[Call]:
    """Return the unknown calls with which a job may not finish.

    One that may be repeated counts only if its effect is among the `undoable`.
    """
    return [
        call
        for call in open_questions(calls)
        if call.fate is CallOutcome.UNKNOWN
        and (call.if_unknown is not IfUnknown.REPEAT or call.name in undoable)
    ]


def quiet_at(calls: Iterable[Call]) -> int:
    """Return the time before which a job with these calls may not run."""
    return max((call.quiet_at for call in open_questions(calls)), default=0)


def count_calls(calls: Iterable[Call]) -> int:
    """Return a number that grows with each call that is recorded or assumed."""
    return sum(call.calls or 1 for call in calls)


class Move(Enum):
    """What an attempt does next about an effect."""

    RETURN = auto()  # the recorded result
    HOLD = auto()
    WAIT = auto()  # until an earlier call can no longer land
    LOOK_UP = auto()
    CALL = auto()


def happened(calls: Iterable[Call]) -> Call | None:
    """Return the call that is known to have happened, if there is one."""
    return next((call for call in calls if call.fate is CallOutcome.HAPPENED), None)


def next_move(earlier: Sequence[Call], policy: IfUnknown, now: int) -> tuple[Move, int]:
    """Decide from an effect's earlier calls, and give the milliseconds to wait, if any.

    `policy` is the one in today's code, which a deploy may have changed since those calls.
    """
    if happened(earlier):
        return Move.RETURN, 0
    doubts = [call for call in earlier if call.in_doubt]
    if policy is IfUnknown.HOLD and any(call.if_unknown is not IfUnknown.REPEAT for call in doubts):
        return Move.HOLD, 0
    asks = policy is IfUnknown.LOOKUP
    landing = [call.marked_at + call.settle_ms for call in doubts if asks or not call.returned]
    settled = [call.quiet_at for call in earlier if not call.in_doubt]
    if (wait := max([0, *landing, *settled]) - now) > 0:
        return Move.WAIT, wait
    return Move.LOOK_UP if doubts and asks else Move.CALL, 0
