"""The options by which an operator picks jobs, and says who is acting and why."""

import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any

import click

from cuebook.cli.loading import app_option, load_book
from cuebook.model.filters import JobFilter
from cuebook.model.states import State

Command = Callable[..., None]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _moment(text: str) -> datetime:
    if ago := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhd])", text.strip()):
        return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is neither an age, like 90m, nor an ISO 8601 time") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def selecting(command: Command) -> Command:
    """Calls the command with the book and a `JobFilter`."""

    @click.argument("ids", nargs=-1)
    @click.option("--lane")
    @click.option("--actor")
    @click.option("--state", type=click.Choice([state.value for state in State]))
    @click.option("--since", type=_moment, metavar="WHEN", help="Last changed since: 2h, or UTC.")
    @click.option("--until", type=_moment, metavar="WHEN", help="Last changed before.")
    @click.option("--error", help="Part of the last error, in any case.")
    @click.option("--key")
    @app_option
    @wraps(command)
    def run(app: str | None, **options: Any) -> None:
        wanted = JobFilter(**{field.name: options.pop(field.name) for field in fields(JobFilter)})
        with closing(load_book(app)) as book:
            command(book, wanted, **options)

    return run


def accountable(command: Command) -> Command:
    command = click.option("--reason", help="Why. It is recorded.")(command)
    return click.option("--by", help="Who is acting, if not this account.")(command)
