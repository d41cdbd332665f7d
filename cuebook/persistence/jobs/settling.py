"""The writes of running jobs that need the job reread: failures, holds, and anything late."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import sqlalchemy as sa

from cuebook.model.effects import CallOutcome
from cuebook.model.endings import Ending
from cuebook.model.jobs import Claim
from cuebook.model.locked_job import LockedJob
from cuebook.model.states import Outcome, State
from cuebook.model.steps import Step
from cuebook.persistence.jobs import steps
from cuebook.persistence.jobs.batched_writes import Kind, Write, write_batch
from cuebook.persistence.jobs.locking import load_calls, load_past, lock_jobs
from cuebook.persistence.jobs.transitions import save_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.sql import UNREAD
from cuebook.persistence.tables import dispatches, jobs
from cuebook.persistence.upkeep import restores

_GROUPS_COMPARED = 4

LOST = Ending(Outcome.LOST, "the worker died or froze, and its lease ran out")
_REVOKED = Ending(Outcome.INTERRUPTED, "the ledger went back in time", started=False)


@dataclass(frozen=True, slots=True)
class Receipt:
    """What the ledger made of a write. An ending that was accepted has a state and an outcome."""

    accepted: bool
    state: State | None = None
    outcome: Outcome | None = None
    step: Step | None = None  # a wait, as it now stands


ACCEPTED = Receipt(True)
FENCED = Receipt(False)
COMPLETED = Receipt(True, State.COMPLETED, Outcome.COMPLETED)
_COMPLETED_BEFORE = Receipt(True, State.COMPLETED, Outcome.COMPLETED)  # but the reply was lost


def save(
    ledger: Ledger,
    connection: sa.Connection,
    writes: Sequence[Write],
    plain: Collection[Write] = (),
) -> list[Receipt | None]:
    """Make any writes, and return what `settle` does.

    Those in `plain` need no look at their job, and share one statement if their claims hold.
    """
    live = write_batch(connection, [write for write in writes if write in plain]) if plain else ()
    done: dict[Write, Receipt | None] = {
        write: ACCEPTED if write.ending is None else COMPLETED
        for write in plain
        if write.claim[:2] in live
    }
    if rest := [write for write in writes if write not in done]:
        done.update(zip(rest, settle(ledger, connection, rest), strict=True))
    completed = [
        write.ending.statements
        for write, receipt in done.items()
        if write.ending and receipt and receipt.state is State.COMPLETED
        if receipt is not _COMPLETED_BEFORE
    ]
    for turn in zip_longest(*completed):  # so that each job's own keep their order
        _execute_alike_together(connection, [each for each in turn if each is not None])
    return [done[write] for write in writes]


def _execute_alike_together(connection: sa.Connection, statements: list[tuple[Any, Any]]) -> None:
    """Run the hosts' statements, with one call for those that differ only in their parameters."""
    groups: list[tuple[Any, list[Any]]] = []
    for statement, parameters in statements:
        for first, rows in groups[-_GROUPS_COMPARED:] if parameters else ():
            alike = rows[0].keys() == parameters.keys()
            if alike and (statement is first or statement.compare(first)):
                rows.append(parameters)
                break
        else:
            groups.append((statement, [parameters]))
    for statement, rows in groups:
        values = rows if len(rows) > 1 else rows[0]
        connection.execute(statement, values, execution_options={UNREAD: True}).close()


def settle(
    ledger: Ledger, connection: sa.Connection, writes: Sequence[Write]
) -> list[Receipt | None]:
    """Return a receipt for each write, or None for one that must be tried again.

    That is one whose row another transaction has. Just after a change of server, it is also one
    that relies on its attempt's past, or that may send a job.
    """
    numbers = {write.claim.number for write in writes}
    rows = lock_jobs(connection, list(numbers), skip_locked=True, with_calls=False)
    locked = {job.number: job for job in rows}
    bound = [write.claim for write in writes if _relies_on_the_past(ledger, write)]
    outdated = restores.marked_since(connection, bound) if bound else set()
    _load_calls(connection, locked, writes, outdated or set())
    busy: set[int] = set()
    if missing := numbers - locked.keys():
        busy.update(connection.scalars(sa.select(jobs.c.number).where(jobs.c.number.in_(missing))))
    receipts: list[Receipt | None] = []
    gate = restores.SendGate(connection)
    for write in writes:
        if (job := locked.get(write.claim.number)) and job.id == write.claim.id:
            receipts.append(_apply(ledger, connection, job, write, outdated, gate))
        else:
            receipts.append(None if write.claim.number in busy else FENCED)
    save_jobs(ledger, connection, list(locked.values()))
    return receipts


