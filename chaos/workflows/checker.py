"""The guarantees of workflows. The evidence is taken at rest, when no job is due any more."""

from collections import Counter
from itertools import pairwise

from chaos.recorder import ACTED
from chaos.workflows.plans import CHILDREN, UNDOS, relative, root_of

_ENDED = "completed", "failed", "cancelled"
_TRANSACTIONAL = "reserve", "ship"


def no_wake_up_lost(n, story, evidence):
    if story.state == "waiting":
        waits = [name for name, step in story.steps.items() if step.is_open]
        if waits != ["never"] and not _unended_children(n, evidence):
            yield f"was not woken from {waits}, after {sorted(story.actions) or 'no action'}"
    approval, sent_at = story.steps.get("approval"), story.signalled_at
    if ("signal" in story.actions) != (sent_at is not None):
        yield "has a signal with no proof of its commit, or the proof and no signal"
    elif approval and not approval.is_open:
        came = sent_at is not None and (approval.wake_at is None or sent_at <= approval.wake_at)
        is_tie = sent_at is not None and sent_at == approval.wake_at
        if approval.result != (n if came else None) and not is_tie:
            yield f"received {approval.result}, with a signal at {sent_at} for {approval.wake_at}"


def results_are_true(n, story, evidence):
    if story.state == "completed":
        true = {"parcels": [child.state for child in _children(n, evidence).values()]}
        if approval := story.steps.get("approval"):
            true["approval"] = approval.result
        if story.result != true:
            yield f"returned {story.result}, and not {true}"


def steps_done_once(n, story, evidence):
    committed = Counter(write.step for write in story.writes)
    for name in _TRANSACTIONAL:
        if committed[name] != (is_done := _is_done(story, name)):
            yield f"committed {name} {committed[name]} times, and recorded it {is_done:d} times"


def undone_in_order(n, story, evidence):
    """The undos that were sent are the first of those owed, and all of them unless one stopped.

    None is owed until every job below it has ended, however far down.
    """
    undos = {name: evidence.stories.get(relative(n, UNDOS[name])) for name in reversed(UNDOS)}
    undos = {name: undo for name, undo in undos.items() if undo and undo.states}
    sent = sorted(undos, key=lambda name: undos[name].number)
    may_begin = story.state in ("failed", "cancelled") and _all_below_ended(n, evidence)
    owed = [name for name in reversed(UNDOS) if may_begin and _is_to_undo(story, name)]
    has_stopped = bool(sent) and undos[sent[-1]].state != "completed"
    if "charge" in owed and any(call.written_back for call in story.calls) and sent[:1] != owed[:1]:
        owed.sort(key="charge".__eq__)  # a survivor may speak up only after the undoing has begun
    if sent != (owed[: len(sent)] if has_stopped else owed):
        yield f"is {story.state} and sent the undos {sent}, of {owed}"
    for name, undo in undos.items():
        if len(undo.states) > 1 or undo.arguments != ["done" if name == "charge" else n]:
            yield f"has an undo of {name} that is {undo.state}, and was given {undo.arguments}"
    for first, then in pairwise(sent):
        ended, began = undos[first].heard("return"), undos[then].heard("start")
        too_soon = began and not (ended and ended[0].turn < began[0].turn)
        if undos[first].state != "completed" or (too_soon and not story.setbacks):
            yield f"sent the undo of {then} before that of {first} had completed"


def no_deadlock(n, story, evidence):
    """A parent may wait for ever only for a child that is held, however far down."""
    for child_n, child in _unended_children(n, evidence).items():
        if not _waits_for_an_operator(child_n, evidence):
            yield f"is {story.state}, and waits for child {child_n}, which is {child.state}"


def no_database_deadlock(evidence):
    """Cuebook tries again after one, so only the server's log shows it."""
    for report in evidence.deadlocks:
        yield f"PostgreSQL broke a deadlock: {report}"


def was_cancelled(n, evidence):
    """A cancel that a failover undid counts if the job was kept, since it may have heard it."""
    if (root := evidence.stories.get(root_of(n))) is None:
        return False
    versions = [root, *(setback.undone for setback in root.setbacks if not setback.lost)]
    return any("cancel" in version.actions for version in versions)


def _is_done(story, name):
    return name in story.steps and story.steps[name].is_done


def _is_to_undo(story, name):
    """The provider says whether a charge was made, unless a failover lost the call or its undo."""
    if name != "charge":
        return _is_done(story, name)
    if story.setbacks:
        return name in story.steps and any(call.fate == "happened" for call in story.calls)
    return bool(story.heard("call", *ACTED))


def _children(n, evidence):
    found = ((each, evidence.stories.get(each)) for each in (relative(n, p) for p in CHILDREN))
    return {each: child for each, child in found if child and child.states}


def _unended_children(n, evidence):
    children = _children(n, evidence)
    return {each: child for each, child in children.items() if child.state not in _ENDED}


def _all_below_ended(n, evidence):
    return all(
        child.state in _ENDED and _all_below_ended(each, evidence)
        for each, child in _children(n, evidence).items()
    )


def _waits_for_an_operator(n, evidence):
    return evidence.stories[n].state == "held" or any(
        _waits_for_an_operator(each, evidence) for each in _unended_children(n, evidence)
    )
