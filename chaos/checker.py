"""The guarantees. Each check yields what is wrong with one job, or with the whole run.

Only a job's setbacks excuse anything, and they come from comparing two servers, not from Cuebook.
"""

import math
from bisect import bisect_left
from collections import Counter
from itertools import pairwise

from chaos import rules
from chaos.recorder import ACTED
from chaos.workflows import checker as workflows
from chaos.workflows.plans import is_relative, root_of

# From a claim until a worker that lives has saved what it knows, through overlapping outages.
# A lagging failover does not count towards it, since that takes longer as the ledger grows.
_LONGEST_DOUBT_MS = 30_000

RATE = "No rate window was exceeded"


def ended_or_held(n, story, evidence):
    allowed = ["completed", "failed", "held"]
    allowed += ["cancelled"] * workflows.was_cancelled(n, evidence)
    allowed += ["waiting"] * (story.actor in rules.WORKFLOW_ACTORS)  # their own checks judge that
    if n > 0 and story.state not in allowed and not story.is_lost:
        accepted = story.ordered or story.heard("accept") or story.states
        yield f"is {story.state}" if accepted else "is missing, as is any proof of its send"
    if story.state == "completed" and story.actor in rules.CALLING_ACTORS and not _effects(story):
        yield "completed, but the provider never acted"
    out_of_attempts = _spent(story) >= rules.ATTEMPTS
    is_refused = story.heard("call", "declined") or story.heard("give-up")
    if story.state == "failed" and not (out_of_attempts or is_refused):
        yield "failed with attempts left"


def rolled_back_never_ran(n, story, evidence):
    if n < 0 and (story.states or story.setbacks or story.heard("start")):
        yield f"was rolled back, yet is {story.state} and started {len(story.heard('start'))} times"


def hold_called_once(n, story, evidence):
    """Only a call that the provider turned away may be followed by another."""
    calls = story.heard("call")
    repeats = sum(call.answer in ACTED for call in calls[:-1])
    if story.actor in rules.HOLDING_ACTORS and repeats > _sent_anew(story, n, evidence):
        yield f"called again after the provider had acted: {[call.answer for call in calls]}"


def lookup_heeded(n, story, evidence):
    verbs = [e.verb for e in story.events if e.verb == "call" or e in story.heard("lookup", "done")]
    if list(pairwise(verbs)).count(("lookup", "call")) > _sent_anew(story, n, evidence):
        yield "called again after a lookup had found the first call"


def calls_on_record(n, story, evidence):
    calls = story.heard("call")
    if len(calls) > (recorded := _calls_recorded(story)):
        yield f"made {len(calls)} calls, with {recorded} in the ledger"
    if any(each.fate == "happened" for each in story.ever("calls")) and not _effects(story):
        yield "has a result that the provider never gave"
    if len({event.reference for event in calls + story.heard("lookup")}) > 1:
        yield "changed its reference"


def held_for_a_reason(n, story, evidence):
    """A worker that lives records what it learns, and knows of a call that it never made."""
    if story.state == "held":
        unknown = [call for call in story.calls if call.fate == "unknown"]
        if not unknown:
            yield "is held with no unknown call"
        # A workflow hands its mark on, even one that had ended with its undos still to send.
        root = _root(n, story, evidence)
        is_handed_on = is_relative(n) and any(root.number <= f.newest for f in evidence.failovers)
        setbacks = story.setbacks + root.setbacks
        for call in unknown:
            if not (call.calls or is_handed_on) and all(setback.lost for setback in setbacks):
                yield "is held by a mark, but was not unfinished in a lagging replica"
        if unknown and not any(_cannot_be_known(each, story, evidence) for each in unknown):
            yield "is held, although its worker lived and the provider answered"


def work_done_once(n, story, evidence):
    done = sum(write.final for write in story.writes)
    if story.actor in rules.COMMITTING_ACTORS and done != (story.state == "completed"):
        yield f"is {story.state}, and its work was committed {done} times"


def no_stale_write(n, story, evidence):
    for write in story.ever("writes"):
        if write.owner != (write.attempt, write.pid):
            yield f"took a write from attempt {write.attempt} after it had lost its claim"
    if story.state == "completed":
        last = story.claims[-1]
        finishers = story.heard("return") + [write for write in story.writes if write.final]
        if (last.attempt, last.pid) not in [(each.attempt, each.pid) for each in finishers]:
            yield f"was completed for attempt {last.attempt}, which never finished"


def within_budget(n, story, evidence):
    starts = story.heard("start")
    in_all = 0 if story.actor in rules.WORKFLOW_ACTORS else _spent(story)  # a step starts afresh
    if (spent := max([in_all, *(start.attempt for start in starts)])) > rules.ATTEMPTS:
        yield f"had {spent} attempts"
    claims = story.ever("claims")
    if n > 0 and Counter(s.pid for s in starts) - Counter(claim.pid for claim in claims):
        yield f"started {len(starts)} times, on {len(claims)} claims"


def within_rate(evidence):
    if (fullest := fullest_window(evidence)) > rules.RATE_LIMIT:
        yield f"a window of {rules.RATE_SECONDS} s holds {fullest} claims"


def marked_exactly(evidence):
    """A mark ends at the last job of the lagging replica, and stays so until the next one."""
    due = [None, *(failover.newest for failover in evidence.failovers)]
    found = [*(failover.last_marked for failover in evidence.failovers), evidence.last_marked]
    for count, (newest, marked) in enumerate(zip(due, found, strict=True)):
        if marked != newest:
            yield f"after {count} lagging failovers the last marked row is {marked}, not {newest}"