def _relies_on_the_past(ledger: Ledger, write: Write) -> bool:
    """Whether the write would be wrong if the ledger had lost earlier calls or steps of its job."""
    if write.ending is None or write.ending.outcome is not Outcome.COMPLETED:
        return write.kind in (Kind.MARK, Kind.STEP)
    return ledger.catalog.rules(write.claim.lane, write.claim.actor).workflow is not None


def _may_send_a_job(ledger: Ledger, job: LockedJob, ending: Ending) -> bool:
    """Whether a callback, a pipeline's next step or an `on_change` hook may follow the ending."""
    if (then := ending.follow_ups) and (then.jobs or then.if_failed or then.group):
        return True
    return ledger.has_hook(job) and (ending.outcome is not Outcome.COMPLETED or bool(job.unknown))


def _load_calls(
    connection: sa.Connection,
    locked: Mapping[int, LockedJob],
    writes: Sequence[Write],
    outdated: set[Claim],
) -> None:
    """Read only the calls that are written about, where a job just goes on running.

    Reading them all for each would make a job of many effects cost their square.
    """
    tokens, whole = set(), set()
    for write in writes:
        if job := locked.get(write.claim.number):
            goes_on = job.fence == write.claim.fence and write.claim not in outdated
            if write.call is not None and goes_on:
                tokens.add(write.call.token)
            elif write.step is None or not goes_on:
                whole.add(job.number)
    load_past(connection, [locked[number] for number in whole])
    if not tokens:
        return
    fences, ordinals = {fence for fence, _ in tokens}, {ordinal for _, ordinal in tokens}
    written = dispatches.c.fence.in_(fences), dispatches.c.ordinal.in_(ordinals)
    load_calls(connection, [job for job in locked.values() if job.number not in whole], *written)


def _apply(
    ledger: Ledger,
    connection: sa.Connection,
    job: LockedJob,
    write: Write,
    outdated: set[Claim] | None,
    gate: restores.SendGate,
) -> Receipt | None:
    live = job.fence == write.claim.fence
    call = write.call
    if write.kind is Kind.REPORT and call is not None:
        if not live and call.fate in (CallOutcome.RULED_OUT, CallOutcome.DISMISSED):
            return FENCED  # a stale worker's opinion, unlike a call's own outcome
        may_tell_hook = job.state is State.HELD and ledger.has_hook(job) and not job.is_marked
        if may_tell_hook and not gate.allows(job):
            return None
        if call.undo and call.may_have_landed and call.token not in job.calls:
            steps.write_back_undo(connection, job, call)
        job.learn(call)
        return ACCEPTED
    if not live:
        completes = write.ending is not None and write.ending.outcome is Outcome.COMPLETED
        is_ours = job.state is State.COMPLETED and job.fence == write.claim.fence + 1
        return _COMPLETED_BEFORE if completes and is_ours else FENCED
    rules = ledger.catalog.rules(job.lane, job.actor)
    if _relies_on_the_past(ledger, write):
        if outdated is None:
            return None
        if write.claim in outdated:  # the job's next claim will know of the mark
            job.end_attempt(_REVOKED, rules)
            return FENCED
    if write.step is not None:
        return Receipt(True, step=steps.record(ledger, connection, job, write.step))
    if call is not None:
        job.put(call._replace(marked_at=job.now))
        return ACCEPTED
    assert write.ending is not None
    if _may_send_a_job(ledger, job, write.ending) and not gate.allows(job):
        return None
    outcome = job.end_attempt(write.ending, rules)
    if job.is_suspending:
        steps.suspend(connection, job, write.claim.fence, write.ending.waits)
    return Receipt(True, job.state, outcome)


def reap(
    ledger: Ledger,
    connection: sa.Connection,
    leases: Mapping[int, int],
    add_follow_ups: Callable[[Claim, Ending], Ending],
) -> list[LockedJob]:
    """Record as lost the attempts whose leases still end when they were seen to.

    `add_follow_ups` is given each one's claim, whose payload may set its retries and callbacks.
    """
    active = lock_jobs(connection, list(leases), state=State.ACTIVE, skip_locked=True)
    ours = [job for job in active if not ledger.codec.missing_key(job.payload_start)]
    lost = [job for job in ours if job.lease_until == leases[job.number]]
    if not restores.SendGate(connection).allows(*lost):
        return []
    payload = sa.select(jobs.c.payload).where(jobs.c.number == sa.bindparam("job"))
    for job in lost:
        rules = ledger.catalog.rules(job.lane, job.actor)
        stored = connection.execute(payload, {"job": job.number}).scalar_one()
        names = job.id, job.lane, job.actor, None
        claim = Claim(job.number, job.fence, *names, job.attempts, job.starts, 0, stored)
        job.end_attempt(add_follow_ups(claim, LOST), rules)
    save_jobs(ledger, connection, lost)
    return lost
