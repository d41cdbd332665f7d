"""Starts durable private servers, interleaves the systems, and prints medians and ratios."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict

import click

from benchmarks import credentials
from cuebook.cli.tables import print_table
from tests.support.servers import Postgres, Redis

BASELINE = "stock Dramatiq"
SETUPS = {
    BASELINE: ("dramatiq", "postgres", True),
    "Cuebook, PostgreSQL and Redis": ("cuebook", "postgres", True),
    "Cuebook, PostgreSQL": ("cuebook", "postgres", False),
    "Cuebook, SQLite": ("cuebook", "sqlite", False),
}


def measure(postgres, redis, setup, *workload):
    system, database, with_redis = setup
    own = postgres.create_database()
    with tempfile.TemporaryDirectory() as folder:
        url = own if database == "postgres" else f"sqlite:///{folder}/ledger.db"
        arguments = [system, *map(str, workload), url, redis.url if with_redis else ""]
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.drain", *arguments])
    postgres.drop_database(own)
    return json.loads(output)


@click.command()
@click.option("--jobs", type=click.IntRange(100), default=5000, show_default=True)
@click.option("--concurrency", type=click.IntRange(1), default=16, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(jobs, concurrency, rounds):
    """Send jobs one call at a time, then drain them with one worker process."""
    results = defaultdict(list)
    with Postgres(durable=True) as postgres, Redis() as redis:
        runs = [(w, name) for _ in range(rounds) for w in ("noop", "guarded") for name in SETUPS]
        with click.progressbar(runs, label="Measuring", file=sys.stderr) as progress:
            for workload, name in progress:
                rates = measure(postgres, redis, SETUPS[name], workload, jobs, concurrency)
                results[workload, name].append(rates)

    def median(workload, name, rate):
        return statistics.median(result[rate] for result in results[workload, name])

    print(f"{jobs} jobs, concurrency {concurrency}, median of {rounds}")
    print_table(
        ["workload", "system", "sends/s", "drained/s", "drain ratio"],
        [
            [
                workload,
                name,
                round(median(workload, name, "send")),
                round(median(workload, name, "drain")),
                f"{median(workload, name, 'drain') / median(workload, BASELINE, 'drain'):.2f}",
            ]
            for workload, name in results
        ],
    )
    print()
    with Postgres(durable=True) as postgres, Redis() as redis:
        credentials.measure(postgres, redis)


main()
