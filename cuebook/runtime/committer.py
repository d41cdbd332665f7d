"""Gets each attempt's writes into the ledger, in order and in groups, with no timer.

Marks, results and plain completions go into the coordinator's next round. Anything that needs its
job's row locked and read, or runs a host's code, goes to a helper thread, as does whatever a round
could not write. An attempt's later writes wait behind those. A group that fails there is tried one
attempt at a time, so that a bad one holds up no other.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import sqlalchemy as sa

from cuebook.job.attempt import Attempt
from cuebook.job.pending import Pending, Result
from cuebook.model.clock import Clock
from cuebook.model.errors import LedgerUnavailable
from cuebook.observability.logs import error_fields, log
from cuebook.persistence.connections.failures import hosts_error, is_passing
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.jobs import settling
from cuebook.persistence.jobs.batched_writes import Kind
from cuebook.persistence.jobs.settling import Receipt
from cuebook.persistence.jobs.transitions import change_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.runtime.helpers import Helpers
from cuebook.runtime.inbox import Inbox

Answers = list[tuple[Pending, Result]]

_LOCKED_ROW_POLL = 0.02
_LONGEST_PAUSE = 1.0
_SLOW = 0.1  # a group that takes longer lets the next one start, and waits no longer for a lock
_LONGEST_LOCK_WAIT = 2.0
_LARGEST_GROUP = 500
# Into how many rounds the waiting jobs are split, and how few are worth a round of their own.
_PARTS, _PARTS_WITH_TIME = (2, 8), (8, 4)
_STOPPED = "the worker stopped before the write was saved"


@dataclass(eq=False)
class _Backlog:
    """The writes of an attempt that has one with a helper, or waiting for one."""

    attempt: Attempt
    writes: list[Pending]
    not_before: float = 0
    failures: int = 0  # while the database was answering
    outages: int = 0


class _Line:
    """Backlogs that wait for the same kind of helper."""

    def __init__(self, at_once: int, *, patience: float) -> None:
        self.waiting: list[_Backlog] = []
        self.began: list[float] = []  # of the groups that are under way
        self._at_once, self._patience = at_once, patience

    def opens_at(self) -> float | None:
        """Return when another group may start, or None if it must wait for one to end."""
        if not self.waiting or len(self.began) >= self._at_once:
            return None
        first = min(backlog.not_before for backlog in self.waiting)
        return max(first, max(self.began) + self._patience) if self.began else first

    def take(self, now: float) -> list[_Backlog]:
        """Remove the next group. A backlog whose group failed twice goes alone, in its turn."""
        due = [backlog for backlog in self.waiting if backlog.not_before <= now]
        together = [backlog for backlog in due if backlog.failures < 2]
        group = together[:_LARGEST_GROUP] if due[0].failures < 2 else due[:1]
        taken = set(group)
        self.waiting = [backlog for backlog in self.waiting if backlog not in taken]
        return group


class Committer:
    """Is used only on the coordinator's thread.

    It calls `done` with writes and their results, and `rejected` with a completion whose own
    statement failed.
    """

    def __init__(
        self,
        ledger: Ledger,
        pool: Pool,
        clock: Clock,
        inbox: Inbox,
        helpers: Helpers,
        done: Callable[[Answers], None],
        rejected: Callable[[Attempt, Exception], None],
    ) -> None:
        self._ledger, self._pool, self._clock = ledger, pool, clock
        self._inbox, self._helpers, self._done, self._rejected = inbox, helpers, done, rejected
        self._round: list[Pending] = []
        self._made: list[Pending] = []  # by a round, and yet to be answered
        self._backlogs: dict[Attempt, _Backlog] = {}
        self._ours = _Line(1, patience=0)
        self._hosts = _Line(3, patience=_SLOW)  # those that run a hook or a host's statement
        self._troubled = _Line(2, patience=0)  # those that have failed alone
        self._lines = self._ours, self._hosts, self._troubled

    @property
    def is_idle(self) -> bool:
        """Whether every write has been answered."""
        return not (self._round or self._made or self._backlogs)

    def add(self, pendings: list[Pending]) -> None:
        """Take some writes."""
        self._round += pendings

    def take_round(self, *, has_time: bool) -> list[Pending]:
        """Return the writes for the next round, and queue the others for a helper."""
        cut = self._size_of_round(has_time)
        pendings, self._round = self._round[:cut], self._round[cut:]
        backlogs = self._backlogs
        slow = {
            each.attempt
            for each in pendings
            if not each.is_plain or (each.ending is not None and each.ending.statements)
            if each.kind is not Kind.SAVED
        }
        if not (slow or backlogs):
            return pendings
        slow.update(each.attempt for each in pendings if each.attempt in backlogs)
        self._queue(each for each in pendings if each.attempt in slow)
        return [each for each in pendings if each.attempt not in slow]

    def _size_of_round(self, has_time: bool) -> int:
        """Return how many writes to take, so that no round keeps over half of the jobs waiting.

        One half then runs while the database works for the other. With time to spare the parts
        are smaller still, since jobs that go on together come back together, and wait longer.
        """
        parts, smallest = _PARTS_WITH_TIME if has_time else _PARTS
        waiting = [place for place, each in enumerate(self._round) if each.waiter is not None]
        if len(waiting) > smallest and not self._pool.one_writer:
            answered = sum(each.waiter is not None for each in self._made)
            part = max(math.ceil((len(waiting) + answered) / parts), smallest)
            if part < len(waiting):
                return waiting[part]
        return len(self._round)

    def note_round(self, pendings: Sequence[Pending], written: set[tuple[int, int]]) -> None:
        """Take in which claims a round wrote for. The others were stale or locked, or it failed."""
        if len(written) == len({each.attempt for each in pendings}):  # none was missed
            self._made += pendings
            return
        missed: dict[Attempt, list[Pending]] = {}
        for pending in pendings:
            is_made = pending.claim[:2] in written or pending.kind is Kind.SAVED
            if is_made and not (missed and pending.attempt in missed):
                self._made.append(pending)
            else:
                missed.setdefault(pending.attempt, []).append(pending)
        for writes in missed.values():
            self._queue(writes)

    def answer(self) -> None:
        """Call `done` for the writes that rounds have made."""
        made, self._made = self._made, []
        if made:
            self._done([(each, _receipt(each)) for each in made if each.waiter or each.ending])

    def start_helpers(self, now: float) -> float:
        """Hand helpers the groups that are due, and return when there is more to do."""
        times = [now if self._round else math.inf]
        for line in self._lines if self._backlogs else ():
            while (at := line.opens_at()) is not None and at <= now:
                self._start(line, line.take(now), now)
            times += [] if at is None else [at]
        return min(times)

    def give_up(self) -> None:
        """Fail every write that is left, since the worker is stopping."""
        self.answer()
        backlogs, self._backlogs = self._backlogs, {}
        left = [*(p for each in backlogs.values() for p in each.writes), *self._round]
        self._done([(pending, LedgerUnavailable(_STOPPED)) for pending in left])

    def _queue(self, pendings: Iterable[Pending]) -> None:
        new = []
        for pending in pendings:
            if (backlog := self._backlogs.get(pending.attempt)) is None:
                backlog = self._backlogs[pending.attempt] = _Backlog(pending.attempt, [])
                new.append(backlog)
            backlog.writes.append(pending)
        for backlog in new:
            self._line_of(backlog).waiting.append(backlog)

    def _line_of(self, backlog: _Backlog) -> _Line:
        if backlog.failures > 2:
            return self._troubled
        claim = backlog.attempt.claim
        hooked = self._ledger.catalog.on_change(claim.lane, claim.actor)
        endings = [each.ending for each in backlog.writes if each.ending is not None]
        return self._hosts if hooked or any(each.statements for each in endings) else self._ours

    def _start(self, line: _Line, group: list[_Backlog], now: float) -> None:
        failures = group[0].failures
        # Alone, one write at a time, so that a call's result does not wait for a failing ending.
        writes = group[0].writes[:1] if failures >= 2 else [p for b in group for p in b.writes]
        lock_wait = min(_SLOW * 2 ** min(max(failures - 2, 0), 9), _LONGEST_LOCK_WAIT)
        line.began.append(now)

        def work() -> None:
            try:
                result: list[Receipt | None] | Exception = self._save(writes, lock_wait)
                is_outage = False
            except Exception as error:
                result, is_outage = error, not self._pool.is_reachable()
            self._inbox.call(self._finish, line, now, group, writes, result, is_outage)

        self._helpers.submit(work)

    def _save(self, pendings: list[Pending], lock_wait: float) -> list[Receipt | None]:
        """Make the writes in one transaction. It runs on a helper thread."""
        work = partial(save, self._ledger, pendings=pendings)
        return change_jobs(self._pool, work, self._helpers.call, lock_wait)

    def _finish(
        self,
        line: _Line,
        began: float,
        group: list[_Backlog],
        writes: list[Pending],
        result: list[Receipt | None] | Exception,
        is_outage: bool,
    ) -> None:
        line.began.remove(began)
        if group[0].attempt not in self._backlogs:  # it was given up meanwhile
            return
        now = self._clock.now()
        if isinstance(result, Exception):
            for backlog in group:
                self._note_failure(backlog, result, is_outage, now)
        else:
            receipts, answers = dict(zip(writes, result, strict=True)), Answers()
            for backlog in group:
                backlog.outages = backlog.not_before = 0
                while backlog.writes and (receipt := receipts.get(backlog.writes[0])):
                    answers.append((backlog.writes.pop(0), receipt))
                if backlog.writes and backlog.writes[0] in receipts:
                    backlog.not_before = now + _LOCKED_ROW_POLL
            self._done(answers)
        for backlog in group:
            if not backlog.writes:
                del self._backlogs[backlog.attempt]
            elif backlog.failures or backlog.not_before:
                self._line_of(backlog).waiting.append(backlog)
            else:  # only later writes are left, and a round may do for those
                self._round[:0] = self._backlogs.pop(backlog.attempt).writes

    def _note_failure(
        self, backlog: _Backlog, error: Exception, is_outage: bool, now: float
    ) -> None:
        write, was_alone = backlog.writes[0], backlog.failures >= 2
        if is_outage:
            backlog.outages += 1
            backlog.not_before = now + min(0.05 * backlog.outages, _LONGEST_PAUSE)
        else:
            backlog.failures += 1  # the first may have been a stale connection
        if was_alone and not is_outage:
            backlog.not_before = now + min(0.05 * backlog.failures, _LONGEST_PAUSE)
            is_hosts = bool(write.ending and write.ending.statements)
            cause = hosts_error(error)
            if is_hosts and not (is_passing(cause) and backlog.attempt.remaining):
                del backlog.writes[0]
                self._rejected(backlog.attempt, cause)
                return
            if not isinstance(error, LedgerUnavailable):
                log(
                    logging.ERROR,
                    "the ledger rejected a write",
                    job=write.claim.id,
                    **error_fields(error),
                )
                self._done([(backlog.writes.pop(0), error)])
                return
        if (backlog.outages if is_outage else backlog.failures - 1) == 2:
            fields = {"job": write.claim.id, **error_fields(error)}
            log(logging.WARNING, "a write is waiting for the ledger", **fields)


def save(
    ledger: Ledger, connection: sa.Connection, pendings: Sequence[Pending]
) -> list[Receipt | None]:
    """Make any writes in a transaction, and return each one's receipt, or None to try it again."""
    writes = [each for each in pendings if each.kind is not Kind.SAVED]
    locked = {each.attempt for each in writes if not each.is_plain}
    plain = {each for each in writes if each.attempt not in locked}
    receipts = iter(settling.save(ledger, connection, writes, plain))
    return [_receipt(each) if each.kind is Kind.SAVED else next(receipts) for each in pendings]


def save_late(ledger: Ledger, pendings: Sequence[Pending]) -> list[Result]:
    """Make writes on this thread, for attempts whose worker has stopped. It tries for a second."""
    results: list[Result] = []
    give_up = time.monotonic() + _LONGEST_PAUSE
    for pending in pendings:
        result: Result | None = _receipt(pending) if pending.kind is Kind.SAVED else None
        while result is None and time.monotonic() < give_up:
            try:
                work = partial(save, ledger, pendings=[pending])
                (result,) = change_jobs(ledger.database.short_pool, work)
            except Exception as error:
                result = None if isinstance(error, LedgerUnavailable) else error
            if result is None:
                time.sleep(_LOCKED_ROW_POLL)
        results.append(result or LedgerUnavailable(_STOPPED))
    return results


def _receipt(pending: Pending) -> Receipt:
    if pending.ending is None:
        return settling.ACCEPTED
    own = pending.attempt.result  # a child process may have saved the ending itself
    return own if isinstance(own, Receipt) else settling.COMPLETED
