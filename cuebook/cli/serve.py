from contextlib import ExitStack
from functools import partial

import click

from cuebook.book import Cuebook
from cuebook.cli.extras import needing_extras
from cuebook.cli.loading import app_argument
from cuebook.cli.running import PORT, host_option, run_service

port_option = click.option(
    "--port", type=PORT, default=8000, show_default=True, help="The web server's port."
)


@click.command()
@app_argument
@host_option
@port_option
def serve(app: str | None, host: str, port: int) -> None:
    """Serve the webhooks and the JSON API until SIGTERM or SIGINT."""
    run_service("web", app, partial(start_web, host=host, port=port))


def start_web(book: Cuebook, stack: ExitStack, host: str, port: int) -> None:
    with needing_extras():
        from cuebook.web import create_app
        from cuebook.web.server import serving

    application = create_app(book)
    database = book.broker.ledger.database
    database.check_schema(database.senders)
    stack.enter_context(serving(application, host, port))
