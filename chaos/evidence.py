"""What a run leaves behind, job by job. The ledger is read with plain SQL, not through Cuebook."""

import json
import time
from array import array
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from chaos.recorder import PART, Event, part_of

_ENDED = "state IN ('completed', 'failed', 'cancelled')"


class Claim(NamedTuple):
    fence: int
    attempt: int
    pid: int
    at: int  # milliseconds, by the database's clock
    outcome: str
    error: str = ""


class Call(NamedTuple):
    fence: int
    fate: str
    ordinal: int = 1
    calls: int = 1  # none for one that is only assumed, because of a mark
    written_back: bool = False


class Write(NamedTuple):
    """A committed write of an actor, and the attempt and process that had the job just then."""

    attempt: int
    pid: int
    final: bool
    owner: tuple[int, int] | None
    step: str = ""


class Step(NamedTuple):
    is_done: bool
    is_open: bool = False  # it is a wait, and not over
    wake_at: int | None = None
    result: object = None


@dataclass(slots=True)
class Story:
    """All that is known of one job's number."""

    actor: str = ""
    lane: str = ""
    states: list[str] = field(default_factory=list)  # one for each row in the ledger
    ordered: bool = False
    claims: list[Claim] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    setbacks: list["Setback"] = field(default_factory=list)

    number: int = 0  # of its row
    arguments: list = field(default_factory=list)  # after `n`
    result: object = None
    steps: dict[str, Step] = field(default_factory=dict)
    actions: set[str] = field(default_factory=set)  # of the operator: "signal" and "cancel"
    signalled_at: int | None = None

    @property
    def state(self):
        return " and ".join(self.states) or "missing"

    @property
    def is_lost(self):
        """Whether a lagging replica never had it, and nothing is left of it or of its order."""
        return bool(self.setbacks) and self.setbacks[-1].lost and not (self.states or self.ordered)

    @property
    def versions(self):
        """What each failover undid, and then what stands."""
        return [*(setback.undone for setback in self.setbacks), self]

    def ever(self, records):
        """Give its "claims", "calls", "writes" or "actions", with those that a failover undid."""
        return [record for version in self.versions for record in getattr(version, records)]

    def heard(self, verb, *answers):
        return [e for e in self.events if e.verb == verb and (not answers or e.answer in answers)]


class Setback(NamedTuple):
    """What a failover did to a job whose end the lagging replica had not seen."""

    at: float  # milliseconds
    lost: bool  # the replica never had the job; otherwise it had it unfinished
    undone: Story  # the claims, calls, writes and actions that only the old primary had


class Failover(NamedTuple):
    """A lagging replica as it was promoted, against the primary that it replaced."""

    newest: int  # the number of the replica's last row in `cuebook_jobs`
    last_marked: int | None  # the old primary's mark, which is about the failover before
    setbacks: dict[int, Setback]
    at: float = 0  # milliseconds

    @property
    def lost(self):
        return [n for n, setback in self.setbacks.items() if setback.lost]


@dataclass
class Evidence:
    """What is known of some jobs and all their relatives, and of the run as a whole."""

    stories: dict[int, Story]  # a job that was to be rolled back has a negative number
    killed: dict[int, float] = field(default_factory=dict)
    exits: dict[int, int] = field(default_factory=dict)
    failovers: list[Failover] = field(default_factory=list)
    last_marked: int | None = None
    deadlocks: list[str] = field(default_factory=list)  # from the servers' logs
    silences: list[tuple[float, float]] = field(default_factory=list)  # lagging failovers, in ms


class Replica:
    """What a promoted replica holds before any client has reached it."""

    def __init__(self, connection):
        self._at = time.time() * 1000
        self._ended = _numbers(connection, _ENDED)
        self._newest = max(_numbers(connection))
        self._unfinished = _read_ledger(connection, f"NOT {_ENDED}")

    def compare(self, old_primary, earlier):
        """Give the failover, from a connection to the server that this one replaced.

        A job that has rested since the last of the `earlier` failovers has that one's setback.
        """
        since = earlier[-1].at if earlier else 0
        stirred = _numbers(old_primary, f"changed_at >= {since:.0f} OR state = 'active'")
        setbacks = {}
        for n, old in _read_ledger(old_primary, _among("number", stirred - self._ended)).items():
            kept = self._unfinished.get(n, Story())
            fences = {claim.fence for claim in kept.claims}
            undone = Story(
                old.actor,
                old.lane,
                claims=[claim for claim in old.claims if claim.fence not in fences],
                calls=[each for each in old.calls if each not in kept.calls],
                writes=[write for write in old.writes if write not in kept.writes],
                actions=old.actions - kept.actions,
            )
            setbacks[n] = Setback(self._at, not kept.states, undone)
        return Failover(self._newest, _last_marked(old_primary), setbacks, self._at)


