"""Each check fails on evidence that is wrong in just one way."""

from dataclasses import replace

import pytest

from chaos import rules
from chaos.checker import violations
from chaos.evidence import Call, Claim, Evidence, Failover, Setback, Story, Write
from chaos.memory import LEAST_ATTEMPTS, Memory
from chaos.recorder import Event
from chaos.verdict import Verdict

PID, KILLED = 70, 71
START, CALL = Event("start", 1, 1, PID), Event("call", 1, 1, PID, "ref", "done")
PAID = Story(
    actor="pay",
    lane=rules.METERED_LANE,
    states=["completed"],
    ordered=True,
    claims=[Claim(1, 1, PID, 0, "completed")],
    calls=[Call(1, "happened")],
    writes=[Write(1, PID, True, (1, PID))],
    events=[START, CALL],
)
TWO_CALLS = [Call(1, "unknown"), Call(1, "happened", ordinal=2)]
HELD = Story(
    actor="pay",
    states=["held"],
    claims=[Claim(1, 1, KILLED, 0, "lost")],
    calls=[Call(1, "unknown")],
)


def erring(attempts):
    claims = [Claim(2 * n + 1, 1, PID, 0, "error") for n in range(attempts)]
    return Story(actor="fail", states=["failed"], claims=claims)


def set_back(story, *, lost=False, **undone):
    """Give the story as after a failover to a lagging replica, which undid these records."""
    return replace(story, setbacks=[*story.setbacks, Setback(50, lost, Story(**undone))])


def by(pid, *events):
    return [event._replace(pid=pid) for event in events]


def undone_call(pid, fate="happened"):
    return {"claims": [Claim(9, 1, pid, 0, "active")], "calls": [Call(9, fate)]}


GONE = set_back(Story("pay", events=[START, CALL]), lost=True, **undone_call(PID))
MARKED = Story(
    actor="pay",
    states=["held"],
    claims=[Claim(1, 1, PID, 0, "held")],
    calls=[Call(1, "unknown", calls=0)],
)
TWICE = replace(PAID, events=[START, CALL] * 2)
REFUSED = replace(
    HELD, claims=[Claim(1, 1, PID, 0, "lost")], events=[START, CALL._replace(answer="busy")]
)
CUT_OFF = replace(REFUSED, actor="apay", events=[START, CALL, Event("cut", 1, 1, PID)])


def judge(stories, **rest):
    return list(violations(Evidence(stories, {KILLED: 100}, **rest)))


def test_sound_evidence_passes():
    full_window = dict.fromkeys(range(3, 3 + rules.RATE_LIMIT), PAID)
    assert judge({-1: Story(), 1: HELD, 2: erring(rules.ATTEMPTS), **full_window}) == []


def test_a_lost_claim_excuses_the_call_that_it_cut_off():
    assert judge({1: CUT_OFF, 2: replace(REFUSED, actor="render")}) == []


@pytest.mark.parametrize(
    ("story", "guarantee"),
    [
        (Story(ordered=True), "ended or is held"),
        (Story(states=["waiting"], ordered=True), "ended or is held"),
        (replace(HELD, states=["held", "held"]), "ended or is held"),
        (replace(PAID, calls=[], events=[START]), "ended or is held"),
        (erring(rules.ATTEMPTS - 1), "ended or is held"),
        (replace(PAID, events=[START, CALL, CALL], calls=TWO_CALLS), "twice"),
        (replace(PAID, calls=[]), "in the ledger"),
        (replace(PAID, events=[START, CALL, Event("lookup", 1, 1, PID, "new")]), "one reference"),
        (replace(HELD, calls=[Call(1, "not_sent")]), "held job"),
        (replace(HELD, claims=[Claim(1, 1, PID, 0, "lost")]), "held job"),
        (replace(HELD, claims=[Claim(1, 1, KILLED, -60_000, "lost")]), "held job"),
        (replace(HELD, claims=[Claim(1, 1, KILLED, 0, "error")]), "held job"),
        (replace(PAID, events=[START, CALL._replace(verb="lookup"), CALL]), "followed a lookup"),
        (replace(CUT_OFF, events=[START, CALL]), "held job"),
        (replace(CUT_OFF, claims=[Claim(1, 1, PID, 0, "error")]), "held job"),
        (replace(REFUSED, actor="render", claims=[Claim(1, 1, PID, 0, "error")]), "held job"),
        (replace(PAID, actor="deliver", writes=PAID.writes * 2), "exactly once"),
        (replace(HELD, actor="deliver", writes=PAID.writes), "exactly once"),
        (replace(PAID, writes=PAID.writes * 2), "exactly once"),
        (replace(HELD, writes=PAID.writes), "exactly once"),
        (replace(PAID, writes=[*PAID.writes, Write(1, KILLED, False, None)]), "stale"),
        (replace(PAID, claims=[*PAID.claims, Claim(3, 2, KILLED, 0, "completed")]), "stale"),
        (erring(rules.ATTEMPTS + 1), "budget"),
        (replace(PAID, events=[START, START, CALL]), "budget"),
    ],
)
def test_one_wrong_job_breaks_its_guarantee(story, guarantee):
    (broken,) = judge({1: story})
    assert guarantee in broken


