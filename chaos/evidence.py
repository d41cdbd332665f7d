"""What a run leaves behind, job by job. The ledger is read with plain SQL, not through Cuebook."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from chaos.recorder import Event


class Claim(NamedTuple):
    fence: int
    attempt: int
    pid: int
    at: int  # milliseconds, by the database's clock
    outcome: str
    error: str = ""


class Dispatch(NamedTuple):
    fence: int
    fate: str


class Write(NamedTuple):
    """A committed write of an actor, and the attempt and process that had the job just then."""

    attempt: int
    pid: int
    final: bool
    owner: tuple[int, int] | None


@dataclass
class Story:
    """All that is known of one job's number."""

    actor: str = ""
    lane: str = ""
    states: list[str] = field(default_factory=list)  # one for each row in the ledger
    ordered: bool = False
    claims: list[Claim] = field(default_factory=list)
    dispatches: list[Dispatch] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)

    @property
    def state(self):
        return " and ".join(self.states) or "missing"

    def heard(self, verb, *answers):
        return [e for e in self.events if e.verb == verb and (not answers or e.answer in answers)]


@dataclass
class Evidence:
    stories: dict[int, Story]  # a job that was to be rolled back has a negative number
    killed: dict[int, float] = field(default_factory=dict)
    exits: dict[int, int] = field(default_factory=dict)


def gather(connection, log, processes, sent):
    stories, by_number = defaultdict(Story, {n: Story() for n in range(1, sent + 1)}), {}

    def rows(table, order="1"):
        return connection.exec_driver_sql(f"SELECT * FROM {table} ORDER BY {order}")

    for job in rows("cuebook_jobs"):
        story = by_number[job.number] = stories[json.loads(job.payload)["args"][0]]
        story.actor, story.lane = job.actor, job.lane
        story.states.append(job.state)
        if job.state == "completed":  # the job's own row records its last attempt
            claim = job.fence - 1, job.attempts, _pid(job.worker), job.started_at, "completed"
            story.claims.append(Claim(*claim))
    for row in rows("cuebook_attempts"):
        claim = row.fence, row.attempt, _pid(row.worker), row.started_at, row.outcome
        by_number[row.job].claims.append(Claim(*claim, row.error or ""))
    for row in rows("cuebook_dispatches", "fence, ordinal"):
        by_number[row.job].dispatches.append(Dispatch(row.fence, row.fate))
    for row in rows("chaos_orders"):
        stories[row.n].ordered = True
    for row in rows("chaos_commits"):
        owned = row.job_state in ("active", "completed")
        owner = (row.job_attempt, _pid(row.job_worker)) if owned else None
        stories[row.n].writes.append(Write(row.attempt, row.pid, bool(row.final), owner))
    for event in log:
        stories[event.n].events.append(event)
    for story in stories.values():
        story.claims.sort()
    return Evidence(dict(stories), processes.killed, processes.exits)


def _pid(worker):
    return int(worker.split(":")[-2])
