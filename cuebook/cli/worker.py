import signal
import sys
import threading
from contextlib import closing

import click

from cuebook.cli.loading import app_argument, load_book
from cuebook.cli.logs import configure_logs


@click.command()
@app_argument
@click.option("--lanes", metavar="A,B", help="Work only these lanes.")
@click.option("--burst", is_flag=True, help="Exit once nothing is due or running.")
def worker(app: str | None, lanes: str | None, burst: bool) -> None:
    """Run jobs until SIGTERM or SIGINT."""
    stopping = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stopping.set())
    with closing(load_book(app)) as book:
        configure_logs()
        names = [name.strip() for name in lanes.split(",") if name.strip()] if lanes else None
        book.broker.emit_after("process_boot")
        running = book.worker(names).start()
        while not stopping.wait(0.1 if burst else 1) and not (burst and running.is_idle):
            pass
        sys.exit(0 if running.stop() else 1)
