import threading
from contextlib import closing

import psycopg

from cuebook import Cuebook, Rate, Retry, current_job
from cuebook.scheduler.sidecar import Sidecar
from tests.support.backends import only
from tests.support.clock import SkippingClock
from tests.support.recovery import skip_to_renewal
from tests.support.servers import PgBouncer
from tests.support.waiting import eventually, reaches, runs


@only("postgres")
def test_everything_works_through_pgbouncer_in_transaction_mode(backend, caplog):
    with (
        PgBouncer(backend.database_url, connections=3) as pooler,
        closing(Cuebook(pooler.url)) as book,
    ):
        book.lane("default", concurrency=20, retry=Retry(attempts=1))
        book.lane("limited", rate=Rate(100))
        tick = book.actor(lambda: None, actor_name="tick", queue_name="limited", cron="* * * * * *")

        @book.actor
        def work(n):
            job = current_job()
            job.effect("call", str)
            if n % 20 == 0:
                with job.transaction(complete=True):
                    tick.send()

        book.migrate()
        with book.worker(), Sidecar(book.broker):
            work.send_many(work.message(n) for n in range(600))
            eventually(lambda: book.counts("default")["completed"] == 600, timeout=90)
            eventually(lambda: book.counts("limited")["completed"] > 30)
        assert "ERROR" not in pooler.log

        # Each server connection is borrowed at once, to see that none kept anything of ours.
        borrowed = [psycopg.connect(pooler.url) for _ in range(3)]
        for connection in borrowed:
            left_behind = connection.execute(
                """SELECT (SELECT count(*) FROM pg_prepared_statements),
                          (SELECT count(*) FROM pg_settings WHERE source = 'session'
                                                            AND name <> 'application_name'),
                          (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'
                                                         AND pid = pg_backend_pid())"""
            )
            assert left_behind.fetchone() == (0, 0, 0)
        for connection in borrowed:
            connection.close()
    assert " error=" not in caplog.text


@only("postgres")
def test_handlers_that_hold_every_pooled_connection_cost_no_claim(book):
    size = book.engine.pool.size() + book.engine.pool._max_overflow
    book.lane("default", concurrency=size, lease=30)
    holding, release, clock = [], threading.Event(), SkippingClock.of(book)

    def hog():
        with current_job().transaction(complete=True):
            holding.append(True)
            release.wait(60)

    actor = book.actor(hog)
    messages = actor.send_many(actor.message() for _ in range(size))
    with closing(Cuebook()) as observer, book.worker():
        eventually(lambda: len(holding) == book.engine.pool.checkedout() == size)
        for _ in range(2):
            skip_to_renewal(observer, clock, lease=30)
        release.set()
        for message in messages:
            assert runs(reaches(observer, message, "completed")) == ["completed"]
