"""`cuebook jobs` lists and shows jobs. Its commands that change them are in `job_changes`."""

import json
from typing import TypeVar

import click

from cuebook.book import Cuebook
from cuebook.cli.commands import job_changes
from cuebook.cli.commands.selection import selecting
from cuebook.cli.output import json_option, plain, print_json, print_section, print_table
from cuebook.model.errors import JobNotFound
from cuebook.model.filters import JobFilter
from cuebook.model.records import JobRecord
from cuebook.model.signatures import group_of
from cuebook.operations.finding import find_jobs, missing
from cuebook.operations.jobs import MAX_PAGE
from cuebook.operations.reports import GROUPINGS, group_jobs, job_report

T = TypeVar("T")

limit_option = click.option(
    "--limit",
    type=click.IntRange(1, MAX_PAGE),
    default=100,
    show_default=True,
    help="The most to show.",
)


@click.group(commands=job_changes.COMMANDS)
def jobs() -> None:
    """List, inspect and change jobs. Each command takes job IDs, filters, or both."""


@jobs.command("list")
@selecting
@click.option("--group-by", type=click.Choice(GROUPINGS), help="Count the jobs instead.")
@limit_option
@json_option
def list_jobs(
    book: Cuebook, wanted: JobFilter, group_by: str | None, limit: int, as_json: bool
) -> None:
    """List jobs, newest first."""
    if group_by:
        groups = _at_most(limit, group_jobs(book.broker.ledger, wanted, group_by))
        if as_json:
            print_json([{group_by: value, "count": count} for value, count in groups])
        elif group_by == "error":
            named = [[count, error and group_of(error), error] for error, count in groups]
            print_table(["jobs", "group", "error"], named)
        else:
            print_table(["jobs", group_by], [[count, value] for value, count in groups])
    elif as_json:
        print_json([job_report(record) for record in _read(book, wanted, limit)])
    else:
        columns = ["id", "lane", "actor", "state", "attempts", "changed_at", "error"]
        records = _read(book, wanted, limit)
        rows = [[getattr(job, column) for column in columns] for job in records]
        if any(job.waiting_for for job in records):
            columns.append("waiting_for")
            rows = [[*row, _waits(job)] for row, job in zip(rows, records, strict=True)]
        print_table(columns, rows)


@jobs.command()
@selecting
@limit_option
@json_option
def show(book: Cuebook, wanted: JobFilter, limit: int, as_json: bool) -> None:
    """Show jobs in full: arguments, attempts, effects, steps and operators' actions."""
    records = _read(book, wanted, max(limit, len(wanted.ids)))
    if absent := set(wanted.ids) - {record.id for record in records}:
        error = missing(book.broker.ledger, min(absent), ", or the filters leave it out")
        raise JobNotFound(plain(error))
    if as_json:
        reports = [job_report(record) for record in records]
        print_json(reports[0] if len(wanted.ids) == 1 else reports)
        return
    for record in records:
        _print_job(record)


def _read(book: Cuebook, wanted: JobFilter, limit: int) -> list[JobRecord]:
    return _at_most(limit, find_jobs(book.broker.ledger, wanted, limit + 1))


def _at_most(limit: int, found: list[T]) -> list[T]:
    if len(found) > limit:
        click.echo(
            f"Only the first {limit} are shown. Narrow the filters or raise --limit.", err=True
        )
    return found[:limit]


def _print_job(record: JobRecord) -> None:
    report = job_report(record)
    history, effects, actions = report.pop("history"), report.pop("effects"), report.pop("actions")
    for name in "steps", "signals", "undo_jobs":
        del report[name]
    report.update(waiting_for=_waits(record), children=len(record.children) or None)
    if record.waiting_for:  # each wait says until when, and one with no end has no run time
        del report["run_at"]
    for name, value in report.items():
        is_data = name in ("args", "kwargs", "result", "progress") and value is not None
        text = _as_json(value) if is_data else value
        click.echo(f"{name:<18}{plain(text)}")
    tracebacks = [attempt.pop("traceback") for attempt in history]
    effects = [{"name": name, **effect} for name, effect in effects.items()]
    for title, rows in ("Attempts", history), ("Effects", effects), ("Actions", actions):
        print_section(title, list(rows[0]) if rows else [], [list(row.values()) for row in rows])
    _print_workflow(record)
    for traceback in [text for text in tracebacks if text][-1:]:
        click.echo("\n".join(["", "The job's last error", *map(plain, traceback.splitlines())]))
    click.echo()


def _waits(record: JobRecord) -> str | None:
    return ", ".join(map(str, record.waiting_for)) or None


def _print_workflow(record: JobRecord) -> None:
    steps = [
        [
            *(step.name, step.kind, step.state, step.started_at, step.ended_at, step.until),
            ", ".join(f"{count} {state}" for state, count in step.children.items()) or None,
            None if step.result is None else _as_json(step.result),
        ]
        for step in record.steps.values()
    ]
    headings = ["name", "kind", "state", "started_at", "ended_at", "until", "children", "result"]
    print_section("Steps", headings, steps)
    signals = [[s.name, s.at, s.by, _as_json(s.value)] for s in record.signals.values()]
    print_section("Signals", ["name", "at", "by", "value"], signals)
    print_section("Undo jobs", ["step", "job"], list(record.undo_jobs.items()))


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
