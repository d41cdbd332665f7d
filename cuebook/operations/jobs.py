"""Provides `book.jobs`, which reads jobs and changes them one at a time."""

import asyncio
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from typing import Any

import dramatiq
import sqlalchemy as sa

from cuebook.broker.actor import off_the_loop
from cuebook.model.checks import Duration, label, whole_number
from cuebook.model.errors import InvalidInput, JobNotFound, WrongState
from cuebook.model.filters import JobFilter, due_at
from cuebook.model.jobs import MAX_KEY_LENGTH, MAX_PRIORITY
from cuebook.model.json import to_json
from cuebook.model.locked_job import LockedJob
from cuebook.model.records import JobRecord
from cuebook.model.states import FINISHED
from cuebook.operations import commands
from cuebook.operations.bulk import BulkChange
from cuebook.operations.commands import action, resolving, retrying
from cuebook.operations.finding import find_jobs, job_number
from cuebook.operations.results import ResultWait
from cuebook.persistence.actions import Action, record_action
from cuebook.persistence.connections.async_pool import in_own_thread
from cuebook.persistence.jobs import children, keyed, steps
from cuebook.persistence.jobs.locking import lock_jobs
from cuebook.persistence.jobs.transitions import change_as_caller, save_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.reads import queries
from cuebook.persistence.upkeep.follow_ups import follow_removals
from cuebook.persistence.upkeep.removal import delete_jobs

MAX_PAGE = 10_000

ActorOrName = dramatiq.Actor[..., Any] | str
Records = list[JobRecord]