@pytest.mark.parametrize(
    "story",
    [
        GONE,
        set_back(MARKED),
        set_back(replace(MARKED, events=by(KILLED, START, CALL)), **undone_call(KILLED)),
        set_back(replace(HELD, calls=[Call(9, "unknown")]), **undone_call(KILLED, "unknown")),
        set_back(REFUSED, calls=[Call(1, "not_sent")]),
        set_back(
            replace(PAID, events=[START, START, CALL]), **undone_call(PID), writes=PAID.writes
        ),
        set_back(TWICE, lost=True, **undone_call(PID)),
    ],
    ids=[
        "the replica never had it",
        "it had not begun, which nobody can know",
        "the worker that knew of its call died",
        "its worker died in a call that it had written back",
        "the provider's refusal was undone",
        "its work was undone, and done again",
        "a producer sent it again, so it counts as new",
    ],
)
def test_what_a_lagging_replica_excuses(story):
    assert judge({1: story}) == []
    assert judge({1: replace(story, setbacks=[])})


@pytest.mark.parametrize(
    ("story", "guarantee"),
    [
        (set_back(Story()), "ended or is held"),
        (set_back(GONE), "ended or is held"),
        (replace(GONE, ordered=True), "ended or is held"),
        (replace(GONE, states=["waiting"]), "ended or is held"),
        (set_back(replace(PAID, calls=[], events=[START])), "ended or is held"),
        (set_back(TWICE, **undone_call(PID)), "twice"),
        (set_back(TWICE, claims=PAID.claims, calls=PAID.calls), "twice"),
        (set_back(TWICE, lost=True, **undone_call(PID, "not_sent")), "twice"),
        (
            set_back(Story("pay", events=[CALL, CALL]), lost=True, calls=TWO_CALLS),
            "twice",
        ),
        (set_back(replace(PAID, calls=[Call(1, "not_sent", calls=0)])), "in the ledger"),
        (
            set_back(replace(PAID, events=[*REFUSED.events, CALL]), calls=PAID.calls),
            "in the ledger",
        ),
        (set_back(MARKED, lost=True), "held job"),
        (replace(HELD, calls=HELD.calls + MARKED.calls), "held job"),
        (set_back(replace(MARKED, events=[START, CALL]), **undone_call(PID)), "held job"),
        (set_back(REFUSED), "held job"),
        (
            set_back(replace(REFUSED, calls=[Call(1, "unknown", 2)]), calls=[Call(1, "not_sent")]),
            "held job",
        ),
        (
            set_back(
                replace(REFUSED, calls=[Call(1, "unknown", written_back=True)]),
                calls=[Call(1, "not_sent")],
            ),
            "held job",
        ),
        (
            set_back(
                replace(PAID, writes=[], events=[CALL, START._replace(verb="return")]),
                writes=PAID.writes,
            ),
            "exactly once",
        ),
        (set_back(PAID, writes=[Write(1, KILLED, False, None)]), "stale"),
        (set_back(replace(PAID, events=[START, START, CALL]), **undone_call(KILLED)), "budget"),
    ],
)
def test_what_a_lagging_replica_does_not_excuse(story, guarantee):
    (broken,) = judge({1: story})
    assert guarantee in broken


@pytest.mark.parametrize(
    ("replicas", "marks", "is_right"),
    [
        ([], [None], True),
        ([10, 20], [None, 10, 20], True),
        ([], [10], False),
        ([10], [None, None], False),
        ([10], [None, 9], False),
        ([10], [None, 11], False),
        ([10, 20], [None, 15, 20], False),
    ],
)
def test_the_mark_ends_at_the_replicas_last_job(replicas, marks, is_right):
    failovers = [Failover(*pair, {}) for pair in zip(replicas, marks[:-1], strict=True)]
    broken = judge({}, failovers=failovers, last_marked=marks[-1])
    assert broken == ([] if is_right else ["Just the jobs that a lagging replica had were marked"])


def test_what_is_wrong_with_a_whole_run():
    assert judge({-1: Story(events=[START])}) == ["No rolled-back job ran"]
    assert judge(dict.fromkeys(range(1, rules.RATE_LIMIT + 2), PAID)) == [
        "No rate window was exceeded"
    ]
    assert judge({-1: set_back(Story(), lost=True)}) == ["No rolled-back job ran"]
    assert judge({1: PAID}, exits={PID: 1}) == ["No worker died of another's fault"]


def test_a_lagging_failover_does_not_count_towards_a_workers_time_to_save():
    held = {1: replace(HELD, claims=[Claim(1, 1, KILLED, -60_000, "lost")])}
    assert judge(held, silences=[(-50_000, 0)]) == []
    assert judge(held, silences=[(-200_000, -50_000), (0, 200_000)])


def test_the_parts_of_a_run_are_judged_as_one():
    parts = [Evidence({n: PAID}, exits={PID: 1}) for n in range(1, rules.RATE_LIMIT + 2)]
    verdict = Verdict(parts)
    assert verdict.figures["Jobs completed"] == len(parts)
    assert verdict.broken == {
        "No worker died of another's fault": [f"worker {PID} exited with 1"],
        "No rate window was exceeded": [f"a window of 0.5 s holds {len(parts)} claims"],
    }


@pytest.mark.parametrize(("leak", "is_flat"), [(0, True), (2000, False)])
def test_a_worker_may_warm_up_but_not_leak(leak, is_flat):
    memory = Memory()
    for n in range(0, 2 * LEAST_ATTEMPTS, 100):
        memory.note(PID, n, 50e6 + min(n * 10_000, 40e6) + n * leak)
    assert (memory.is_judged, not any(memory.growth())) == (True, is_flat)
