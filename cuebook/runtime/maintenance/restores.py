"""Notices that the ledger went back in time, marks it, and writes back the calls that it lost.

Each claim names the worker's latest checkpoint, and claims nothing on a ledger that lacks it or on
another run of the server. `check` then finds out whether anything was lost.
"""

import itertools
import logging
import math
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial

from cuebook.model.errors import LedgerUnavailable
from cuebook.model.jobs import Claim
from cuebook.model.restores import Restore
from cuebook.observability.logs import log
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.jobs.batched_writes import Kind, Write
from cuebook.persistence.jobs.settling import settle
from cuebook.persistence.jobs.transitions import Limiter, change_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.reads.records import read_calls_by_job
from cuebook.persistence.upkeep import restores
from cuebook.persistence.upkeep.restores import Checkpoint, Sighting
from cuebook.runtime.maintenance.call_memory import CallMemory, Key, Remembered

CHECK_PERIOD = 0.5
PATIENCE = 2.0  # for a look, so that a silent server is left well within the quiet spell

_CHECKPOINT_PERIOD = 5.0  # so that an idle worker notices too
_BATCH = 500


class RestoreWatch:
    """One worker's checkpoints, and its memory of its latest calls."""

    def __init__(
        self,
        ledger: Ledger,
        worker: str,
        pools: Sequence[Pool],
        limiter: Limiter | None = None,
    ) -> None:
        """Look on the first of the worker's `pools`, and write on the last."""
        self.restore: Restore | None = None
        self.quiet_until = 0.0  # a monotonic time before which the ledger allows no claim
        self._ledger, self._worker, self._limiter = ledger, worker, limiter
        self._pools, self._pool = pools, pools[-1]
        self.memory = CallMemory()
        self._unwritten: list[Remembered] = []  # lost calls whose jobs have been busy so far
        self._confirming, self._checking = threading.Lock(), threading.Lock()
        self._oldest_token = secrets.randbits(62)
        self.next_token = itertools.count(self._oldest_token).__next__
        self.last = Checkpoint(-1, "")
        self._confirmed_at = self._next_checkpoint = 0.0
        self._clock_offset = 0.0  # added to a monotonic time, gives the database's or a later one
        self._begin(self._look().server)

    def confirm(self, checkpoint: Checkpoint) -> None:
        """Note that a checkpoint has committed."""
        with self._confirming:
            if checkpoint.token > self.last.token:
                self.last, self._confirmed_at = checkpoint, time.monotonic()

    def check(self) -> None:
        """Compare the ledger with what this worker knows. Raises if it takes no writes."""
        with self._checking:
            with self._confirming:
                last, confirmed_at = self.last, self._confirmed_at
            seen = self._look(last)
            if seen.server != last.server or not seen.has_checkpoint:
                self._drop_connections()
                lacking, orphans = self._recover([] if seen.has_checkpoint else [confirmed_at])
                self._begin(seen.server)
                if lacking or orphans:  # only now, since a checkpoint would show a loss of the mark
                    self.memory.revise(orphans, lacking, self._unwritten)
                    self._unwritten = [call._replace(marked_by=None) for call in self._unwritten]
            elif time.monotonic() >= self._next_checkpoint:
                self._add_checkpoint(last)
            self._read_mark(seen)
            self._write_back_the_rest()
        self.memory.compress()

    def _drop_connections(self) -> None:
        """Close the idle ones, which may lead to a former primary that is silent or read-only."""
        self._ledger.database.close()
        for pool in self._pools[1:]:
            pool.close()

    def _look(self, last: Checkpoint | None = None) -> Sighting:
        with self._pools[0].read() as connection:
            self._ledger.database.check_writable(connection)
            seen = restores.look(connection, last.token if last else -1)
        self.quiet_until = time.monotonic() + seen.quiet_ms / 1000
        return seen

    def _begin(self, server: str) -> None:
        """Start a new line of checkpoints on this run of the server."""
        with self._pool.transaction() as connection:
            token, began = self.next_token(), time.monotonic()
            if (seen := restores.look(connection, token)).server != server:
                raise LedgerUnavailable("the database server has changed again")
            restores.note_server(connection, server, self._worker)
            restores.add_checkpoint(connection, token)
            self._show(restores.read_restore(connection))
        self._look()
        self._added(Checkpoint(token, server), seen, began)

    def _add_checkpoint(self, last: Checkpoint) -> None:
        with self._pool.transaction() as connection:
            token, began = self.next_token(), time.monotonic()
            seen = restores.look(connection, last.token)
            if seen.server != last.server or not seen.has_checkpoint:
                return
            restores.add_checkpoint(connection, token)
            oldest = restores.prune_own_checkpoints(connection, self._oldest_token, last.token)
        self._oldest_token = oldest
        self._added(Checkpoint(token, last.server), seen, began)

    def _added(self, checkpoint: Checkpoint, seen: Sighting, asked_at: float) -> None:
        self._clock_offset = (seen.now + 1) / 1000 - asked_at
        self._next_checkpoint = asked_at + _CHECKPOINT_PERIOD
        self.confirm(checkpoint)

    def _read_mark(self, seen: Sighting) -> None:
        if seen.is_marked or self.restore:
            with self._pool.read() as connection:
                self._show(restores.read_restore(connection))

    def _show(self, restore: Restore | None) -> None:
        if restore and not (self.restore and self.restore.at == restore.at):
            log(logging.ERROR, "the ledger is marked as restored", notice=restore.notice)
        self.restore = restore

    def _recover(self, lost_by: list[float]) -> tuple[list[Remembered], list[Remembered]]:
        """Mark the ledger if it lost anything, and then write back what it lacks.

        It returns the calls that were lacking, and those whose jobs are gone.
        `lost_by` has the times by which commits that are now missing had been made. Comparing all
        calls can outlast the quiet spell, so it reads the newest first and marks at once.
        """
        if marked := bool(lost_by):
            self._mark_unless_another_has(min(lost_by))
        calls, lacking, orphans = self._calls(), [], []
        while batch := list(itertools.islice(calls, _BATCH)):
            if lost_by and not marked:
                self._mark_unless_another_has(min(lost_by))
                marked = True
            with self._pool.read() as connection:
                stored = read_calls_by_job(connection, [call.number for call in batch])
            for call in batch:
                if (of_job := stored.get((call.number, call.id))) is None:
                    orphans.append(call)  # its job was lost, or has just been pruned
                elif (known := of_job.get(call.call.token)) is None:
                    if call.marked_by is not None:  # or else it is of a loss that has its mark
                        lost_by.append(call.marked_by)
                    lacking.append(call)
                elif known.learn(call.call) != known:
                    lacking.append(call)
        if lost_by:
            self._mark(min(lost_by), len(lacking), orphans)
        lacking.sort(key=lambda call: call.key)  # each job's in the order that they were made
        waited, self._unwritten = self._unwritten, lacking  # in case the writing is cut short
        self._unwritten = self._write_back(lacking)
        for call in self._unwritten:
            log(logging.WARNING, "a call is waiting to be written back", job=call.id)
        if waited:
            self._say_how_many_wait()
        return lacking, orphans

    def _calls(self) -> Iterator[Remembered]:
        """Yield the remembered calls, and then any waiting ones that memory has since dropped."""
        refused = self.memory.refused_since(self._unwritten)
        waiting = {call.key: call for call in self._unwritten + refused}
        for call in self.memory.calls():
            waiting.pop(call.key, None)
            yield call
        yield from waiting.values()

    def _database_time(self, monotonic: float) -> int:
        return math.ceil((monotonic + self._clock_offset) * 1000)

    def _mark_unless_another_has(self, lost_by: float) -> None:
        """A worker that was frozen dates its last commit late, and would mark newer jobs too."""
        with self._pool.transaction() as connection:
            found = restores.read_restore(connection)
            if found is None or (self.restore and found.at <= self.restore.at):
                restores.mark(connection, self._worker, self._database_time(lost_by))

    def _mark(self, lost_by: float, remembered: int, orphans: list[Remembered]) -> None:
        with self._pool.transaction() as connection:
            restores.mark(connection, self._worker, self._database_time(lost_by))
            restore = restores.read_restore(connection)
        log(logging.ERROR, "the ledger went back in time", calls_to_write_back=remembered)
        for call in orphans:
            if restore and call.number > restore.last_marked:
                fields = {"job": call.id, "call": str(call.call.fate)}
                log(logging.ERROR, "the ledger has lost a job that made a call", **fields)

    def _write_back_the_rest(self) -> None:
        calls, self._unwritten = self._unwritten, self._write_back(self._unwritten)
        if len(self._unwritten) < len(calls):
            self.memory.revise([], calls, self._unwritten)
            self._say_how_many_wait()

    def _say_how_many_wait(self) -> None:
        """Log the line that an operator waits for, before lifting the mark."""
        log(logging.WARNING, "waiting calls were written back", left=len(self._unwritten))

    def _write_back(self, calls: list[Remembered]) -> list[Remembered]:
        """Report each call as its attempt would have, and return those that must be tried again."""
        left: list[Remembered] = []
        for start in range(0, len(calls), _BATCH):
            batch = calls[start : start + _BATCH]
            while left and batch and batch[0].number == left[-1].number:  # so as to keep its order
                left.append(batch.pop(0))
            busy = self._report(batch)
            # A refusal that reached the ledger first found no call there to settle.
            if refused := self.memory.refused_since(c for c in batch if c.key not in busy):
                busy |= self._report(refused)
            left += [call for call in batch if call.key in busy]
        return left

    def _report(self, calls: list[Remembered]) -> set[Key]:
        """Report calls in one transaction, and return the keys of those whose jobs were busy."""
        writes = [
            Write(Kind.REPORT, Claim(c.number, -1, c.id, "", "", None, 0, 0, 0, ""), c.call)
            for c in calls
        ]
        work = partial(settle, self._ledger, writes=writes)
        receipts = change_jobs(self._pool, work, self._limiter)
        return {call.key for call, done in zip(calls, receipts, strict=True) if done is None}