def gather(connection, log, sent, whole):
    """Yield the evidence of each part of the run in turn. `whole` has all but the stories."""
    numbers, setbacks = defaultdict(lambda: array("q")), defaultdict(list)
    jobs = "SELECT number, payload FROM cuebook_jobs"
    for number, payload in connection.exec_driver_sql(jobs, execution_options={"yield_per": PART}):
        numbers[part_of(json.loads(payload)["args"][0])].append(number)
    for failover in whole.failovers:
        for n, setback in failover.setbacks.items():
            setbacks[part_of(n)].append((n, setback))
    whole = replace(whole, last_marked=_last_marked(connection))
    for part in sorted({*range(part_of(sent) + 1), *numbers}):
        first, last = part * PART, (part + 1) * PART - 1
        stories = defaultdict(Story)
        stories.update((n, Story()) for n in range(max(first, 1), min(last, sent) + 1))
        for event in log.read(part):
            stories[event.n].events.append(event)
        _read_ledger(connection, _among("number", numbers[part]), stories)
        of_part = f"WHERE n BETWEEN {first} AND {last} OR n BETWEEN {-last} AND {-first}"
        for (n,) in connection.exec_driver_sql(f"SELECT n FROM chaos_orders {of_part}"):
            stories[n].ordered = True
        for n, setback in setbacks[part]:
            stories[n].setbacks.append(setback)
            stories[n].actor, stories[n].lane = setback.undone.actor, setback.undone.lane
        yield replace(whole, stories=dict(stories))


def _read_ledger(connection, condition, stories=None):
    stories, by_number = defaultdict(Story) if stories is None else stories, {}
    jobs = f"FROM cuebook_jobs WHERE {condition}"

    def rows(table, order):
        of_jobs = f"job IN (SELECT number {jobs})"
        return connection.exec_driver_sql(f"SELECT * FROM {table} WHERE {of_jobs} ORDER BY {order}")

    for job in connection.exec_driver_sql(f"SELECT * {jobs}"):
        n, *arguments = json.loads(job.payload)["args"]
        story = by_number[job.number] = stories[n]
        story.actor, story.lane, story.number = job.actor, job.lane, job.number
        story.arguments, story.result = arguments, json.loads(job.result or "null")
        story.states.append(job.state)
        if job.state in ("active", "completed"):  # the job's own row records its last attempt
            fence = job.fence - (job.state == "completed")
            claim = fence, job.attempts, _pid(job.worker), job.started_at, job.state
            story.claims.append(Claim(*claim))
    for row in rows("cuebook_attempts", "fence"):
        claim = row.fence, row.attempt, _pid(row.worker), row.started_at, row.outcome
        by_number[row.job].claims.append(Claim(*claim, row.error or ""))
    for row in rows("cuebook_dispatches", "fence, ordinal"):
        call = row.fence, row.fate, row.ordinal, row.calls, bool(row.written_back)
        by_number[row.job].calls.append(Call(*call))
    for row in rows("cuebook_steps", "fence, ordinal"):
        story, is_done = by_number[row.job], row.ended_at is not None
        if row.kind == "mail":
            story.signalled_at = row.started_at
        else:
            is_open = row.kind not in ("step", "effect") and not is_done
            result = json.loads(row.result or "null")
            story.steps[row.name] = Step(is_done, is_open, row.wake_at, result)
    wanted = _among("n", stories)
    for row in connection.exec_driver_sql(f"SELECT * FROM chaos_commits WHERE {wanted}"):
        owned = row.job_state in ("active", "completed")
        owner = (row.job_attempt, _pid(row.job_worker)) if owned else None
        stories[row.n].writes.append(Write(row.attempt, row.pid, bool(row.final), owner, row.step))
    for n, action in connection.exec_driver_sql(f"SELECT * FROM chaos_actions WHERE {wanted}"):
        stories[n].actions.add(action)
    for story in stories.values():
        story.claims.sort()
    return dict(stories)


def _among(column, numbers):
    return f"{column} IN ({', '.join(map(str, [0, *numbers]))})"


def _numbers(connection, condition="true"):
    query = f"SELECT number FROM cuebook_jobs WHERE {condition}"
    return set(connection.exec_driver_sql(query).scalars())


def _last_marked(connection):
    return connection.exec_driver_sql("SELECT last_marked FROM cuebook_ledger").scalar()


def _pid(worker):
    return int(worker.split(":")[-2])
