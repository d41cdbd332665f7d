"""How long one partition's job waits to start, while another has 100,000 waiting."""

import statistics
import time
from contextlib import closing

from cuebook import Cuebook, Rate
from tests.support.servers import Postgres, Redis
from tests.support.waiting import reaches

BACKLOG, SENDS = 100_000, 20
LIMITS = {"partition_concurrency": 2, "partition_rate": Rate(10, per=1), "ordered": True}


def main():
    with Postgres(durable=True) as postgres, Redis() as redis:
        for name, limit in LIMITS.items():
            with closing(Cuebook(postgres.create_database(), redis.url)) as book:
                book.lane("default", **{name: limit})
                waits = list(_waits(book))
            print(f"{name}: median {statistics.median(waits):.3f} s, longest {max(waits):.3f} s")


def _waits(book):
    job = book.actor(lambda: time.sleep(0.02), actor_name="job")
    book.migrate()
    job.send_many(job.message_with_options(partition="busy") for _ in range(BACKLOG))
    with book.worker():
        for n in range(SENDS):
            record = reaches(book, job.send_with_options(partition=f"quiet-{n}"), "completed")
            yield (record.history[0].started_at - record.created_at).total_seconds()


if __name__ == "__main__":
    main()
