import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from chaos.checker import violations
from chaos.run import plan, run
from chaos.stage import PRODUCERS, WORKERS, Stage
from chaos.summary import summary


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Chooses the jobs, the provider's answers and the faults.")
@click.option("--jobs", default=5000, type=click.IntRange(1), help="Send at least this many.")
@click.option("--faults", "count", default=20, type=click.IntRange(0), help="Cause this many.")
@click.option("--sqlite", is_flag=True, help="Use SQLite and no servers: only processes fail.")
def main(seed, jobs, count, sqlite):
    """Run jobs through faults on private servers, and exit with 1 if a guarantee was broken."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="cuebook-chaos-"))
    faults, began = plan(seed, count, sqlite=sqlite), time.monotonic()

    def announce(number, fault):
        click.echo(f"{time.monotonic() - began:4.0f} s  {number}/{count}  {fault.name}", err=True)

    with Stage(folder, seed, sqlite=sqlite) as stage:
        try:
            run(stage, jobs, faults, announce)
        except TimeoutError as error:
            sys.exit(f"chaos: {error}. The logs are in {folder}.")
        evidence = stage.finish()
    broken = violations(evidence)
    click.echo(
        f"Seed {seed}: {stage.sent:,} jobs and {count} faults in {time.monotonic() - began:.0f} s,"
        f" with {WORKERS} workers and {PRODUCERS} producers on"
        f" {'SQLite' if sqlite else 'PostgreSQL and Redis'}"
        f" ({os.cpu_count()} cores, Python {platform.python_version()}).\n"
    )
    click.echo(summary(evidence, faults, broken))
    if broken:
        with (folder / "jobs.log").open("w") as log:
            log.writelines(f"{n} {story}\n" for n, story in evidence.stories.items())
        sys.exit(f"chaos: a guarantee was broken. The logs and each job's story are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
