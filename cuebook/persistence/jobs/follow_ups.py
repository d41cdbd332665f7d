"""Makes what follows from a job's change, in the transaction that saves it.

That is its callbacks, its pipeline's next step and its group's count, and then its parent's
wake-up, its children's cancelling and its undos.

There is no order in which parents and children are locked, because nobody waits for a relative's
lock. A job whose relative is locked keeps its follow-ups due, and the sweep makes them.
"""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from cuebook.model.checks import milliseconds
from cuebook.model.endings import Ending
from cuebook.model.jobs import Role
from cuebook.model.locked_job import LockedJob
from cuebook.model.states import FINISHED, Cause, Outcome, State
from cuebook.model.steps import Undo
from cuebook.persistence.jobs import children, groups, undos
from cuebook.persistence.jobs.inserting import add_jobs
from cuebook.persistence.jobs.locking import load_past, lock_jobs
from cuebook.persistence.lanes.controls import slow_lane
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.sql import Statement, pack
from cuebook.persistence.upkeep import restores

_UNSUCCESSFUL = (State.FAILED, State.CANCELLED)
_CANCELS = (Cause.CANCEL, Cause.PARENT)

_note_followed = Statement(
    lambda sql: f"UPDATE cuebook_jobs SET followed = fence WHERE number {sql.among_list('numbers')}"
)


def follow(
    ledger: Ledger, connection: sa.Connection, saved: Sequence[LockedJob]
) -> list[LockedJob]:
    """Make what follows from jobs that were just saved, and return those that this changes."""
    changed: list[LockedJob] = []
    ended = [(job, job.ending) for job in saved if job.ending is not None]
    for job, ending in sorted(ended, key=_lock_order):
        changed += _follow_ending(ledger, connection, job, ending)
    if related := [job for job in saved if job.followed is not None and not job.is_relative]:
        changed += Relatives(ledger, connection, changed).follow(related)
    return changed


def _lock_order(ended: tuple[LockedJob, Ending]) -> tuple[str, str]:
    """Order the rows of groups and lanes, so that two workers cannot deadlock over them."""
    job, ending = ended
    return (ending.follow_ups and ending.follow_ups.group) or "", job.lane


def _follow_ending(
    ledger: Ledger, connection: sa.Connection, job: LockedJob, ending: Ending
) -> list[LockedJob]:
    if ending.slows_lane:
        slow_lane(connection, job.lane, job.now + milliseconds(ending.delay or 0))
    follow_ups, completed = ending.follow_ups, job.state is State.COMPLETED
    if follow_ups is None or (ending.outcome is Outcome.COMPLETED and not completed):
        return []
    new = [*follow_ups.jobs, *(follow_ups.if_failed if job.state is State.FAILED else ())]
    if follow_ups.group is not None and groups.count_down(connection, follow_ups.group):
        new += follow_ups.if_last_of_group
    return add_jobs(ledger, connection, new, job) if new else []


