"""Provides `notifications.batches`: sends that are stored now, and become deliveries later."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from cuebook import Cuebook, CuebookError, InvalidInput, Permanent, WrongState
from cuebook.actors.common import checks
from cuebook.actors.common.checks import NotFound
from cuebook.actors.common.jobs import ensure_job
from cuebook.actors.common.sql import Transaction, now, transaction
from cuebook.actors.notifications import store
from cuebook.actors.notifications.audience import Audience
from cuebook.actors.notifications.delivery.jobs import DeliveryJobs
from cuebook.actors.notifications.hours import Hours
from cuebook.actors.notifications.intake import Intake, Send, admit, refuse_another_time
from cuebook.actors.notifications.orchestration import batch_store, expansion
from cuebook.actors.notifications.orchestration.lane import LANE
from cuebook.actors.notifications.values import (
    UNFINISHED,
    Batch,
    BatchStatus,
    Delivery,
    InvalidRecipients,
    Recipient,
    Status,
    Submission,
)
from cuebook.providers.messages import Attachment

KEY = "notification-batch-"
DEADLINE = 3600

_READ_AT_ONCE = 5000

logger = logging.getLogger("cuebook.notifications.batches")


class Batches:
    """Stores, reads and cancels batches, and declares the actor that expands them."""

    def __init__(
        self, book: Cuebook, intake: Intake, jobs: DeliveryJobs, run: Callable[[str], object] | None
    ) -> None:
        self._book, self._intake, self._jobs, self._run = book, intake, jobs, run or self.run
        self.actor = book.actor(
            self._work, actor_name="run-notification-batch", queue_name=LANE, deadline=DEADLINE
        )

    def add(
        self,
        recipients: Iterable[Recipient] | Literal["accounts"],
        *,
        at: datetime | None = None,
        channel: str = "email",
        subject: str = "",
        body: str = "",
        html: str | None = None,
        template: str | None = None,
        reply_to: str | None = None,
        attachments: Sequence[Attachment] = (),
        between: str | None = None,
        variables: Mapping[str, Any] | None = None,
        category: str = "general",
        urgent: bool = False,
        key: str | None = None,
        skip_invalid: bool = False,
        session: Transaction | None = None,
    ) -> Submission:
        """Store a send's audience and one job, which makes its deliveries when it is due.

        Args:
            recipients: Who gets it, or `"accounts"` for every account that is active by then.
            at: When it is due, with a time zone. By default, now.
            channel: `email` or `sms`, for the recipients that name none.
            subject: An email's subject. It may use the recipients' variables, as may the next two.
            body: The plain text.
            html: An email's HTML.
            template: The name of a stored template, in place of those three.
            reply_to: Where replies to an email go.
            attachments: The files of an email.
            between: The hours to which it is kept, such as `09:00-21:00 Asia/Riyadh`.
            variables: With `"accounts"`, the values that all of them get.
            category: The kind of message, which decides whether opt-outs apply.
            urgent: Whether it goes ahead of ordinary messages.
            key: Names the send. Under a key that was used before, only new recipients are added.
            skip_invalid: Whether to leave bad recipients out, instead of refusing the send.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            InvalidRecipients: Some recipients cannot be used, or with `skip_invalid` none can.
            InvalidInput: The text or a time cannot be used, or the key names another text.
            WrongState: Under this key, some recipients wait for another time or other hours.
        """
        at = None if at is None else checks.moment("at", at)
        options: dict[str, Any] = {"subject": subject, "body": body, "html": html, "key": key}
        options |= {"template": template, "category": category, "channel": channel}
        options |= {"reply_to": reply_to, "attachments": attachments}
        hours = None if between is None else str(Hours.parse(between))
        if isinstance(recipients, str):
            send, everyone = self._to_everyone(recipients, variables, session, options)
        elif variables:
            raise InvalidInput('variables= is for "accounts": give each Recipient its own')
        else:
            send = self._intake.check(recipients, session, skip_invalid=skip_invalid, **options)
            everyone = None

        for warning in (warnings := self._intake.warnings(send, is_bulk=True)):
            logger.warning(warning.partition(", because")[0])  # the rest quotes the text
        with transaction(self._book, session) as connection:
            admitted = admit(connection, send, at)
            earlier = admitted.earlier.batches
            _refuse_other_hours(connection, earlier, hours)
            self._jobs.restore(connection, admitted.earlier.pending)
            ours = {"notification_id": admitted.notification_id}
            if not (admitted.added or everyone):
                return admitted.submission(warnings, earlier.pop() if len(earlier) == 1 else None)
            if everyone and (
                same := _same_to_everyone(connection, admitted.notification_id, everyone, at)
            ):
                _refuse_other_hours(connection, [same], hours)
                return admitted.submission(warnings, same)
            size = None if everyone else admitted.added
            values = {
                "urgent": bool(urgent),
                "scheduled_at": at,
                "everyone": everyone,
                "hours": hours,
            }
            id = batch_store.add(connection, admitted.fresh(), size=size, **ours, **values)
            self.enqueue(id, at)
        return admitted.submission(warnings, id)

    def _to_everyone(
        self, name: str, variables: Any, session: Transaction | None, options: dict[str, Any]
    ) -> tuple[Send, dict[str, Any]]:
        if name != "accounts":
            raise InvalidInput('the recipients must be a list of Recipient, or "accounts"')
        anyone = Recipient(account="anyone", variables=variables or {})
        try:
            send = self._intake.check([anyone], session, skip_invalid=False, **options)
        except InvalidRecipients as error:
            raise InvalidInput(error.problems[0]) from None
        ((_, entry),) = send.audience.entries()
        everyone = {"channel": options["channel"], "variables": entry.variables}
        return replace(send, audience=Audience()), everyone

    def get(self, batch_id: str) -> Batch:
        """Return a batch, with the counts of its deliveries.

        Args:
            batch_id: The batch's ID.

        Raises:
            NotFound: There is no such batch.
        """
        with transaction(self._book) as connection:
            return batch_store.describe(connection, batch_store.find(connection, batch_id))

    def list(
        self, *, notification_id: str | None = None, limit: int = 100, before: str | None = None
    ) -> list[Batch]:
        """Return batches, newest first.

        Args:
            notification_id: Keeps only this notification's.
            limit: The most to return, up to 10,000.
            before: The ID of the last batch of the page before.

        Raises:
            NotFound: `before` is no batch's ID.
        """
        limit = checks.count("limit", limit)
        equal = (
            {"notification_id": checks.name("the ID", notification_id)} if notification_id else {}
        )
        with transaction(self._book) as connection:
            rows = batch_store.newest(connection, limit, before, **equal)
            return [batch_store.describe(connection, row) for row in rows]

    def cancel(
        self,
        batch_id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        session: Transaction | None = None,
    ) -> Batch:
        """Stop whatever of a batch has not been sent, and return the batch.

        Args:
            batch_id: The batch's ID.
            by: Who cancels it, for the record in `book.actions`.
            reason: Why, for the record.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            NotFound: There is no such batch.
        """
        with transaction(self._book, session) if session else nullcontext():
            with transaction(self._book) as connection:
                if batch_store.cancel(connection, batch_store.find(connection, batch_id).id):
                    self._book.actions.record(subject_of(batch_id), "cancel", by=by, reason=reason)
            self.dequeue(batch_id)
            expansion.clear(self._book, self._jobs, batch_id)
            return self.get(batch_id)

    def deliveries(
        self, batch_id: str, *, after: str | None = None, limit: int = 100
    ) -> Sequence[Delivery]:
        """Return a batch's deliveries, by channel and address.

        Args:
            batch_id: The batch's ID.
            after: The ID of the last delivery of the page before.
            limit: The most to return, up to 10,000.

        Raises:
            NotFound: There is no such batch.
        """
        after = None if after is None else checks.name("after", after)
        with transaction(self._book) as connection:
            batch = batch_store.find(connection, batch_id)
            ours = {"notification_id": batch.notification_id, "batch_id": batch.id}
            return store.list_deliveries(
                connection, after, checks.count("limit", limit), None, **ours
            )

    def retry(self, batch_id: str, *, by: str | None = None, reason: str | None = None) -> int:
        """Queue a batch's failed deliveries again, but for suppressed addresses, and count them.

        Args:
            batch_id: The batch's ID.
            by: Who retries them, for the record in `book.actions`.
            reason: Why, for the record.

        Raises:
            NotFound: There is no such batch.
            WrongState: It is cancelled.
        """
        if self.get(batch_id).status is BatchStatus.CANCELLED:
            raise WrongState(f"batch {batch_id} is cancelled, so it sends nothing more")
        self._book.actions.record(subject_of(batch_id), "retry the failed", by=by, reason=reason)
        return expansion.reopen(self._book, self._jobs, batch_id)

    def enqueue(
        self, batch_id: str, run_at: datetime | None = None, *, session: Transaction | None = None
    ) -> str | None:
        """Give a batch its job, reviving a failed one. Return its ID, or None if none is due.

        Args:
            batch_id: The batch's ID.
            run_at: When the job runs. By default it runs now, even if the batch is due later.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            NotFound: There is no such batch.
        """
        options: dict[str, Any] = {"run_at": checks.moment("run_at", run_at)} if run_at else {}
        with transaction(self._book, session) as connection:
            if (batch := batch_store.find(connection, batch_id)).status not in UNFINISHED:
                return None
            of_deliveries = self._jobs.options(batch.notification_id, batch.id, urgent=False)
            options["kwargs"] = of_deliveries.get("kwargs")
            key = KEY + batch_id
            return ensure_job(self._book, self.actor, key, batch_id, even_cancelled=True, **options)

    def dequeue(self, batch_id: str) -> bool:
        """Remove a batch's waiting job, and say whether that was done. This cancels nothing.

        Args:
            batch_id: The batch's ID.
        """
        try:
            return bool(self._book.jobs.withdraw(self.actor, [KEY + batch_id]))
        except CuebookError:
            return False

    def run(self, batch_id: str) -> None:
        """Make a batch's deliveries now, as its job does by default. Many may run it at once.

        Args:
            batch_id: The batch's ID.

        Raises:
            NotFound: There is no such batch.
        """
        expansion.expand(self._book, self._jobs, batch_id)

    def run_due(self, notification_id: str) -> None:
        """Expand a notification's due batches here and now, unless the host has replaced `run`.

        Args:
            notification_id: The notification's ID.
        """
        with transaction(self._book) as connection:
            rows = batch_store.newest(connection, 100, notification_id=notification_id)
            moment = now(connection)
        due = [row.id for row in rows if (row.scheduled_at or moment) <= moment]
        for id in due if self._run == self.run else ():
            self.run(id)
            self.dequeue(id)

    def _work(self, batch_id: str, *, version: int = 1) -> None:
        """Run a batch. `version` keeps it from older workers, as it does its deliveries."""
        with transaction(self._book) as connection:
            try:
                batch_store.find(connection, batch_id)
            except NotFound as error:
                raise Permanent(str(error)) from None
            if not batch_store.start(connection, batch_id):
                return
        self._run(batch_id)
        with transaction(self._book) as connection:
            batch_store.complete(connection, batch_id)


def all_deliveries(batches: Batches, batch_id: str) -> Iterator[Delivery]:
    """Yield every delivery of a batch, reading a page at a time."""
    after = None
    while page := batches.deliveries(batch_id, after=after, limit=_READ_AT_ONCE):
        yield from page
        after = page[-1].id


def subject_of(batch_id: str) -> str:
    """Return the name under which `book.actions` has what was done to a batch."""
    return f"batch {batch_id}"


def _refuse_other_hours(
    connection: sa.Connection, batch_ids: Iterable[str | None], hours: str | None
) -> None:
    """Refuse hours that would not apply, since some recipients are waiting under other ones."""
    for id in filter(None, batch_ids if hours else ()):
        batch = batch_store.describe(connection, batch_store.find(connection, id))
        if batch.between != hours and (batch.status in UNFINISHED or batch.counts[Status.QUEUED]):
            raise WrongState(
                f"batch {id} sends this to some of these recipients at "
                f"{batch.between or 'any hour'}: cancel it to choose other hours"
            )


def _same_to_everyone(
    connection: sa.Connection, notification_id: str, everyone: dict[str, Any], at: datetime | None
) -> str | None:
    """Return the ID of an unfinished batch that already makes this very send."""
    for batch in batch_store.newest(connection, 1000, notification_id=notification_id):
        same_channel = batch.everyone and batch.everyone["channel"] == everyone["channel"]
        if same_channel and batch.status != BatchStatus.CANCELLED:
            if batch.everyone != everyone:
                raise InvalidInput(f"batch {batch.id} has this key, with different variables")
            if batch.status in UNFINISHED:
                refuse_another_time(connection, batch, at)
                return str(batch.id)
    return None
