"""The job of each delivery. It carries the delivery's ID alone, which is also its key."""

from collections.abc import Callable, Iterable, Sequence

from cuebook import Cuebook
from cuebook.actors.notifications.bookkeeping import on_change
from cuebook.actors.notifications.channels import CHANNELS
from cuebook.actors.notifications.store import Row
from cuebook.actors.notifications.values import PENDING

URGENT, NORMAL = 1, 5


class DeliveryJobs:
    """Its methods run inside `book.transaction()`, which their sends join."""

    def __init__(self, book: Cuebook, deliver: Callable[[str], None]) -> None:
        self._actors = {}
        for name, channel in CHANNELS.items():
            channel.declare(book)
            self._actors[name] = book.actor(
                deliver, actor_name=f"deliver-{name}", queue_name=channel.lane, on_change=on_change
            )

    def add(self, channel: str, ids: Iterable[str], urgent: bool) -> None:
        """In bulk. A delivery that has a job keeps it as it is."""
        actor, priority = self._actors[channel], URGENT if urgent else NORMAL
        messages = [actor.message_with_options(args=(id,), key=id, priority=priority) for id in ids]
        if messages:
            actor.send_many(messages)

    def add_missing(self, deliveries: Sequence[Row]) -> None:
        groups: dict[tuple[str, bool], list[str]] = {}
        for row in deliveries:
            if row.status in PENDING:
                groups.setdefault((row.channel, row.urgent), []).append(row.id)
        for (channel, urgent), ids in groups.items():
            self.add(channel, ids, urgent)

    def revive(self, delivery: Row) -> str | None:
        """Add one job, or put a failed one back in place."""
        if delivery.status not in PENDING:
            return None
        message = self._actors[delivery.channel].send_with_options(
            args=(delivery.id,),
            key=delivery.id,
            priority=URGENT if delivery.urgent else NORMAL,
            revive=True,
        )
        return message.message_id

    def restore(self, deliveries: Sequence[Row]) -> None:
        """Make sure that each unfinished delivery has a job that will run."""
        self.add_missing(deliveries)
        for row in deliveries:
            if row.error:
                self.revive(row)
