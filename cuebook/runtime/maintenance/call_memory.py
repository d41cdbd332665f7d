"""Keeps a worker's latest calls, so that it can write them back to a ledger that has lost them."""

import threading
import time
import zlib
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import orjson

from cuebook.model.effects import Call, CallOutcome, IfUnknown
from cuebook.persistence.jobs.batched_writes import Write
from cuebook.persistence.sql import pack

MOST_CALLS = 20_000  # of those that have been answered, and as many that have not
MOST_CHARACTERS = 16 * 2**20

_PACKED_TOGETHER = 8  # so few that even the largest results fit
_COMPRESSED_TOGETHER = 2**15  # characters

Key = tuple[int, int, int]
Record = Sequence[Any]  # a job's number and ID, `marked_by`, and then the fields of a `Call`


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


class _Batch(NamedTuple):
    """Holds records as lines of JSON lists, which are compressed if they are bytes."""

    records: int
    characters: int
    lines: str | bytes

    def unpack(self) -> list[Record]:
        text = self.lines.encode() if isinstance(self.lines, str) else zlib.decompress(self.lines)
        return [record for line in text.split(b"\n") for record in orjson.loads(line)]


class CallMemory:
    """Packs answered calls as compressed JSON, since they are many and are seldom read.

    A call is kept apart until its answer, so that one that is refused pushes out no other.
    """

    def __init__(self) -> None:
        self._unanswered: OrderedDict[Key, Record] = OrderedDict()
        self._batches: deque[_Batch] = deque()  # oldest first
        self._records = self._characters = 0
        self._uncompressed = 0  # the characters of the newest batches
        self._lock = threading.Lock()

    def add(self, writes: Sequence[Write]) -> None:
        """Keep the calls of these writes, and forget the oldest that are past the limits."""
        if not writes:
            return
        now, unanswered, answered = time.monotonic(), self._unanswered, []
        with self._lock:
            for write in writes:
                if (call := write.call) is None or (call.is_assumed and not call.may_have_landed):
                    continue
                claim = write.claim
                mark = unanswered.pop(key := (claim.number, call.fence, call.ordinal), None)
                record = claim.number, claim.id, mark[2] if mark else now, *call
                if call.fate is CallOutcome.UNKNOWN and not call.returned:
                    unanswered[key] = record
                elif call.may_have_landed or (mark is None and call.fate is CallOutcome.RULED_OUT):
                    answered.append(record)  # one that is ruled out may undo a packed record
            while len(unanswered) > MOST_CALLS:
                unanswered.popitem(last=False)
            self._pack(answered)

    def calls(self) -> Iterator[Remembered]:
        """Yield the calls that may have landed, newest first.

        They are unpacked as they are read, since all at once would leave the process 30 MB larger.
        """
        with self._lock:
            batches, unanswered = list(self._batches), list(self._unanswered.values())
        answered = (each for batch in batches[::-1] for each in batch.unpack()[::-1])
        seen: set[str] = set()
        for record in chain(unanswered[::-1], answered):
            number, id, at, fence, ordinal, name, reference, policy, settle_ms, fate, *rest = record
            if (key := f"{number} {fence} {ordinal}") not in seen:  # half the size of a tuple
                seen.add(key)
                first = fence, ordinal, name, reference
                call = Call(*first, IfUnknown(policy), settle_ms, CallOutcome(fate), *rest)
                if call.may_have_landed:
                    yield Remembered(number, id, call, at)

    def revise(self, forgotten: Collection[Key], rewritten: Collection[Key]) -> None:
        """Forget some calls, and note that the marks of others have only now committed."""
        now = time.monotonic()

        def revised(records: Iterable[Record]) -> list[Record]:
            return [
                (*each[:2], now, *each[3:]) if key in rewritten else each
                for each in records
                if (key := _key(each)) not in forgotten
            ]

        with self._lock:
            unanswered, batches = revised(self._unanswered.values()), self._batches
            self._unanswered.clear()
            self._unanswered.update((_key(each), each) for each in unanswered)
            self._batches = deque()
            self._records = self._characters = self._uncompressed = 0
            while batches:
                self._pack(revised(batches.popleft().unpack()))

    def _pack(self, records: Sequence[Record]) -> None:
        batches = self._batches
        for start in range(0, len(records), _PACKED_TOGETHER):
            batch = records[start : start + _PACKED_TOGETHER]
            packed = pack(batch)
            batches.append(_Batch(len(batch), len(packed), packed))
            self._records += len(batch)
            self._characters += len(packed)
            self._uncompressed += len(packed)
            if self._uncompressed >= _COMPRESSED_TOGETHER:
                self._compress()
        # The oldest batch stays for as long as the count needs any of it.
        while len(batches) > 1 and (
            self._records - batches[0].records >= MOST_CALLS or self._characters > MOST_CHARACTERS
        ):
            oldest = batches.popleft()
            self._records -= oldest.records
            self._characters -= oldest.characters

    def _compress(self) -> None:
        """Make one batch of the newest, which are not yet compressed."""
        batches, lines, records = self._batches, list[str](), 0
        while batches and isinstance(line := batches[-1].lines, str):
            records += batches.pop().records
            lines.append(line)
        packed = zlib.compress("\n".join(reversed(lines)).encode(), level=1)
        batches.append(_Batch(records, sum(map(len, lines)), packed))
        self._uncompressed = 0


def _key(record: Record) -> Key:
    return record[0], record[3], record[4]
