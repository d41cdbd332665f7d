"""Finds the Cuebook that a command's APP names."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import reduce
from types import ModuleType
from typing import Any

import click
import dramatiq.broker

from cuebook.book import Cuebook
from cuebook.broker.broker import LedgerBroker
from cuebook.cli.extras import needing_extras
from cuebook.model.errors import ConfigurationError
from cuebook.variables import Variables

app_argument = click.argument("app", required=False)


def app_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--app`, whose value is for `load_book`."""
    text = "The application, if not $CUEBOOK_APP."
    return click.option("--app", metavar="APP", help=text)(command)


def load_book(app: str | None) -> Cuebook:
    """Import an application and return its book, which the caller closes.

    Args:
        app: `MODULE` or `MODULE:ATTRIBUTE`. None means `$CUEBOOK_APP`, or else the ready actors.

    Raises:
        ConfigurationError: There is no such module or attribute, or it does not have one book.
    """
    named = app or Variables().text("CUEBOOK_APP")
    name, _, attribute = (app := named or "cuebook.app").partition(":")
    try:
        module = _import(name)
    except ConfigurationError as error:
        if named or not isinstance(error.__cause__, ModuleNotFoundError):
            raise
        remedy = "name your application, or set CUEBOOK_APP. For the ready actors"
        raise ConfigurationError(f"{remedy}, {error}") from None
    found: object
    if attribute:
        try:
            found = reduce(getattr, attribute.split("."), module)
        except AttributeError:
            raise ConfigurationError(f"module {name!r} has no attribute {attribute!r}") from None
        if callable(found):
            found = found() or dramatiq.broker.global_broker
    else:
        books = {value for value in vars(module).values() if isinstance(value, Cuebook)}
        if len(books) > 1:
            raise ConfigurationError(f"{name!r} has several Cuebooks; name one, as in {name}:book")
        found = books.pop() if books else dramatiq.broker.global_broker
    book = found.book if isinstance(found, LedgerBroker) else found
    if not isinstance(book, Cuebook):
        raise ConfigurationError(f"{app!r} has no Cuebook; build one with book = Cuebook()")
    return book


def _import(name: str) -> ModuleType:
    if name.endswith(".py") or not all(
        part.isidentifier() for part in name.replace("-", "_").split(".")
    ):
        module = name.removesuffix(".py").strip("./").replace("/", ".")
        raise ConfigurationError(
            f"APP is a module's name, such as {module or 'tasks'!r}, not {name!r}"
        )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with needing_extras():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ConfigurationError(f"cannot import {name!r} from {os.getcwd()}") from None
