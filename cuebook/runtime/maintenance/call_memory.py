"""Keeps a worker's latest calls, so that it can write them back to a ledger that has lost them."""

import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import orjson

from cuebook.model.effects import Call, CallOutcome, IfUnknown
from cuebook.persistence.jobs.batched_writes import Write
from cuebook.persistence.sql import pack

MOST_RECORDS = 40_000  # a call has two: its mark and its outcome
MOST_CHARACTERS = 16 * 2**20

_REPACKED_TOGETHER = 100

Key = tuple[int, int, int]


class Remembered(NamedTuple):
    """Holds the last that is known of a call, with its job's number and ID."""

    number: int
    id: str
    call: Call
    marked_by: float  # a monotonic time by which its mark had committed

    @property
    def key(self) -> Key:
        """What tells it from any other call."""
        return self.number, self.call.fence, self.call.ordinal


class CallMemory:
    """Packs each batch of records as JSON, since they are many and are seldom read."""

    def __init__(self) -> None:
        self._batches: deque[tuple[int, str]] = deque()  # oldest first, each with its count
        self._records = self._characters = 0
        self._lock = threading.Lock()

    def add(self, writes: Sequence[Write]) -> None:
        """Keep the calls of these writes, and forget the oldest that are past the limits."""
        now = time.monotonic()
        records = [(w.claim.number, w.claim.id, now, *w.call) for w in writes if w.call]
        if records:
            with self._lock:
                self._add(records)

    def calls(self) -> list[Remembered]:
        """Return the calls that may have landed, with the most recently changed last."""
        with self._lock:
            batches = list(self._batches)
        return _unpack(batches)

    def revise(self, forgotten: Collection[Key], rewritten: Collection[Key]) -> None:
        """Forget some calls, and note that the marks of others have only now committed."""
        with self._lock:
            now, calls = time.monotonic(), _unpack(self._batches)
            records = [
                (each.number, each.id, now if each.key in rewritten else each.marked_by, *each.call)
                for each in calls
                if each.key not in forgotten
            ]
            self._batches.clear()
            self._records = self._characters = 0
            for start in range(0, len(records), _REPACKED_TOGETHER):
                self._add(records[start : start + _REPACKED_TOGETHER])

    def _add(self, records: Sequence[object]) -> None:
        self._batches.append((len(records), packed := pack(records)))
        self._records += len(records)
        self._characters += len(packed)
        # The oldest batch stays for as long as the count needs any of it.
        while self._batches and (
            self._records - self._batches[0][0] >= MOST_RECORDS
            or self._characters > MOST_CHARACTERS
        ):
            count, packed = self._batches.popleft()
            self._records -= count
            self._characters -= len(packed)


def _unpack(batches: Iterable[tuple[int, str]]) -> list[Remembered]:
    calls: dict[Key, Remembered] = {}
    for _, packed in batches:
        for number, id, at, *fields in orjson.loads(packed):
            call = Call(*fields)
            call = call._replace(if_unknown=IfUnknown(call.if_unknown), fate=CallOutcome(call.fate))
            earlier = calls.pop(key := (number, *call.token), None)
            if call.may_have_landed:
                calls[key] = Remembered(number, id, call, earlier.marked_by if earlier else at)
    return list(calls.values())