class Jobs:
    """Reads and changes jobs, as `book.jobs`.

    A `session` is a session or connection, as for `book.send`, whose transaction the call joins. A
    change is recorded with `by`, which by default is this process's account, and `reason`. An
    argument that is refused raises `InvalidInput`.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._database, self._codec = ledger.database, ledger.codec

    def get(self, id: str, *, session: object = None) -> JobRecord | None:
        """Return the job with this ID, or None if there is none or it has been pruned."""
        with self._database.transaction(session) as connection:
            return queries.get(connection, _id(id), self._codec)

    def find(self, actor: ActorOrName, key: str, *, session: object = None) -> JobRecord | None:
        """Return the actor's newest job that was sent with this key, or None."""
        wanted = JobFilter(key=_label("key", key), actor=_name(actor))
        return next(iter(find_jobs(self._ledger, wanted, 1, session=session)), None)

    def list(
        self,
        *,
        lane: str | None = None,
        actor: ActorOrName | None = None,
        state: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        error: str | None = None,
        key: str | None = None,
        partition: str | None = None,
        waiting_for: str | None = None,
        limit: int = 100,
        before: str | None = None,
        session: object = None,
    ) -> Records:
        """Return the jobs that match every filter, newest first.

        Args:
            lane: Their lane's name.
            actor: Their actor, or its name.
            state: Their state.
            since: The earliest time of their last change of state.
            until: A time before which that change was made.
            error: Part of their last error, in which `…` matches anything.
            key: Their key.
            partition: Their partition.
            waiting_for: `sleep`, `signal`, `children`, or the name of such a step.
            limit: The most to return, up to 10,000.
            before: The ID of the last job of the previous page.
            session: The transaction in which to read.

        Raises:
            JobNotFound: There is no job `before`.
        """
        whole_number("limit", limit, maximum=MAX_PAGE, error=InvalidInput)
        name = None if actor is None else _name(actor)
        wanted = JobFilter(
            lane,
            name,
            state,
            since,
            until,
            error,
            key,
            partition=partition,
            waiting_for=waiting_for,
        )
        cursor = None if before is None else _id(before)
        return find_jobs(self._ledger, wanted, limit, cursor, session)

    def signal(
        self,
        id: str,
        name: str,
        value: object = None,
        *,
        by: str | None = None,
        reason: str | None = None,
        session: object = None,
    ) -> bool:
        """Give a job the JSON `value` for its `job.receive(name)`, and say whether that counted.

        Only the first signal of a name does. It may come before the job waits for it.

        Raises:
            JobNotFound: There is no such job.
            WrongState: The job has finished, or is encrypted and this process has no keys.
        """
        name = _label("a signal's name", name)
        stored = self._codec.seal(to_json("a signal's value", value))
        done = action(f"signal {name}", by, reason)

        def work(connection: sa.Connection) -> bool:
            job = _lock(connection, id)
            if job.state in FINISHED:
                raise WrongState(f"job {job.id} is {job.state}, so it takes no signal")
            commands.check_key(job, self._codec)
            if is_first := steps.signal(connection, job, name, stored, done.operator):
                record_action(connection, done, [job])
                save_jobs(self._ledger, connection, [job])
            return is_first

        return change_as_caller(self._ledger, session, work)

    async def asignal(
        self,
        id: str,
        name: str,
        value: object = None,
        *,
        by: str | None = None,
        reason: str | None = None,
        session: object = None,
    ) -> bool:
        """Do as `signal` does. Any `session` is an `AsyncSession` or `AsyncConnection`."""
        send = partial(self.signal, id, name, value, by=by, reason=reason)
        return await off_the_loop(self._database, lambda own: send(session=own), session)

    def result(self, id: str, timeout: Duration | None = None) -> Any:
        """Wait for a job to finish, and return the result that it kept, or None if it keeps none.

        Args:
            id: The job's ID.
            timeout: How long to wait. By default there is no limit.

        Raises:
            JobFailed: The job failed or was cancelled.
            JobNotFound: There is no such job.
            WaitTimeout: The job did not finish in time.
        """
        wait = ResultWait(self._ledger, _id(id), timeout)
        while (pause := wait.look()) is not None:
            time.sleep(pause)
        return wait.result

    async def aresult(self, id: str, timeout: Duration | None = None) -> Any:
        """Do as `result` does, and block no other task."""
        wait = ResultWait(self._ledger, _id(id), timeout)
        while (pause := await in_own_thread(wait.look)) is not None:
            await asyncio.sleep(pause)
        return wait.result

    def retry(
        self,
        id: str,
        repeat_unknown: bool = False,
        *,
        priority: int | None = None,
        run_at: datetime | None = None,
        by: str | None = None,
        reason: str | None = None,
        session: object = None,
    ) -> JobRecord:
        """Run a failed, cancelled or held job again with a fresh budget, or a delayed one now.

        Args:
            id: The job's ID.
            repeat_unknown: Treat its unknown calls as not made, at the risk of a second one.
            priority: Its new priority.
            run_at: When it is to run, if not now.
            by: Who is acting.
            reason: Why.
            session: The transaction to join.

        Returns:
            The job's new record.

        Raises:
            JobNotFound: There is no such job.
            WrongState: The job is active, completed, erased or undone, or an unknown call would
                hold it again.
        """
        due = None if run_at is None else due_at("run_at", run_at)
        if priority is not None:
            whole_number("priority", priority, minimum=0, maximum=MAX_PRIORITY, error=InvalidInput)
        done = action(retrying(repeat_unknown), by, reason)
        return self._change(
            id, lambda job: commands.retry_job(job, repeat_unknown, priority, due), done, session
        )

    def cancel(
        self, id: str, *, by: str | None = None, reason: str | None = None, session: object = None
    ) -> JobRecord:
        """Cancel a job, and return its record.

        A running job is only asked to stop, and a finished one stays as it is.

        Raises:
            JobNotFound: There is no such job.
            WrongState: The job has an `on_change` hook, and this process lacks its actor.
        """
        return self._change(id, commands.cancel_job, action("cancel", by, reason), session)

    def resolve(
        self,
        id: str,
        effect: str,
        *,
        happened: bool,
        result: object = None,
        reason: str | None = None,
        by: str | None = None,
        session: object = None,
    ) -> JobRecord:
        """Say what became of an unknown effect. A job that was held for it goes on.

        Args:
            id: The job's ID.
            effect: The effect's name.
            happened: Whether the provider carried out the call. If not, the job calls again.
            result: The JSON value that a call which happened would have returned.
            reason: How you know.
            by: Who is acting.
            session: The transaction to join.

        Returns:
            The job's new record.

        Raises:
            InvalidInput: The job has no such effect, or `result` was refused.
            JobNotFound: There is no such job.
            WrongState: The job is active, or the effect is already known.
        """
        if not isinstance(happened, bool) or (result is not None and not happened):
            raise InvalidInput("happened must be True or False, and only True can have a result")
        name = _label("effect", effect)
        stored = to_json("result", result) if happened else None
        done = action(resolving(name, happened), by, reason)
        return self._change(
            id, lambda job: commands.resolve_job(job, name, happened, stored), done, session
        )

    def remove(
        self, id: str, *, by: str | None = None, reason: str | None = None, session: object = None
    ) -> bool:
        """Delete the job with this ID, and say whether there was one.

        Raises:
            WrongState: The job is active or held, has an unknown effect, is unfinished and has
                recorded a step, or still has jobs to send, such as its undos.
        """
        done = action("remove", by, reason)

        def work(connection: sa.Connection) -> bool:
            try:
                job = _lock(connection, id)
            except JobNotFound:
                return False
            commands.check_removable(job)
            record_action(connection, done, [job])
            parents = children.parents_of(connection, [job.number] if job.role else [])
            delete_jobs(connection, [job.number])
            if parents:
                follow_removals(self._ledger, connection, list(parents.values()))
            return True

        return change_as_caller(self._ledger, session, work)

    def erase(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
        partition: str | None = None,
        actor: ActorOrName | None = None,
        lane: str | None = None,
        by: str | None = None,
        reason: str | None = None,
        session: object = None,
    ) -> int:
        """Wipe the contents of the finished jobs with this ID, key or partition, and count them.

        Their keys and effects stay on record, so none is repeated. `actor` and `lane` narrow the
        choice. An unfinished job is passed over.

        Raises:
            InvalidInput: No ID, key or partition was given.
            JobNotFound: There is no job with this ID.
            WrongState: The job with this ID cannot be erased yet.
        """
        ids, name = () if id is None else (_id(id),), None if actor is None else _name(actor)
        wanted = JobFilter(lane, name, key=key, ids=ids, partition=partition)
        bulk = BulkChange(self._ledger, commands.ERASE, wanted, by, reason, session=session).run()
        if ids and bulk.refused:
            raise WrongState(bulk.reasons[0])
        return bulk.changed

    def withdraw(self, actor: ActorOrName, keys: Iterable[str], *, session: object = None) -> int:
        """Delete the actor's waiting jobs of these keys that have no call or step, and count them.

        This calls no `on_change`, and records no action.
        """
        checked = [_label("key", key) for key in keys]
        with self._database.writing(session) as connection:
            return keyed.withdraw(connection, _name(actor), checked)

    def unfinished(self, actor: ActorOrName, key: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
        """Return a condition for your own query: this key's job is waiting, running or held.

        Args:
            actor: The job's actor, or its name.
            key: The column or expression of your query that gives the key.
        """
        return keyed.unfinished(_name(actor), key)

    def _change(
        self, id: str, change: Callable[[LockedJob], None], done: Action, session: object
    ) -> JobRecord:
        def work(connection: sa.Connection) -> JobRecord | None:
            job = _lock(connection, id)
            change(job)
            commands.check_change(job, self._ledger, connection)
            if job.edited or job.edited_calls:
                record_action(connection, done, [job])  # first, so that `on_change` sees it
            save_jobs(self._ledger, connection, [job])
            return queries.get(connection, job.id, self._codec)

        record = change_as_caller(self._ledger, session, work)
        assert record is not None
        return record


def _id(job_id: object) -> str:
    return _label("a job's ID", job_id)


def _label(what: str, text: object) -> str:
    return label(what, text, limit=MAX_KEY_LENGTH, error=InvalidInput)


def _name(actor: ActorOrName) -> str:
    return actor.actor_name if isinstance(actor, dramatiq.Actor) else actor


def _lock(connection: sa.Connection, job_id: str) -> LockedJob:
    if not (locked := lock_jobs(connection, [job_number(connection, _id(job_id))])):
        raise JobNotFound(f"there is no job {job_id}")
    return locked[0]
