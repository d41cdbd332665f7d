"""Defines the commands that change jobs: who gave one, what it does, and why it refuses.

`book.jobs`, the command line, the API and the dashboard all give these.
"""

import getpass
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from cuebook.model.checks import known_names, label
from cuebook.model.effects import CallOutcome, IfUnknown, count_calls, effects_of, quiet_at
from cuebook.model.errors import InvalidInput, WrongState
from cuebook.model.filters import JobFilter, due_at
from cuebook.model.json import to_json
from cuebook.model.locked_job import LockedJob
from cuebook.model.marks import key_id_of
from cuebook.model.records import to_datetime
from cuebook.model.states import FINISHED, State
from cuebook.model.steps import Undo
from cuebook.persistence.actions import Action
from cuebook.persistence.connections.atomic import check_savepoints
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.payloads import Codec


def action(name: str, by: str | None, reason: str | None) -> Action:
    """Check who did something and why, for the record.

    Without `by`, it is the account that runs this process.
    """
    if reason:
        reason = label("reason", reason, limit=2000, error=InvalidInput)
    operator = current_account() if by is None else label("by", by, limit=200, error=InvalidInput)
    return Action(name, operator, reason or None)


def retrying(repeat_unknown: bool) -> str:
    """Return the name under which a retry is recorded."""
    return "retry, repeating unknown calls" if repeat_unknown else "retry"


def resolving(effect: str | None, happened: bool) -> str:
    """Return the name under which a resolution is recorded."""
    return f"resolve {effect or 'its effect'}: {'happened' if happened else 'did not happen'}"


def current_account() -> str:
    """Return the name of the account that runs this process."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "unknown"


def retry_job(
    job: LockedJob, repeat_unknown: bool, priority: int | None, run_at: int | None = None
) -> None:
    """Run a job again, or a waiting one now. With `run_at`, either runs then.

    It refuses one whose unknown call would hold it again, unless `repeat_unknown` is given.
    """
    if job.state in (State.ACTIVE, State.COMPLETED):
        raise WrongState(f"job {job.id} is {job.state}, so it cannot be retried")
    job.refuse_if_final()
    if repeat_unknown:
        for effect in effects_of(job.calls.values()).values():
            if effect.state != "happened":
                job.conclude(effect.name, CallOutcome.RULED_OUT)
    elif held_on := [c.name for c in job.unknown if c.if_unknown is IfUnknown.HOLD]:
        raise WrongState(
            f"effect {held_on[0]!r} of job {job.id} may have happened;"
            " resolve it, or retry with repeat_unknown (--repeat-unknown) to risk a second call"
        )
    if job.state is State.WAITING:
        job.wait_until(min(job.due, job.now) if run_at is None else max(run_at, job.now))
    else:
        job.restart(max(run_at or 0, job.now))
    if priority is not None:
        job.priority = priority


def cancel_job(job: LockedJob) -> None:
    """Cancel a job, unless it has finished."""
    if job.state not in FINISHED:
        job.cancel()


def check_removable(job: LockedJob) -> None:
    """Refuse to delete a job that is active or held, or that has work on record to see through."""
    if job.state in (State.ACTIVE, State.HELD):
        raise WrongState(f"job {job.id} is {job.state}, so it cannot be removed")
    if unknown := job.unknown:
        raise WrongState(f"effect {unknown[0].name!r} of job {job.id} is unknown; resolve it first")
    if job.has_steps and job.state not in FINISHED:
        raise WrongState(f"job {job.id} has recorded a step, so it cannot be removed; cancel it")
    if job.undo in (Undo.WAITING, Undo.RUNNING):
        raise WrongState(f"job {job.id} is still to be undone, so it cannot be removed")
    if job.has_follow_ups_due and (job.has_steps or job.state is State.COMPLETED):
        raise WrongState(f"job {job.id} has only just ended; try again once a worker has seen that")


def resolve_job(job: LockedJob, effect: str | None, happened: bool, result: str | None) -> None:
    """Record what became of an unknown effect.

    With no `effect`, the job must have just one that is unknown.
    """
    if job.state is State.ACTIVE:
        raise WrongState(f"job {job.id} is active; its effects can be resolved once it stops")
    effects = effects_of(job.calls.values())
    if effect is None:
        unknown = [name for name, each in effects.items() if each.state == "unknown"]
        if len(unknown) != 1:
            raise WrongState(f"job {job.id} has {len(unknown)} unknown effects, so name the effect")
        (effect,) = unknown
    known_names("effect", [effect], effects, InvalidInput)
    if (state := effects[effect].state) not in ("unknown", "dismissed"):
        raise WrongState(f"effect {effect!r} of job {job.id} is already known: {state}")
    job.resolve(effect, CallOutcome.HAPPENED if happened else CallOutcome.RULED_OUT, result)


def check_key(job: LockedJob, codec: Codec) -> None:
    """Refuse to add to an encrypted job in a process that would store that unencrypted."""
    if codec.keys is None and codec.missing_key(job.payload_start):
        raise WrongState(f"job {job.id} is encrypted, so this needs CUEBOOK_PAYLOAD_KEYS")


def check_change(job: LockedJob, ledger: Ledger, connection: sa.Connection) -> None:
    """Refuse a change that this process cannot save, and encrypt any result that it brings.

    Saving would refuse too, but only after the action was recorded, and for a whole batch.
    """
    ledger.check_hook(job)
    if job.moved and ledger.has_hook(job):
        check_savepoints(connection)
    for call in [job.calls[token] for token in job.edited_calls]:
        if call.result and call.result != "null" and not key_id_of(call.result):
            check_key(job, ledger.codec)
            job.put(call._replace(result=ledger.codec.seal(call.result)))


@dataclass(frozen=True)
class JobCommand:
    """Says what to do to each of many jobs. `change` is None to remove them."""

    name: str
    change: Callable[[LockedJob], None] | None
    usual_state: str | None = None

    def narrow(self, wanted: JobFilter) -> JobFilter:
        """Add the command's usual state to a filter that has none, and refuse an empty one."""
        if self is ERASE and not (wanted.ids or wanted.key or wanted.partition):
            raise InvalidInput("name the jobs to erase by ID, key or partition")
        if wanted == JobFilter():
            raise InvalidInput("name the jobs by ID, or give a filter such as a lane or a state")
        return wanted if wanted.ids or wanted.state else replace(wanted, state=self.usual_state)


