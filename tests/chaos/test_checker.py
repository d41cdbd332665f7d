"""Each check fails on evidence that is wrong in just one way."""

from dataclasses import replace

import pytest

from chaos import rules
from chaos.checker import violations
from chaos.evidence import Claim, Dispatch, Evidence, Story, Write
from chaos.recorder import Event

PID, KILLED = 70, 71
START, CALL = Event("start", 1, 1, PID), Event("call", 1, 1, PID, "ref", "done")
PAID = Story(
    actor="pay",
    lane=rules.METERED_LANE,
    states=["completed"],
    ordered=True,
    claims=[Claim(1, 1, PID, 0, "completed")],
    dispatches=[Dispatch(1, "happened")],
    writes=[Write(1, PID, True, (1, PID))],
    events=[START, CALL],
)
HELD = Story(
    actor="pay",
    states=["held"],
    claims=[Claim(1, 1, KILLED, 0, "lost")],
    dispatches=[Dispatch(1, "unknown")],
)


def erring(attempts):
    claims = [Claim(2 * n + 1, 1, PID, 0, "error") for n in range(attempts)]
    return Story(actor="fail", states=["failed"], claims=claims)


def judge(stories, **exits):
    return list(violations(Evidence(stories, {KILLED: 100}, **exits)))


def test_sound_evidence_passes():
    full_window = dict.fromkeys(range(3, 3 + rules.RATE_LIMIT), PAID)
    assert judge({-1: Story(), 1: HELD, 2: erring(rules.ATTEMPTS), **full_window}) == []


@pytest.mark.parametrize(
    ("story", "guarantee"),
    [
        (Story(ordered=True), "ended or is held"),
        (Story(states=["waiting"], ordered=True), "ended or is held"),
        (replace(HELD, states=["held", "held"]), "ended or is held"),
        (replace(PAID, dispatches=[], events=[START]), "ended or is held"),
        (erring(rules.ATTEMPTS - 1), "ended or is held"),
        (replace(PAID, events=[START, CALL, CALL], dispatches=PAID.dispatches * 2), "twice"),
        (replace(PAID, dispatches=[]), "in the ledger"),
        (replace(PAID, events=[START, CALL, Event("lookup", 1, 1, PID, "new")]), "one reference"),
        (replace(HELD, dispatches=[Dispatch(1, "not_sent")]), "held job"),
        (replace(HELD, claims=[Claim(1, 1, PID, 0, "lost")]), "held job"),
        (replace(HELD, claims=[Claim(1, 1, KILLED, -60_000, "lost")]), "held job"),
        (replace(HELD, claims=[Claim(1, 1, KILLED, 0, "error")]), "held job"),
        (replace(PAID, events=[START, CALL._replace(verb="lookup"), CALL]), "followed a lookup"),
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


def test_what_is_wrong_with_a_whole_run():
    assert judge({-1: Story(events=[START])}) == ["No rolled-back job ran"]
    assert judge(dict.fromkeys(range(1, rules.RATE_LIMIT + 2), PAID)) == [
        "No rate window was exceeded"
    ]
    assert judge({1: PAID}, exits={PID: 1}) == ["No worker died of another's fault"]
