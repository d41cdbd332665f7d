"""The commit of a job's own transaction, which on PostgreSQL carries the check of its fence."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from cuebook import ClaimLost, Cuebook, Policy, Retry, current_job
from tests.support.backends import only
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, reaches

pytestmark = only("postgres")


def run(book, statement):
    with book.engine.begin() as connection:
        connection.exec_driver_sql(statement)


def lose_the_claim(book, connection):
    held = "state = 'held', fence = fence + 1, lease_until = NULL"
    run(book, f"UPDATE cuebook_jobs SET {held} WHERE state = 'active'")


def break_a_deferred_constraint(book, connection):
    connection.exec_driver_sql("INSERT INTO once VALUES (1), (1)")


def cut_the_connection(book, connection):
    pid = connection.scalar(sa.text("SELECT pg_backend_pid()"))
    run(book, f"SELECT pg_terminate_backend({pid})")
    with book.engine.connect() as watcher:
        alive = sa.text(f"SELECT 1 FROM pg_locks WHERE pid = {pid}")
        eventually(lambda: not watcher.scalar(alive))


def roll_back_and_go_on(book, connection):
    connection.get_transaction().rollback()  # as an ORM's session does
    connection.connection.cursor().execute("INSERT INTO notes VALUES ('afterwards')")


ERRORS = {
    lose_the_claim: ClaimLost,
    break_a_deferred_constraint: sa.exc.IntegrityError,
    cut_the_connection: sa.exc.OperationalError,
    roll_back_and_go_on: sa.exc.InvalidRequestError,
}


@pytest.mark.parametrize("complete", [False, True])
def test_a_commit_that_cannot_be_made_raises_why_and_leaves_nothing(book, notes, complete):
    run(book, "CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    faults, raised = {fault.__name__: fault for fault in ERRORS}, {}

    @book.actor(retry=Retry(attempts=1))
    def work(name):
        try:
            with current_job().transaction(complete=complete) as connection:
                notes.add(connection, name)
                if name in faults:
                    faults[name](book, connection)
        except Exception as error:
            raised[faults[name]] = type(error)
            raise

    with book.worker():
        for name, fault in faults.items():
            reaches(book, work.send(name), "held" if fault is lose_the_claim else "failed")
            eventually(lambda: fault in raised)  # noqa: B023
            reaches(book, work.send("sound"), "completed")
    assert raised == ERRORS
    assert notes.all() == ["sound"] * len(faults)


@pytest.mark.parametrize("statements", [0, 1])
def test_a_completion_whose_reply_is_lost_counts_as_one_and_is_made_once(
    book, backend, notes, statements
):
    heard = []

    class Listener(Policy):
        def after_settle(self, job, outcome, state):
            heard.append((outcome, state))

    with Proxy(backend.database_url) as proxy, closing(Cuebook(proxy.url)) as far:
        far.broker.add_middleware(Listener())

        @far.actor
        def work():
            for _ in range(statements):
                current_job().write_on_completion(notes.insert(), {"text": "once"})
            proxy.lose_reply(*[b"SET state = 'completed'", b"COMMIT\0"][: 1 + statements])

        work.send()
        with far.worker():
            assert eventually(lambda: heard) == [("completed", "completed")]
        assert (proxy.lost_replies, notes.all()) == (1, ["once"] * statements)
