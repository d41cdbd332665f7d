"""Keeps a worker's latest calls, so that it can write them back to a ledger that has lost them."""

import threading
import time
import zlib
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import orjson

from cuebook.model.effects import Call, CallOutcome, IfUnknown
from cuebook.persistence.jobs.batched_writes import Write
from cuebook.persistence.sql import pack

MOST_CALLS = 20_000  # of those that have been answered, and as many that have not
MOST_BYTES = 16 * 2**20
MOST_REFUSALS = 5000

_PACKED_TOGETHER = 8  # so few that even the largest results fit
_COMPRESSED_TOGETHER = 2**16  # bytes

Key = tuple[int, int, int]
Record = Sequence[Any]  # a job's number and ID, `marked_by`, and then the fields of a `Call`


class Remembered(NamedTuple):
    """Holds the last that is known of a call, with its job's number and ID."""

    number: int
    id: str
    call: Call
    marked_by: float | None  # a monotonic time by which its mark had committed, unless it was lost

    @property
    def key(self) -> Key:
        """What tells it from any other call."""
        return self.number, self.call.fence, self.call.ordinal


class _Batch(NamedTuple):
    """Holds records as lines of JSON lists, with their size before any compression."""

    records: int
    size: int
    lines: bytes
    is_compressed: bool = False

    def unpack(self) -> list[Record]:
        text = zlib.decompress(self.lines) if self.is_compressed else self.lines
        return [record for line in text.split(b"\n") for record in orjson.loads(line)]


class CallMemory:
    """Packs answered calls as compressed JSON, since they are many and are seldom read.

    A call is kept apart until its answer, so that one that is refused pushes out no other.
    The latest refusals are kept too, since one may overtake its call's mark or writing back.
    """

    def __init__(self) -> None:
        self._unanswered: OrderedDict[Key, Record] = OrderedDict()
        self._refusals: OrderedDict[Key, CallOutcome] = OrderedDict()
        self._compressed: deque[_Batch] = deque()  # oldest first, and older than the fresh
        self._fresh: deque[_Batch] = deque()
        self._records = self._size = 0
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
                    if key not in self._refusals:
                        unanswered[key] = record
                elif call.may_have_landed or (mark is None and call.fate is CallOutcome.RULED_OUT):
                    answered.append(record)  # one that is ruled out may undo a packed record
                elif call.is_refused:
                    self._refusals[key] = call.fate
            while len(self._refusals) > MOST_REFUSALS:
                self._refusals.popitem(last=False)
            while len(unanswered) > MOST_CALLS:
                unanswered.popitem(last=False)
            self._pack(answered)

    def calls(self) -> Iterator[Remembered]:
        """Yield the calls that may have landed, newest first.

        They are unpacked as they are read, since all at once would leave the process 30 MB larger.
        """
        with self._lock:
            batches, unanswered = [*self._compressed, *self._fresh], list(self._unanswered.values())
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

    def refused_since(self, calls: Iterable[Remembered]) -> list[Remembered]:
        """Return those of these calls that were refused after they were read, with their fates."""
        doubts = [each for each in calls if each.call.in_doubt]
        with self._lock:
            fates = [(each, self._refusals.get(each.key)) for each in doubts]
        return [each._replace(call=each.call.answered(fate)) for each, fate in fates if fate]

    def revise(
        self, orphans: Sequence[Remembered], lost: Sequence[Remembered], left: Sequence[Remembered]
    ) -> None:
        """Forget the `orphans`, and note that the `lost` calls, but those `left`, are written back.

        One that is left has no time, or its absence would later pass for a new loss.
        """
        forgotten, now = {call.key for call in orphans}, time.monotonic()
        times = {call.key: now for call in lost} | {call.key: None for call in left}

        def revised(records: Iterable[Record]) -> list[Record]:
            return [
                (*each[:2], times[key], *each[3:]) if key in times else each
                for each in records
                if (key := _key(each)) not in forgotten
            ]

        with self._lock:
            unanswered, batches = revised(self._unanswered.values()), self._compressed + self._fresh
            self._unanswered.clear()
            self._unanswered.update((_key(each), each) for each in unanswered)
            self._compressed, self._fresh, self._records, self._size = deque(), deque(), 0, 0
            while batches:
                self._pack(revised(batches.popleft().unpack()))

    def compress(self) -> None:
        """Compress what has been packed. It is apart from `add`, which would delay a round."""
        while block := self._next_block():
            lines = [batch.lines for batch in block]
            records, size = sum(batch.records for batch in block), sum(map(len, lines))
            compressed = _Batch(records, size, zlib.compress(b"\n".join(lines), level=1), True)
            with self._lock:
                if self._fresh and self._fresh[0] is block[0]:  # none was forgotten or revised
                    for _ in block:
                        self._fresh.popleft()
                    self._compressed.append(compressed)

    def _next_block(self) -> list[_Batch]:
        with self._lock:
            for count, size in enumerate(accumulate(batch.size for batch in self._fresh), 1):
                if size >= _COMPRESSED_TOGETHER:
                    return list(islice(self._fresh, count))
        return []

    def _pack(self, records: Sequence[Record]) -> None:
        fresh, compressed = self._fresh, self._compressed
        for start in range(0, len(records), _PACKED_TOGETHER):
            batch = records[start : start + _PACKED_TOGETHER]
            packed = pack(batch).encode()
            fresh.append(_Batch(len(batch), len(packed), packed))
            self._records += len(batch)
            self._size += len(packed)
        # The oldest batch stays for as long as the count needs any of it.
        while len(compressed) + len(fresh) > 1:
            oldest = (batches := compressed or fresh)[0]
            if self._records - oldest.records < MOST_CALLS and self._size <= MOST_BYTES:
                break
            batches.popleft()
            self._records -= oldest.records
            self._size -= oldest.size


def _key(record: Record) -> Key:
    return record[0], record[3], record[4]
