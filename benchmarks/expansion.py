"""How long a batch takes to become deliveries, and how much memory that needs."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

from cuebook import Cuebook
from cuebook.actors.notifications import Recipient, install
from tests.support.servers import Postgres, Redis


def store(settings, size):
    with closing(Cuebook(*settings)) as book:
        batches = install(book).batches
        book.migrate()
        people = (Recipient(f"p{n}@example.com", variables={"n": n}) for n in range(size))
        started = time.perf_counter()
        id = batches.add(people, subject="News", body="Hello {{ n }}").batch_id
        return id, time.perf_counter() - started


def expand(settings, id, size):
    with closing(Cuebook(*settings)) as book:
        batches = install(book).batches
        started = time.perf_counter()
        batches.run(id)
        seconds = time.perf_counter() - started
        assert book.counts("notification-email")["waiting"] == size
        return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(step, *arguments):
    """In a process of its own, so that the peak of memory is that step's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(step, *arguments).result()


if __name__ == "__main__":
    with (
        Postgres(durable=True) as postgres,
        Redis() as redis,
        tempfile.TemporaryDirectory() as here,
    ):
        for size in 10_000, 100_000:
            for name, settings in {
                "PostgreSQL and Redis": (postgres.create_database(), redis.url),
                "SQLite": (f"sqlite:///{here}/{size}.db", ""),
            }.items():
                id, storing = apart(store, settings, size)
                seconds, peak = apart(expand, settings, id, size)
                print(
                    f"{name}, {size}: store {storing:.1f} s, expand {seconds:.1f} s, {peak:.0f} MB"
                )