class Relatives:
    """Sees to the parents, children and undos of some jobs, and gathers the jobs that it changes.

    It reads each afresh, once, since a hook may have changed it and two jobs may share it.
    """

    def __init__(
        self, ledger: Ledger, connection: sa.Connection, taken: Iterable[LockedJob] = ()
    ) -> None:
        self._ledger, self._connection = ledger, connection
        self._taken = {job.number for job in taken}  # these count as locked by another
        self._gate = restores.SendGate(connection)
        self._locked: dict[int, LockedJob] = {}
        self._due_again: set[int] = set()  # children whose parents are yet to hear of a change

    def follow(self, saved: Sequence[LockedJob]) -> list[LockedJob]:
        """See to the relatives of jobs that have just been saved."""
        connection = self._connection
        due = [job for job in saved if job.has_follow_ups_due]
        parent_of = children.parents_of(
            connection, [job.number for job in due if job.role in (Role.CHILD, Role.UNDO)]
        )
        parents = self._lock(parent_of.values())
        left = {number for number, parent in parent_of.items() if parent not in parents}
        children.copy_endings(connection, list(parent_of.keys() - left))
        ends = {job.number for job in due if job.state in _UNSUCCESSFUL and job.has_steps}
        for job in saved:
            if not job.has_steps:
                continue
            is_cancelled = job.number in ends and job.state is State.CANCELLED
            if (is_cancelled or job.cause in _CANCELS) and not self._cancel_children(job):
                left.add(job.number)
            if job.cause in (Cause.RETRY, Cause.REVIVE):
                children.gather_again(connection, job)
        left |= ends - self._lock(ends).keys()
        for number in sorted(parents.keys() | (ends & self._locked.keys())):
            if not self._advance(self._locked[number], has_ended=number in ends):
                left.update([number], (n for n, parent in parent_of.items() if parent == number))
        left |= self._due_again
        self._note_followed([job.number for job in due if job.number not in left])
        return self._changed()

    def follow_removals(self, numbers: Sequence[int]) -> list[LockedJob]:
        """Tell these parents that a child or an undo job of theirs is gone."""
        parents = self._lock(numbers)
        children.note_removed(self._connection, list(parents))
        for parent in parents.values():
            if not self._advance(parent, has_ended=False):
                parent.followed = 0
        return self._changed()

    def _lock(self, numbers: Iterable[int], *, with_calls: bool = False) -> dict[int, LockedJob]:
        """Return those of the jobs whose locks are free or ours."""
        wanted = set(numbers) - self._taken
        if new := list(wanted - self._locked.keys()):
            for job in lock_jobs(self._connection, new, skip_locked=True, with_calls=with_calls):
                job.is_relative, self._locked[job.number] = True, job
        return {number: self._locked[number] for number in wanted if number in self._locked}

    def _can_move(self, job: LockedJob) -> bool:
        """Whether any `on_change` hook of the job could be called now, and send what it likes."""
        ledger = self._ledger
        return ledger.can_move(job) and (not ledger.has_hook(job) or self._gate.allows(job))

    def _changed(self) -> list[LockedJob]:
        return [job for job in self._locked.values() if job.edited]

    def _note_followed(self, numbers: Sequence[int]) -> None:
        for job in map(self._locked.get, numbers):
            if job is not None and not job.moved:
                job.followed = job.fence
        if numbers:
            _note_followed(self._connection, numbers=pack(numbers))

    def _cancel_children(self, parent: LockedJob) -> bool:
        """Cancel the unfinished children, and say whether none had to be left for later."""
        numbers = children.uncancelled(self._connection, parent)
        locked = self._lock(numbers).values()
        ours = [job for job in locked if self._can_move(job)]
        load_past(self._connection, ours)
        for child in ours:
            if child.state not in FINISHED:
                child.cancel(Cause.PARENT)
                child.is_relative = False
                if child.state is State.CANCELLED:
                    child.error = "its parent was cancelled"
        return len(ours) == len(numbers)

    def _advance(self, job: LockedJob, *, has_ended: bool) -> bool:
        """Wake a job or undo it, as far as its children allow. Says False if this process cannot.

        The job `has_ended` just now, or else has only heard of a child or an undo job. Once a
        child's undos wait no longer, the sweep tells its parent, whose undos may have waited too.
        """
        was_waiting = job.undo == Undo.WAITING
        is_done = self._wake_or_undo(job, has_ended=has_ended)
        if was_waiting and job.undo != Undo.WAITING and job.role == Role.CHILD:
            job.followed = 0
            self._due_again.add(job.number)
        return is_done

    def _wake_or_undo(self, job: LockedJob, *, has_ended: bool) -> bool:
        connection = self._connection
        job.edited = True  # so that a transaction with an older snapshot cannot lock the row
        have_children_ended = children.gather(connection, job)
        if job.state not in _UNSUCCESSFUL or job.moved:
            return True
        if has_ended or not job.is_undone:
            load_past(connection, [job])
            if job.unknown and not job.is_undone:  # an earlier release has ended it
                job.cause = Cause.CANCEL if job.state is State.CANCELLED else Cause.ATTEMPT
                job.undo = None
                return self._can_move(job) and job.hold_if_unknown()
            if not (have_children_ended or job.is_undone):
                job.undo = Undo.WAITING if undos.has_undos(connection, job) else None
                return True
            if not job.is_undone and undos.has_undos(connection, job):
                return self._begin_undoing(job)
            undos.plan(connection, job)
        return undos.send_next(self._ledger, connection, job, self._gate)

    def _begin_undoing(self, job: LockedJob) -> bool:
        """Send a job's first undo once nothing below it can run, and see that nothing will.

        A child may have been retried since its step ended. It says False if it must be asked again.
        """
        connection = self._connection
        numbers = children.not_completed(connection, job)
        below = self._lock(numbers).values()
        if len(below) < len(numbers) or any(each.state not in FINISHED for each in below):
            job.undo = Undo.WAITING
            return children.will_report(connection, job)
        if not self._gate.allows(job):  # a plan made now could be outrun by a retry
            job.undo = Undo.WAITING
            return False
        undos.plan(connection, job)
        is_sent = undos.send_next(self._ledger, connection, job, self._gate)
        for each in below if job.is_undone else ():
            if each.undo is None and each.state in _UNSUCCESSFUL:
                each.undo, each.edited = Undo.DONE, True  # on its own row, which may outlast ours
        return is_sent