def workers_survive(evidence):
    """One that cannot reach the database at boot exits by design, before it starts any job."""
    working = {e.pid for story in evidence.stories.values() for e in story.heard("start")}
    for pid in working & evidence.exits.keys() - evidence.killed.keys():
        yield f"worker {pid} exited with {evidence.exits[pid]}"


def fullest_window(evidence):
    metered = [story for story in evidence.stories.values() if story.lane == rules.METERED_LANE]
    times = sorted(claim.at for story in metered for claim in story.ever("claims"))
    window = rules.RATE_SECONDS * 1000
    return max((bisect_left(times, at + window) - i for i, at in enumerate(times)), default=0)


def _root(n, story, evidence):
    return evidence.stories[root_of(n)] if is_relative(n) else story


def _effects(story):
    return story.heard("call", *ACTED)


def _calls_recorded(story):
    """Count a call once even if two servers had it, unless its fence was given out again."""
    calls, claims = {}, Counter()
    for version in story.versions:
        claims.update(claim.fence for claim in version.claims)
        for each in version.calls:
            calls[each.fence, claims[each.fence] or 1, each.ordinal] = each.calls
    return sum(calls.values())


def _sent_anew(story, n, evidence):
    """Count how often it was lost after a call, and then sent again by a producer in doubt.

    A child or an undo job has no such excuse, if the replica had its workflow.
    """
    if not any(setback.lost for setback in _root(n, story, evidence).setbacks):
        return 0
    lost = [setback.undone.calls for setback in story.setbacks if setback.lost]
    if story.is_lost:
        lost.pop()
    return sum(any(each.fate in ("unknown", "happened") for each in calls) for calls in lost)


def _cannot_be_known(call, story, evidence):
    """Say whether no living worker could have settled this unknown call."""

    def died(pid, since):
        at = evidence.killed.get(pid, math.inf)
        silent = sum(max(min(at, end) - max(since, start), 0) for start, end in evidence.silences)
        return at - since - silent < _LONGEST_DOUBT_MS

    def was_stopped(claim):
        """A worker cancels the task, or kills the child, of a claim that it has lost."""
        was_cut = any((e.attempt, e.pid) == (claim.attempt, claim.pid) for e in story.heard("cut"))
        return is_lost(claim) and (was_cut or story.actor in rules.ISOLATED_ACTORS)

    def is_lost(claim):
        return claim.outcome == "lost" or claim not in story.claims

    if not call.calls and any(setback.lost for setback in story.setbacks):
        return True  # its marked parent sent it again, and memories are of the row that was lost
    if not call.calls:  # a survivor writes back the result that it was given
        at = max((setback.at for setback in story.setbacks), default=math.inf)
        stopped = {(c.attempt, c.pid) for c in story.ever("claims") if was_stopped(c)}
        done = story.heard("call", "done")
        return all(died(each.pid, at) or (each.attempt, each.pid) in stopped for each in done)
    if [each.answer for each in story.heard("call")][-1:] == ["silent"]:
        return True
    for setback in story.setbacks:  # but a refusal is not written back, and nor is its call
        for undone in setback.undone.calls:
            is_same = undone._replace(fate=call.fate, calls=call.calls) == call
            if is_same and undone.fate in ("not_sent", "rejected"):
                return True
    return any(
        (died(claim.pid, claim.at) and is_lost(claim)) or was_stopped(claim)
        for claim in story.ever("claims")
        if claim.fence == call.fence
    )


def _spent(story):
    """An attempt that ended in a hold is refunded when the job is released."""
    return sum(
        claim.outcome in ("completed", "error", "timeout", "lost")
        and not claim.error.startswith("OutcomeUnknown")
        for claim in story.claims
    )


def _each_job(check, actors=None):
    return lambda evidence: (
        f"job {n} ({story.actor or 'no row'}) {fault}"
        for n, story in evidence.stories.items()
        if actors is None or story.actor in actors
        for fault in check(n, story, evidence)
    )


def _each_workflow(check):
    return _each_job(check, rules.WORKFLOW_ACTORS)


GUARANTEES = {
    "Every accepted job ended or is held, unless a lagging replica never had it": _each_job(
        ended_or_held
    ),
    "No rolled-back job ran": _each_job(rolled_back_never_ran),
    "No hold effect was called twice": _each_job(hold_called_once),
    "No call followed a lookup that found one": _each_job(lookup_heeded),
    "Every call is in the ledger, under one reference": _each_job(calls_on_record),
    "Every held job has a call with no outcome": _each_job(held_for_a_reason),
    "Work that completes a job committed exactly once": _each_job(work_done_once),
    "No stale write landed": _each_job(no_stale_write),
    "No attempt budget was exceeded": _each_job(within_budget),
    RATE: within_rate,
    "Just the jobs that a lagging replica had were marked": marked_exactly,
    "No worker died of another's fault": workers_survive,
    "No workflow lost a wake-up or a signal": _each_workflow(workflows.no_wake_up_lost),
    "Every workflow saw its signal and children as they were": _each_workflow(
        workflows.results_are_true
    ),
    "Each transactional step committed exactly once": _each_workflow(workflows.steps_done_once),
    "Each undo was sent once, and in order": _each_workflow(workflows.undone_in_order),
    "No parent and child waited for each other": _each_workflow(workflows.no_deadlock),
    "No transactions deadlocked": workflows.no_database_deadlock,
}


def violations(evidence):
    """Maps each guarantee that was broken to its violations."""
    found = {name: list(check(evidence)) for name, check in GUARANTEES.items()}
    return {name: faults for name, faults in found.items() if faults}
