"""`cuebook notifications` shows, stops, reports on and retries what has been sent."""

from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

import click

from cuebook.actors.notifications import Batch, Recipient, Status
from cuebook.actors.notifications.commands import options, people
from cuebook.actors.notifications.commands.files.exports import export_options, write_csv
from cuebook.actors.notifications.orchestration.batches import all_deliveries
from cuebook.commands import (
    app_option,
    by_option,
    json_option,
    print_json,
    print_table,
    reason_option,
)

_REPORTED = {
    "address": "address",
    "account": "account",
    "channel": "channel",
    "status": "status",
    "attempts": "attempts",
    "error": "error",
    "settled at (UTC)": "settled_at",
    "provider": "provider",
    "provider's ID": "provider_message_id",
    "delivery": "id",
}

_limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=20,
    show_default=True,
    help="The most to show.",
)


@click.group(commands=[people.opt_outs, people.suppressions])
def notifications() -> None:
    """Follow, stop or retry batches, find who got what, and manage opt-outs."""


@notifications.command()
@click.argument("batch", required=False)
@_limit_option
@json_option
@app_option
def status(batch: str | None, limit: int, as_json: bool, app: str | None) -> None:
    """Show one batch, or the newest, with what has become of their deliveries."""
    batches = options.load(app).batches
    _show(batches.list(limit=limit) if batch is None else batches.get(batch), as_json)


@notifications.command()
@click.argument("batch")
@by_option
@reason_option
@json_option
@app_option
def cancel(batch: str, as_json: bool, app: str | None, **who: Any) -> None:
    """Stop whatever a batch has not sent yet."""
    _show(options.load(app).batches.cancel(batch, **who), as_json)


@notifications.command()
@options.somebody
@_limit_option
@json_option
@app_option
def find(who: Recipient, limit: int, as_json: bool, app: str | None) -> None:
    """Show what became of the messages to an ADDRESS or an account, newest first."""
    found = options.load(app).history(who, limit=limit)
    if as_json:
        print_json(found)
    elif not found:
        click.echo("There is no delivery to them. A batch has none until its time has come.")
    else:
        rows = (
            [
                d.settled_at or d.created_at,
                d.channel,
                d.subject or d.template or d.key,
                d.status,
                d.error,
                d.batch_id,
            ]
            for d in found
        )
        print_table(["when", "channel", "message", "status", "error", "batch"], rows)


@notifications.command()
@click.argument("batch")
@export_options
@app_option
def report(batch: str, output: Path | None, delimiter: str, app: str | None) -> None:
    """Write what became of each delivery of a batch, as a CSV file for Excel."""
    batches = options.load(app).batches
    batches.get(batch)  # a wrong ID must not leave an empty file
    rows = map(attrgetter(*_REPORTED.values()), all_deliveries(batches, batch))
    write_csv(output, delimiter, list(_REPORTED), rows)


@notifications.command()
@click.argument("batch")
@by_option
@reason_option
@json_option
@app_option
def retry(batch: str, as_json: bool, app: str | None, **who: Any) -> None:
    """Queue a batch's failed deliveries again, for `cuebook worker` to send."""
    batches = options.load(app).batches
    reopened = batches.retry(batch, **who)
    left = batches.get(batch).counts[Status.FAILED_TERMINAL]
    if as_json:
        print_json({"reopened": reopened, "still_failed": left})
        return
    click.echo(f"{reopened:,} queued again.")
    if left:
        click.echo(f"{left:,} still failed: see `cuebook notifications suppressions list`.")


def _show(found: Batch | list[Batch], as_json: bool) -> None:
    if as_json:
        print_json(asdict(found) if isinstance(found, Batch) else list(map(asdict, found)))
    elif not found:
        click.echo("There are no batches.")
    else:
        rows = map(_row, [found] if isinstance(found, Batch) else found)
        print_table(["batch", "status", "due", "recipients", "deliveries"], rows)


def _row(batch: Batch) -> list[object]:
    counts = ", ".join(f"{count:,} {status}" for status, count in batch.counts.items() if count)
    due, size = batch.scheduled_at or batch.created_at, batch.size or "all accounts"
    return [batch.id, batch.status, due, size, counts or None]
