"""Builds the project's one book from Django's settings."""

from collections.abc import Callable, Sequence
from typing import Any

import dramatiq
import dramatiq.broker
from django.conf import settings
from django.db import connections

from cuebook.book import Cuebook
from cuebook.django.middleware import DjangoConnections
from cuebook.django.settings import database_url, imported, setting
from cuebook.django.transactions import DjangoTransactions
from cuebook.model.errors import ConfigurationError
from cuebook.persistence.connections.sqlite_severing import SeverableConnection

_REPLACED = "django_dramatiq.middleware.DbConnectionsMiddleware"


def _build() -> tuple[Cuebook, DjangoTransactions]:
    if (alias := setting("DATABASE")) not in connections:
        raise ConfigurationError(f"CUEBOOK['DATABASE'] is {alias!r}, which is not in DATABASES")
    if connections[alias].vendor == "sqlite":  # so that a deadline can roll a job's writes back
        connections[alias].settings_dict["OPTIONS"].setdefault("factory", SeverableConnection)
    earlier = dramatiq.broker.global_broker
    built = Cuebook(
        database_url(connections[alias]),
        setting("REDIS_URL"),
        schema=setting("SCHEMA"),
        lifespan=_imported_when_called(setting("LIFESPAN")),
        on_change=_imported_when_called(setting("ON_CHANGE")),
    )
    if earlier and hasattr(settings, "DRAMATIQ_BROKER"):  # that setting says which is global
        dramatiq.set_broker(earlier)
    database = built.broker.ledger.database
    database.framework = framework = DjangoTransactions(built, alias)
    built.broker.add_middleware(DjangoConnections(database.ambient, alias))
    return built, framework


def _imported_when_called(function: Any) -> Callable[..., Any] | None:
    """Its module may import models, which cannot be done yet."""
    return function and (lambda *arguments: imported(function)(*arguments))


book, transactions = _build()


def broker(middleware: Sequence[dramatiq.Middleware] = (), **options: object) -> dramatiq.Broker:
    """Return the book's broker, with the middleware that django-dramatiq's settings list.

    Raises:
        ConfigurationError: `DRAMATIQ_BROKER` has `OPTIONS`, of which none applies here.
    """
    if options:
        raise ConfigurationError(
            f"remove {', '.join(options)} from DRAMATIQ_BROKER['OPTIONS']: jobs are kept in the"
            " database, and a Redis goes in CUEBOOK['REDIS_URL']"
        )
    for each in middleware:
        if f"{type(each).__module__}.{type(each).__name__}" != _REPLACED:
            book.broker.add_middleware(each)
    return book.broker
