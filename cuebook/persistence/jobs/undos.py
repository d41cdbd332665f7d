"""Sends the undos of a failed or cancelled job, newest first and one after another.

The caller holds the job's lock.
"""

import json
import logging
from dataclasses import asdict, replace

import sqlalchemy as sa

from cuebook.model.effects import CallOutcome
from cuebook.model.jobs import NewJob, Role
from cuebook.model.locked_job import LockedJob
from cuebook.model.steps import WRITTEN_BACK, StepKind, Undo, derived_id
from cuebook.observability.logs import error_fields, log
from cuebook.persistence.jobs.inserting import add_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.sql import Statement, pack
from cuebook.persistence.tables import OPEN, UNSENT, children, jobs, steps
from cuebook.persistence.upkeep import restores

c, s = children.c, steps.c

_UNDOABLE = StepKind.STEP.value, StepKind.EFFECT.value

_is_running = Statement(
    lambda sql: (
        f"""SELECT 1 FROM cuebook_children
        WHERE parent = :parent AND kind IN {_UNDOABLE} AND {OPEN} LIMIT 1"""
    )
)


def encode_undo(job: NewJob) -> str:
    """Return an undo job as the text that is stored with its step."""
    return pack(asdict(job))


def has_undos(connection: sa.Connection, job: LockedJob) -> bool:
    """Whether any of the job's steps has an undo."""
    return bool(
        connection.scalar(sa.select(sa.exists().where(s.job == job.number, s.undo.is_not(None))))
    )


def plan(connection: sa.Connection, job: LockedJob) -> None:
    """Line up the undos that are not in line yet, for a job that has its calls."""
    happened = {call.name: call for call in job.calls.values() if call.fate is CallOutcome.HAPPENED}
    of_step = c.parent == s.job, c.kind == s.kind, c.step == s.name
    query = sa.select(s.fence, s.ordinal, s.kind, s.name, s.result)
    unplanned = query.where(s.job == job.number, s.undo.is_not(None), ~sa.exists().where(*of_step))
    done = []
    for fence, ordinal, kind, name, result in connection.execute(unplanned):
        if kind == StepKind.STEP:
            done.append(((False, fence, ordinal), kind, name, result))
        elif call := happened.get(name):
            # A call that was written back is of a lost attempt, and the steps were done again.
            # Until a run comes to it, it is ahead of them all.
            is_ahead = ordinal == WRITTEN_BACK
            place = (fence, ordinal) if call.written_back and not is_ahead else call.token
            done.append(((is_ahead, *place), kind, name, call.result))
    if not done:
        return
    planned = sa.select(sa.func.count()).where(c.parent == job.number, c.kind.in_(_UNDOABLE))
    first = connection.execute(planned).scalar_one()
    rows = [
        {"kind": kind, "step": name, "place": place, "result": result}
        | {"id": derived_id(job.id, (kind, name))}
        for place, (_, kind, name, result) in enumerate(sorted(done, reverse=True), first)
    ]
    connection.execute(children.insert().values(parent=job.number, state="unsent"), rows)


def send_next(
    ledger: Ledger, connection: sa.Connection, job: LockedJob, gate: restores.SendGate
) -> bool:
    """Send the next undo, unless one has yet to complete. Says False if it must be left for now."""
    while not _is_running(connection, parent=job.number):
        unsent = sa.select(c.kind, c.step, c.id, c.result).where(c.parent == job.number, UNSENT)
        query = unsent.order_by(c.place).limit(1)
        if (due := connection.execute(query).first()) is None:
            job.undo = Undo.DONE if job.is_undone else None
            return True
        if not gate.allows(job):
            return False
        of_step = s.job == job.number, s.kind == due.kind, s.name == due.step
        new = NewJob(
            **json.loads(connection.execute(sa.select(s.undo).where(*of_step)).scalar_one())
        )
        try:
            payload = ledger.codec.add_argument(new.payload, due.result, job.now)
        except Exception as error:  # it takes the application's encoder and keys
            log(logging.ERROR, "a follow-up failed", job=job.id, **error_fields(error))
            return False
        add_jobs(ledger, connection, [replace(new, payload=payload, role=Role.UNDO)], job)
        # A job with that ID is from an earlier run with this one's, and counts as the undo.
        sent = connection.execute(
            sa.select(jobs.c.number, jobs.c.state).where(jobs.c.id == due.id)
        ).one()
        link = children.update().where(
            c.parent == job.number, c.kind == due.kind, c.step == due.step
        )
        state = "completed" if sent.state == "completed" else "open"
        connection.execute(link.values(job=sent.number, state=state, result=None))
        job.undo = Undo.RUNNING
    return True