CANCEL = JobCommand("cancel", cancel_job)
REMOVE = JobCommand("remove", None)
ERASE = JobCommand("erase", LockedJob.erase)


def retry(
    repeat_unknown: bool = False, priority: int | None = None, run_at: datetime | None = None
) -> JobCommand:
    """Build the command that retries jobs, which by default are the failed ones."""
    due = None if run_at is None else due_at("run_at", run_at)

    def change(job: LockedJob) -> None:
        if job.state is State.WAITING and (priority, due) == (None, None) and not repeat_unknown:
            if job.due <= job.now:
                return  # it is due already
            if job.due <= quiet_at(job.calls.values()):
                raise WrongState(
                    f"job {job.id} cannot run before {to_datetime(job.due):%Y-%m-%d %H:%M:%S}"
                    " UTC, since its earlier call could still land; it runs then by itself"
                )
        retry_job(job, repeat_unknown, priority, due)

    return JobCommand(retrying(repeat_unknown), change, "failed")


def resolve(
    effect: str | None, happened: bool, result: object = None, calls: int | None = None
) -> JobCommand:
    """Build the command that resolves an effect of jobs, which by default are the held ones.

    `calls` is how many the job had made when the person looked.
    """
    if result is not None and not happened:
        raise InvalidInput("only a call that happened can have a result")
    stored = to_json("result", result) if happened else None

    def change(job: LockedJob) -> None:
        if calls not in (None, count_calls(job.calls.values())):
            raise WrongState(f"job {job.id} has made another call since you looked; look again")
        resolve_job(job, effect, happened, stored)

    return JobCommand(resolving(effect, happened), change, "held")
