import threading

import pytest
import sqlalchemy as sa

from cuebook import Cuebook, Permanent, Retry, Snooze, WrongState, current_job
from tests.support.backends import ENDLESS, only
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually, outcomes, reaches


def test_rows_sends_and_completion_commit_together(book, notes):
    follow_up = book.actor(lambda: None, actor_name="follow_up", queue_name="later")

    @book.actor(retry=Retry(backoff=0))
    def work():
        job = current_job()
        with job.transaction(complete=True) as connection:
            notes.add(connection, f"attempt {job.attempt}")
            follow_up.send()
            assert job.attempt == 2
        raise ValueError("too late to matter")

    with book.worker(["default"]):
        record = reaches(book, work.send(), "completed")
    assert (outcomes(record), notes.all()) == (["error", "completed"], ["attempt 2"])
    assert book.counts("later")["waiting"] == 1


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda job, connection: job.effect("call", print), "inside a transaction"),
        (lambda job, connection: job.transaction().__enter__(), "inside a transaction"),
        (lambda job, connection: connection.commit(), "Cuebook ends this transaction"),
    ],
)
def test_nothing_inside_a_transaction_can_commit_past_the_fence(book, notes, misuse, reason):
    @book.actor(retry=Retry(attempts=1))
    def work():
        with current_job().transaction() as connection:
            notes.add(connection, "unfenced")
            misuse(current_job(), connection)

    with book.worker():
        assert reason in reaches(book, work.send(), "failed").error
    assert notes.all() == []


def test_a_transaction_past_its_deadline_is_rolled_back_and_unlocks(book, notes):
    wake, over, clock = threading.Event(), threading.Event(), SkippingClock.of(book)

    @book.actor(deadline=10, retry=Retry(attempts=1))
    def stuck():
        try:
            with current_job().transaction(complete=True) as connection:
                notes.add(connection, "before")
                clock.skip(10)
                wake.wait(60)
                notes.add(connection, "after")
        finally:
            over.set()

    with book.worker():
        message = stuck.send()
        assert outcomes(reaches(book, message, "failed")) == ["timeout"]
        wake.set()
        assert over.wait(30)
    assert (notes.all(), book.jobs.get(message.message_id).state) == ([], "failed")


@only("sqlite")
@pytest.mark.parametrize("stuck", ["waiting", "in a statement"])
def test_a_deadline_frees_the_write_lock_although_a_result_is_half_read(book, notes, stuck):
    wake, results = threading.Event(), []

    @book.actor(retry=Retry(attempts=1))
    def work():
        with current_job().transaction() as connection:
            for text in "abc":
                notes.add(connection, text)
            results.append(connection.execute(notes.table.select()))
            results[0].fetchone()
            current_job().end_within(0.1)
            if stuck == "in a statement":
                connection.exec_driver_sql(ENDLESS)
            wake.wait(60)

    with book.worker():
        try:
            assert outcomes(reaches(book, work.send(), "failed")) == ["timeout"]
        finally:
            wake.set()
    assert notes.all() == []


def test_on_change_sees_each_change_but_claim_and_completion(book, notes):
    def on_change(connection, record):
        last = record.history[-1].outcome
        notes.add(connection, f"{record.state.replace('delayed', 'waiting')} after {last}")

    steps = [Snooze(0), ValueError(), ValueError(), Permanent(), Snooze(3600)]

    @book.actor(retry=Retry(attempts=2, backoff=0), on_change=on_change)
    def work():
        if steps:
            raise steps.pop(0)

    with book.worker():
        message = work.send_with_options(key="k")
        reaches(book, message, "failed")
        work.send_with_options(key="k", revive=True)
        book.jobs.retry(reaches(book, message, "failed").id)
        book.jobs.cancel(reaches(book, message, "delayed").id)
        book.jobs.retry(message.message_id)
        reaches(book, message, "completed")
    assert notes.all() == [
        "waiting after snoozed",
        "waiting after error",
        *["failed after error", "waiting after error"] * 2,
        "waiting after snoozed",
        "cancelled after snoozed",
        "waiting after snoozed",
    ]


def test_on_change_that_raises_holds_its_own_job_alone(book, notes):
    follow_up = book.actor(lambda n: None, actor_name="follow_up", queue_name="later")

    def on_change(connection, record):
        follow_up.send(*record.args)
        if record.args == [3]:
            connection.execute(sa.text("SELECT * FROM missing"))

    @book.actor(on_change=on_change)
    def work(n):
        raise Permanent

    messages = work.send_many(work.message(n) for n in range(8))
    with book.worker(["default"]):
        eventually(lambda: book.counts("default")["failed"] == 7)
        assert reaches(book, messages[3], "held").error.startswith("on_change raised")
    assert sorted(job.args[0] for job in book.jobs.list(lane="later")) == [0, 1, 2, 4, 5, 6, 7]


def test_a_process_without_the_hook_cannot_change_the_job(book):
    message = book.actor(print, on_change=print).send()
    bare = Cuebook()
    with pytest.raises(WrongState, match="loads its application"):
        bare.jobs.cancel(message.message_id)
    bare.close()


def test_controls_roll_back_with_the_callers_transaction(book):
    job_id = book.actor(print).send().message_id
    with book.engine.connect() as connection:
        assert book.jobs.cancel(job_id, session=connection).state == "cancelled"
        assert book.jobs.remove(job_id, session=connection)
    assert book.jobs.get(job_id).state == "waiting"


@only("sqlite")
def test_a_hosts_open_read_blocks_nobody_and_can_write_later(book, notes):
    idle = book.actor(lambda: None, actor_name="idle")
    with book.engine.connect() as connection:
        connection.execute(sa.select(notes.table)).all()
        idle.send()
        notes.add(connection, "after the read")
        connection.commit()
    assert notes.all() == ["after the read"]
