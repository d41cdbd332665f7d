"""Prints tables and JSON. Cells are never cut short, and never read as markup or escape codes."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from datetime import UTC, date, datetime
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text


def json_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--json`, which the command receives as `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)


def plain(value: object) -> str:
    """Return a value as one line that is safe to print, with control characters escaped.

    None becomes `-`. A time is shown in UTC, and one with no zone is taken to be so already.
    """
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC) if value.tzinfo else value:%Y-%m-%dT%H:%M:%SZ}"
    text = "-" if value is None else str(value)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows in aligned columns, with each cell as `plain` gives it."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(plain(heading).upper()))
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=10_000, height=1)  # a dumb terminal ignores a width without a height
    console.print(table)


def print_section(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table under a title, or nothing if it has no rows."""
    if rows:
        click.echo(f"\n{title}")
        print_table(headings, rows)


def print_json(value: object) -> None:
    """Print a value as JSON. Dataclasses become objects, times ISO 8601, and other types text."""
    click.echo(json.dumps(_as_data(value), indent=2, default=_as_text))


def print_value(value: object) -> None:
    """Print a value for a person: a list of records as a table, and a record as its fields."""
    _print(_as_data(value), "")


def _as_data(value: object) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, list):
        return [_as_data(each) for each in value]
    if isinstance(value, dict):
        return {name: _as_data(each) for name, each in value.items()}
    return value


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)


def _print(data: Any, indent: str) -> None:
    if data in (None, [], {}):
        click.echo(f"{indent}None.")
    elif isinstance(data, list) and all(isinstance(each, dict) for each in data):
        names = list(dict.fromkeys(name for each in data for name in each))
        print_table(names, [[each.get(name) for name in names] for each in data])
    elif not isinstance(data, dict):
        click.echo(indent + plain(data))
    else:
        for name, value in data.items():
            if value and isinstance(value, dict | list):
                click.echo(f"{indent}{plain(name)}")
                for each in value if isinstance(value, list) else [value]:
                    _print(each, indent + "  ")
            else:
                click.echo(
                    f"{indent + plain(name):<27} {plain(None if value in ({}, []) else value)}"
                )
