"""The options by which an operator picks jobs, and says who is acting and why."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from functools import wraps
from typing import Any

import click

from cuebook.book import Cuebook
from cuebook.cli.loading import app_option, load_book
from cuebook.cli.times import time_ago
from cuebook.model.checks import known_names
from cuebook.model.errors import InvalidInput
from cuebook.model.filters import JobFilter
from cuebook.model.states import State

Command = Callable[..., None]


def selecting(command: Command) -> Command:
    """Calls the command with the book and a `JobFilter`."""

    @click.argument("ids", nargs=-1)
    @click.option("--lane")
    @click.option("--actor")
    @click.option("--state", type=click.Choice([state.value for state in State]))
    @click.option("--since", type=time_ago, metavar="WHEN", help="Last changed since: 2h, or UTC.")
    @click.option("--until", type=time_ago, metavar="WHEN", help="Last changed before.")
    @click.option("--error", help="Part of the last error, in any case.")
    @click.option("--key")
    @app_option
    @wraps(command)
    def run(app: str | None, **options: Any) -> None:
        wanted = JobFilter(**{field.name: options.pop(field.name) for field in fields(JobFilter)})
        with closing(load_book(app)) as book:
            _check_names(book, wanted)
            command(book, wanted, **options)

    return run


def _check_names(book: Cuebook, wanted: JobFilter) -> None:
    """A slip must not read as "nothing failed". The ledger may hold another application's jobs."""
    declared = book.broker.ledger.catalog
    if (
        wanted.lane
        and wanted.lane not in declared.lanes
        and not book.jobs.list(lane=wanted.lane, limit=1)
    ):
        known_names("lane", [wanted.lane], declared.lanes, InvalidInput)
    if (
        wanted.actor
        and wanted.actor not in declared.actors
        and not book.jobs.list(actor=wanted.actor, limit=1)
    ):
        known_names("actor", [wanted.actor], declared.actors, InvalidInput)


def accountable(command: Command) -> Command:
    command = click.option("--reason", help="Why. It is recorded.")(command)
    return click.option("--by", help="Who is acting, if not this account.")(command)
