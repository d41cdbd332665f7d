"""Sends the job of each delivery. It carries the delivery's ID alone, which is also its key."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from types import MappingProxyType
from typing import Any

import sqlalchemy as sa
from dramatiq import Message

from cuebook import Cuebook, State, WrongState
from cuebook.actors.common.jobs import LIVE, ensure_job
from cuebook.actors.common.sql import Row, chunks, now, transaction
from cuebook.actors.notifications import store
from cuebook.actors.notifications.channels import CHANNELS
from cuebook.actors.notifications.content.templates import LINK
from cuebook.actors.notifications.delivery.bookkeeping import on_change
from cuebook.actors.notifications.delivery.refusals import is_setup_error
from cuebook.actors.notifications.delivery.runner import DeliveryRunner
from cuebook.actors.notifications.hours import Hours
from cuebook.actors.notifications.tables import batches, deliveries, notifications
from cuebook.actors.notifications.values import PENDING

PRIORITY = MappingProxyType({"urgent": 1, "normal": 5})
RECEIPT = 0  # a transactional message that is in no batch: no campaign, however urgent, is ahead
TRANSACTIONAL_BATCH = 3

_ALIKE = "channel", "notification_id", "batch_id", "urgent"  # these decide a job's options
_RENDERING = 60  # seconds that a job has, beyond the wait for a patient provider

n = notifications.c
# Workers of earlier releases would send these without their files, reply address, link or hours.
_ABOUT = sa.select(
    n.category,
    sa.or_(
        n.reply_to.is_not(None),
        n.attachments.is_not(None),
        *(sa.cast(part, sa.Text).contains(LINK) for part in n["subject", "body", "html", "texts"]),
    ).label("is_newer"),
    sa.select(batches.c.hours).filter_by(id=sa.bindparam("batch")).scalar_subquery().label("hours"),
).filter_by(id=sa.bindparam("notification"))


class DeliveryJobs:
    """Declares each channel's actor, and gives deliveries their jobs.

    Its methods run inside `transaction(book)`, which their sends join.
    """

    def __init__(self, book: Cuebook, runner: DeliveryRunner) -> None:
        self._book, self._categories = book, runner.categories
        self.actors = {}
        for name, channel in CHANNELS.items():
            channel.declare(book)
            options: dict[str, Any] = {"queue_name": channel.lane, "on_change": on_change}
            if patience := runner.routes.patience(name):
                options["deadline"] = max(patience + _RENDERING, book.settings.job_timeout)
            self.actors[name] = book.actor(runner.deliver, actor_name=f"deliver-{name}", **options)

    def add(self, rows: Sequence[Row], urgent: bool | None = None) -> None:
        """Give jobs to pending deliveries, in bulk. One that has a job keeps it as it is."""
        alike: dict[tuple[Any, ...], list[str]] = {}
        for id, status, *kind in _columns(rows, "id", "status", *_ALIKE):
            if status in PENDING:
                alike.setdefault(tuple(kind), []).append(id)
        for (channel, notification_id, batch_id, own), ids in alike.items():
            options = self.options(notification_id, batch_id, own if urgent is None else urgent)
            self.send(channel, ids, options)

    def send(self, channel: str, ids: Sequence[str], options: Mapping[str, Any]) -> None:
        """Send a job with these options for each of a channel's deliveries."""
        actor = self.actors[channel]
        like = actor.message_with_options(**options)
        call, made_at = (like.queue_name, like.actor_name), like.message_timestamp
        job_ids = store.new_ids(len(ids), like.message_id[:3])  # those digits count seconds
        actor.send_many(
            Message(*call, (id,), like.kwargs, {**like.options, "key": id}, job_id, made_at)
            for id, job_id in zip(ids, job_ids, strict=True)
        )

    def options(self, notification_id: str, batch_id: str | None, urgent: bool) -> dict[str, Any]:
        """Return the options of a delivery's job: its priority, its time, and who may run it."""
        with transaction(self._book) as connection:
            values = {"notification": notification_id, "batch": batch_id}
            about = connection.execute(_ABOUT, values).one()
            options: dict[str, Any] = {"priority": PRIORITY["urgent" if urgent else "normal"]}
            if about.hours:
                options["run_at"] = Hours.parse(about.hours).next_open(now(connection))
        if (category := self._categories.get(about.category)) and category.transactional:
            options["priority"] = min(
                options["priority"], TRANSACTIONAL_BATCH if batch_id else RECEIPT
            )
        if about.is_newer or about.hours:
            options["kwargs"] = {"version": 2}
        return options

    def start(self, rows: Sequence[Row]) -> None:
        """Give jobs to new deliveries, and to those taken up again whose old job has ended."""
        for id, channel, *tried in _columns(rows, "id", "channel", "claimed_at", "failed_at"):
            if any(tried):
                job = self._book.jobs.find(self.actors[channel], id)
                if job and job.state not in LIVE:
                    self._book.jobs.remove(job.id, reason="its delivery is to be sent afresh")
        self.add(rows)

    def revive(self, row: Row, urgent: bool | None = None) -> str | None:
        """Add one job, or put a failed one back in place."""
        if row.status not in PENDING:
            return None
        urgent = row.urgent if urgent is None else urgent
        options = self.options(row.notification_id, row.batch_id, urgent)
        return ensure_job(self._book, self.actors[row.channel], row.id, row.id, **options)

    def restore(self, connection: sa.Connection, ids: Sequence[str]) -> None:
        """Make sure that each of these deliveries that is unfinished has a job that will run."""
        for chunk in chunks(ids):
            self.add(rows := store.find_ids(connection, chunk))
            for row in rows:
                if row.error:
                    self.revive(row)
            self._wake(rows)

    def _wake(self, rows: Sequence[Row]) -> None:
        """End the wait of jobs and lanes that met a fault of the settings, which may be mended."""
        why, lanes = "the send was asked for again", set()
        for row in rows:
            if row.status in PENDING and is_setup_error(row.error):
                job = self._book.jobs.find(self.actors[row.channel], row.id)
                if job and job.state is State.DELAYED and is_setup_error(job.error):
                    with suppress(WrongState):  # a worker has just taken it
                        self._book.jobs.retry(job.id, reason=why)
                    lanes.add(job.lane)
        for lane in sorted(lanes):
            if not self._book.lanes.is_paused(lane):
                self._book.lanes.resume(lane, reason=why)

    def withdraw(self, rows: Sequence[Row]) -> None:
        """Delete the jobs of these deliveries that are waiting and have made no call."""
        for channel, actor in self.actors.items():
            self._book.jobs.withdraw(actor, [row.id for row in rows if row.channel == channel])

    def lacking(self) -> sa.ColumnElement[bool]:
        """Build the condition that a delivery has no job that is waiting, running or held."""
        actors = self.actors.values()
        return sa.and_(*(~self._book.jobs.unfinished(each, deliveries.c.id) for each in actors))


def _columns(rows: Sequence[Row], *names: str) -> Iterable[tuple[Any, ...]]:
    """Read these columns of one query's rows by position, which is far quicker than by name."""
    return map(itemgetter(*map(rows[0]._fields.index, names)), rows) if rows else ()
