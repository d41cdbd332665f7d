"""Email and SMS. These names are the package's public API; docs/notifications.md describes it."""

from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from pathlib import Path

from cuebook import ConfigurationError, Cuebook
from cuebook.actors.notifications import addresses, senders, templates
from cuebook.actors.notifications.courier import Courier
from cuebook.actors.notifications.service import Notifications
from cuebook.actors.notifications.values import (
    Account,
    Category,
    Content,
    Delivery,
    Draft,
    InvalidRecipients,
    Recipient,
    Status,
    Submission,
)

__all__ = [
    "Account",
    "Category",
    "Content",
    "Delivery",
    "Draft",
    "InvalidRecipients",
    "Notifications",
    "Recipient",
    "Status",
    "Submission",
    "install",
]

_CATEGORIES = {"general": Category(), "transactional": Category(transactional=True)}


def install(
    book: Cuebook,
    *,
    render: Callable[[Draft, str], Content] = templates.render,
    send: senders.Send | None = None,
    resolve_locale: Callable[[Draft], str] = templates.resolve_locale,
    categories: Mapping[str, Category] | None = None,
) -> Notifications:
    """Add the email and SMS lanes, their actors and their tables to `book`.

    Without `send`, messages go through the providers that the environment sets up.
    """
    categories = {**_CATEGORIES, **(categories or {})}
    for name, category in categories.items():
        if not isinstance(category, Category):
            raise ConfigurationError(f"the category {name!r} must be a Category(...)")
    for name, hook in {"render": render, "send": send, "resolve_locale": resolve_locale}.items():
        if not callable(hook) and (name, hook) != ("send", None):
            raise ConfigurationError(f"{name} must be a function, not {type(hook).__name__}")
        if iscoroutinefunction(hook):
            raise ConfigurationError(f"{name} must not be async: nothing would await it")
    region = addresses.check_region(book.settings.text("CUEBOOK_PHONE_REGION") or "SA")
    routes = senders.host_routes(send) if send else senders.provider_routes(book)
    notifications = Notifications(book, Courier(categories, render, resolve_locale, routes), region)
    book.add_package(
        "notifications", notifications, migrations=Path(__file__).parent / "migrations"
    )
    return notifications
