import json
from contextlib import closing

import click

from cuebook.cli.loading import app_argument, json_option, load_book
from cuebook.cli.tables import print_table
from cuebook.model.states import State
from cuebook.operations.status import read_status


@click.command()
@app_argument
@json_option
def status(app: str | None, as_json: bool) -> None:
    """Show each lane's jobs and limits."""
    with closing(load_book(app)) as book:
        report = read_status(book.broker.ledger)
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    columns = [*State, "concurrency", "attempts", "rate"]
    print_table(
        ["lane", *columns],
        [
            [f"{name} (paused)" if lane["paused"] else name, *(lane[column] for column in columns)]
            for name, lane in report["lanes"].items()
        ],
    )
