"""Each check of workflows fails on evidence that is wrong in just one way."""

from dataclasses import replace

import pytest

from chaos.checker import violations
from chaos.evidence import Call, Claim, Evidence, Failover, Setback, Step, Story, Write
from chaos.recorder import Event
from chaos.workflows.plans import UNDOS, relative

PID, N = 70, 1
CHILD = relative(N, 1)
GRANDCHILD = relative(CHILD, 1)
RELEASE, REFUND, UNLABEL = (relative(N, place) for place in UNDOS.values())
DONE, OPEN = Step(True), Step(False, is_open=True)
CHARGE = Event("call", N, 1, PID, "ref", "done")
RESERVED = Write(1, PID, False, (1, PID), "reserve")


def ran(actor, turn=0, **more):
    """Give a completed job, which started at this turn and returned at the next."""
    events = [Event("start", N, 1, PID, turn=turn), Event("return", N, 1, PID, turn=turn + 1)]
    claims = [Claim(1, 1, PID, 0, "completed")]
    return Story(actor, states=["completed"], claims=claims, events=events, number=turn, **more)


def flow(state, steps=(), **more):
    """Give a workflow that has reserved, charged and labelled."""
    story = ran("fulfil", calls=[Call(1, "happened")], writes=[RESERVED])
    story.events.append(CHARGE)
    story.steps = {"reserve": DONE, "label": DONE, **dict(steps)}
    return replace(story, states=[state], **more)


def undo(turn, given=N, **changes):
    return replace(ran("undo", turn, arguments=[given]), **changes)


SIGNALLED = {"actions": {"signal"}, "signalled_at": 50}
APPROVED = {"approval": Step(True, result=N)}
RESULT = {"approval": N, "parcels": ["completed"]}
COMPLETED = {N: flow("completed", APPROVED, result=RESULT, **SIGNALLED), CHILD: ran("child")}
CANCELLED = flow("cancelled", actions={"cancel"})
UNDONE = {N: CANCELLED, UNLABEL: undo(10), REFUND: undo(20, "done"), RELEASE: undo(30)}
GATHERING = flow("waiting", {"parcels": OPEN})
HELD = Story("mail", states=["held"], calls=[Call(1, "unknown")])
HELD.events.append(CHARGE._replace(answer="silent"))
ENDLESS = Story("crate", states=["waiting"], steps={"never": OPEN})
MARKED = Story("mail", states=["held"], calls=[Call(1, "unknown", calls=0)])
CRATE = Story("crate", states=["cancelled"])
LAGGED = [Setback(50, False, Story())]


def judge(stories):
    return list(violations(Evidence(stories)))


def cancelled_after_losing(action, *, job_too=False):
    setbacks = [Setback(50, job_too, Story(actions={action}))]
    return flow("cancelled", {"charge": Step(False)}, setbacks=setbacks)


def timed_out(wake_at):
    steps = {"approval": Step(True, wake_at=wake_at)}
    return {N: flow("completed", steps, result={"approval": None, "parcels": []}, **SIGNALLED)}


@pytest.mark.parametrize(
    "stories",
    [
        COMPLETED,
        UNDONE,
        timed_out(49),
        {N: GATHERING, CHILD: HELD},
        {N: CANCELLED, CHILD: HELD},
        {N: CANCELLED, CHILD: CRATE, GRANDCHILD: HELD},
        UNDONE | {CHILD: CRATE, GRANDCHILD: ran("child")},
        {N: CANCELLED, UNLABEL: undo(10), REFUND: replace(HELD, number=20, arguments=["done"])},
        {N: replace(GATHERING, setbacks=LAGGED), CHILD: MARKED},
        UNDONE | {N: cancelled_after_losing("cancel")},
    ],
)
def test_sound_evidence_passes(stories):
    assert judge(stories) == []


@pytest.mark.parametrize(
    ("stories", "guarantee"),
    [
        ({N: flow("waiting", {"approval": OPEN}, **SIGNALLED)}, "wake-up"),
        ({N: flow("waiting", {"rest": OPEN})}, "wake-up"),
        ({N: GATHERING, CHILD: ran("child")}, "wake-up"),
        (timed_out(51), "wake-up"),
        (COMPLETED | {N: replace(COMPLETED[N], actions=set())}, "wake-up"),
        ({N: COMPLETED[N]}, "as they were"),
        (COMPLETED | {N: replace(COMPLETED[N], writes=[RESERVED] * 2)}, "transactional"),
        (COMPLETED | {N: replace(COMPLETED[N], writes=[])}, "transactional"),
        (COMPLETED | {UNLABEL: undo(10)}, "undo"),
        ({N: CANCELLED}, "undo"),
        (UNDONE | {RELEASE: Story(setbacks=[Setback(50, True, Story())])}, "undo"),
        (UNDONE | {RELEASE: undo(15)}, "undo"),
        (UNDONE | {RELEASE: undo(5, number=30)}, "undo"),
        (UNDONE | {REFUND: undo(20, None)}, "undo"),
        (UNDONE | {REFUND: replace(HELD, number=20, arguments=["done"])}, "undo"),
        (UNDONE | {CHILD: HELD}, "undo"),
        (UNDONE | {CHILD: CRATE, GRANDCHILD: HELD}, "undo"),
        ({N: CANCELLED, CHILD: CRATE, GRANDCHILD: ran("child")}, "undo"),
        ({N: CANCELLED, CHILD: ENDLESS}, "each other"),
        ({N: GATHERING, CHILD: ENDLESS}, "each other"),
        (UNDONE | {N: flow("cancelled")}, "ended or is held"),
        (UNDONE | {N: cancelled_after_losing("signal")}, "ended or is held"),
        (UNDONE | {N: cancelled_after_losing("cancel", job_too=True)}, "ended or is held"),
        ({N: GATHERING, CHILD: MARKED}, "held job"),
    ],
)
def test_one_wrong_workflow_breaks_its_guarantee(stories, guarantee):
    (broken,) = judge(stories)
    assert guarantee in broken


@pytest.mark.parametrize("written_back", [False, True])
def test_only_a_charge_that_was_written_back_may_be_undone_last(written_back):
    calls = [Call(1, "happened", written_back=written_back)]
    late = replace(CANCELLED, steps={"reserve": DONE}, calls=calls)
    broken = judge({N: late, RELEASE: undo(10), REFUND: undo(20, "done")})
    assert broken == ([] if written_back else ["Each undo was sent once, and in order"])


def test_an_undo_with_two_rows_was_sent_twice():
    twice = UNDONE | {RELEASE: undo(30, states=["completed"] * 2)}
    assert "Each undo was sent once, and in order" in judge(twice)


def test_a_child_that_a_lagging_replica_never_had_may_not_call_again():
    lost = [Setback(50, True, Story(calls=[Call(9, "happened")]))]
    child = replace(HELD, events=[CHARGE, *HELD.events], setbacks=lost)
    stories = {N: replace(GATHERING, setbacks=LAGGED), CHILD: child}
    assert judge(stories) == ["No hold effect was called twice"]


@pytest.mark.parametrize(("newest", "is_right"), [(5, True), (4, False)])
def test_an_undo_may_be_held_by_the_mark_of_a_workflow_that_had_ended(newest, is_right):
    stories = {N: replace(CANCELLED, number=5), UNLABEL: MARKED}
    evidence = Evidence(stories, failovers=[Failover(newest, None, {})], last_marked=newest)
    assert ("Every held job has a call with no outcome" not in violations(evidence)) == is_right
