from contextlib import closing

import click

from cuebook.cli.loading import app_argument, load_book


@click.command()
@app_argument
def migrate(app: str | None) -> None:
    """Create or upgrade the ledger's tables. Several may run at once."""
    with closing(load_book(app)) as book:
        book.migrate()
    click.echo("The ledger is up to date.")
