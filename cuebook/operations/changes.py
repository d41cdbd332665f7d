"""What each operator's command does to a locked job, or why it refuses."""

from cuebook.model.catalog import Catalog
from cuebook.model.checks import known_names
from cuebook.model.effects import Fate, IfUnknown, effects_of
from cuebook.model.errors import InvalidInput, WrongState
from cuebook.model.locked_job import LockedJob
from cuebook.model.states import FINISHED, State


def retry(job: LockedJob, repeat_unknown: bool, priority: int | None) -> None:
    if job.state in (State.ACTIVE, State.COMPLETED):
        raise WrongState(f"job {job.id} is {job.state}, so it cannot be retried")
    if repeat_unknown:
        for effect in effects_of(job.dispatches.values()).values():
            if effect.state != "happened":
                job.conclude(effect.name, Fate.RULED_OUT)
    elif held_on := [d.name for d in job.unknown if d.if_unknown is IfUnknown.HOLD]:
        raise WrongState(
            f"effect {held_on[0]!r} of job {job.id} may have happened;"
            " resolve it, or retry with repeat_unknown (--repeat-unknown) to risk a second call"
        )
    if job.state is State.WAITING:
        job.wait_until(min(job.run_at, job.now))
    else:
        job.restart(job.now)
    if priority is not None:
        job.priority = priority


def cancel(job: LockedJob) -> None:
    if job.state not in FINISHED:
        job.cancel()


def check_removable(job: LockedJob) -> None:
    if job.state in (State.ACTIVE, State.HELD):
        raise WrongState(f"job {job.id} is {job.state}, so it cannot be removed")
    if unknown := job.unknown:
        raise WrongState(f"effect {unknown[0].name!r} of job {job.id} is unknown; resolve it first")


def resolve(job: LockedJob, effect: str | None, happened: bool, result: str | None) -> None:
    """With no `effect`, the job must have just one that is unknown."""
    if job.state is State.ACTIVE:
        raise WrongState(f"job {job.id} is active; its effects can be resolved once it stops")
    effects = effects_of(job.dispatches.values())
    if effect is None:
        unknown = [name for name, each in effects.items() if each.state == "unknown"]
        if len(unknown) != 1:
            raise WrongState(f"job {job.id} has {len(unknown)} unknown effects, so name the effect")
        (effect,) = unknown
    known_names("effect", [effect], effects, InvalidInput)
    if (state := effects[effect].state) not in ("unknown", "dismissed"):
        raise WrongState(f"effect {effect!r} of job {job.id} is already known: {state}")
    job.resolve(effect, Fate.HAPPENED if happened else Fate.RULED_OUT, result)


def check_hook(job: LockedJob, catalog: Catalog) -> None:
    """Saving would refuse too, but only after the action was recorded, and for a whole batch."""
    if job.moved and job.watched and not catalog.knows(job.actor):
        raise WrongState(
            f"actor {job.actor!r} has an on_change hook, so its jobs can only be changed"
            " by a process that loads its application"
        )
