"""The object that `install` returns."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cuebook import Cuebook, InvalidInput
from cuebook.actors.notifications import audience, checks, directory, store
from cuebook.actors.notifications.channels import CHANNELS, check_channel
from cuebook.actors.notifications.courier import Courier
from cuebook.actors.notifications.jobs import DeliveryJobs
from cuebook.actors.notifications.templates import MAX_BODY, Template, check_subject, render
from cuebook.actors.notifications.values import (
    Account,
    Delivery,
    InvalidRecipients,
    Recipient,
    Submission,
)

Transaction = Session | sa.Connection

_CHANGED = "already has this notification, with different values: a new key would send it again"


class Notifications:
    """With `session=`, a write commits or rolls back with the caller's own rows."""

    def __init__(self, book: Cuebook, courier: Courier, region: str) -> None:
        self._book = book
        self._courier = courier
        self._jobs = DeliveryJobs(book, courier.deliver)
        self._region = region

    def notify(
        self,
        recipients: Iterable[Recipient],
        *,
        channel: str = "email",
        subject: str = "",
        body: str = "",
        category: str = "general",
        urgent: bool = False,
        key: str | None = None,
        skip_invalid: bool = False,
        session: Transaction | None = None,
    ) -> Submission:
        """Store a notification and its deliveries, and enqueue them, in one transaction.

        Under a `key` that was used before, only recipients who are new to it are added.
        """
        check_channel(channel)
        text = {
            "category": self._known_category(category),
            "subject": check_subject(subject),
            "body": checks.text("the body", body, MAX_BODY["email"]),
        }
        key = None if key is None else checks.name("the key", key)
        template = None
        if self._courier.render is render:
            template = Template(subject, body)
            if not body.strip() or (channel == "email" and not subject.strip()):
                raise InvalidInput(f"the {'subject' if body.strip() else 'body'} is empty")
        listed = audience.gather(list(recipients), channel, template, self._region)
        if listed.problems and not (skip_invalid and listed.entries):
            raise InvalidRecipients(listed.problems)
        if not listed.entries:
            raise InvalidInput("there are no recipients")

        with self._book.transaction(session) as connection:
            notification_id = store.open_notification(connection, key, **text)
            stored = store.find_recipients(connection, notification_id, channel, listed.entries)
            for row in stored:
                if row.variables != listed.entries[row.recipient].variables:
                    listed.reject(row.recipient, f"{row.recipient} {_CHANGED}")
            if listed.problems and not skip_invalid:
                raise InvalidRecipients(listed.problems)  # the key was known: nothing is written

            ids = {row.recipient: row.id for row in stored}
            fresh = {who: each.variables for who, each in listed.entries.items() if who not in ids}
            added = store.add_deliveries(connection, notification_id, channel, bool(urgent), fresh)
            self._jobs.add(channel, added.values(), urgent)
            self._jobs.restore(stored)

        ids |= added
        by_position = {
            at: ids[who] for who, each in listed.entries.items() for at in each.positions
        }
        return Submission(
            notification_id=notification_id,
            added=len(added),
            delivery_ids=dict(sorted(by_position.items())),
            skipped=dict(sorted(listed.problems.items())),
        )

    def enqueue(self, delivery_id: str, *, session: Transaction | None = None) -> str | None:
        """Give a delivery its job, reviving a failed one. Return its ID, or None if none is due."""
        with self._book.transaction(session) as connection:
            (row,) = _find(connection, [delivery_id])
            return self._jobs.revive(row)

    def enqueue_many(
        self, delivery_ids: Iterable[str], *, session: Transaction | None = None
    ) -> None:
        """Add jobs in bulk for the deliveries that have none. Failed jobs stay failed."""
        with self._book.transaction(session) as connection:
            self._jobs.add_missing(_find(connection, list(delivery_ids)))

    def deliveries(self, notification_id: str) -> list[Delivery]:
        with self._book.transaction() as connection:
            return store.list_deliveries(connection, checks.name("the ID", notification_id))

    def counts(self) -> dict[str, dict[str, int]]:
        """The job counts of each channel's lane."""
        return {name: self._book.counts(channel.lane) for name, channel in CHANNELS.items()}

    def check_provider(self, channel: str) -> None:
        """Raise an error that names the variables to set, unless this process can send."""
        check_channel(channel)
        self._courier.routes.require(channel)

    def save_account(self, account: Account, *, session: Transaction | None = None) -> None:
        """Create or replace an account. Deliveries that are already queued see the change."""
        with self._book.transaction(session) as connection:
            directory.save_account(connection, account, self._region)

    def opt_out(
        self, channel: str, recipient: Recipient, *, session: Transaction | None = None
    ) -> None:
        check_channel(channel)
        with self._book.transaction(session) as connection:
            directory.opt_out(connection, channel, self._identity(channel, recipient))

    def opt_in(
        self, channel: str, recipient: Recipient, *, session: Transaction | None = None
    ) -> None:
        """Undo the `opt_out` of the same address or account."""
        check_channel(channel)
        with self._book.transaction(session) as connection:
            directory.opt_in(connection, channel, self._identity(channel, recipient))

    def _identity(self, channel: str, recipient: Recipient) -> str:
        return directory.identity(channel, recipient, self._region)

    def _known_category(self, name: str) -> str:
        if checks.name("the category", name) not in self._courier.categories:
            choices = ", ".join(sorted(self._courier.categories))
            raise InvalidInput(f"unknown category {name!r}; the choices are: {choices}")
        return name


def _find(connection: sa.Connection, ids: Sequence[str]) -> list[store.Row]:
    rows = store.find_ids(connection, [checks.name("a delivery's ID", id) for id in ids])
    if missing := set(ids) - {row.id for row in rows}:
        raise InvalidInput(f"there is no delivery {min(missing)!r}")
    return rows
