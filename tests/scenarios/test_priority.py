import time

import pytest

from cuebook import Rate, Retry, current_job
from cuebook.operations.status import read_status
from tests.support.backends import only
from tests.support.waiting import eventually, outcomes, reaches


@pytest.mark.parametrize(
    ("backend", "rate"),
    [("sqlite", None), ("postgres+redis", None), ("postgres+redis", Rate(5, per=0.5))],
    indirect=["backend"],
)
def test_an_urgent_job_and_its_retry_pass_a_backlog_of_5000(book, rate):
    book.lane("default", concurrency=2, rate=rate, retry=Retry(attempts=2, backoff=0.3))
    normal = book.actor(lambda: time.sleep(0.1), actor_name="normal")
    urgent = book.actor(lambda: 1 / (current_job().attempt - 1), actor_name="urgent", priority=1)
    normal.send_many(normal.message() for _ in range(5000))
    with book.worker():
        eventually(lambda: book.jobs.list(state="completed", limit=1))
        record = reaches(book, urgent.send(), "completed")
    assert outcomes(record) == ["error", "completed"]
    starts = [
        job.history[0].started_at for job in book.jobs.list(actor="normal", state="completed")
    ]
    for due, attempt in zip([record.created_at, record.run_at], record.history, strict=True):
        # At worst it waits for the relay, which comes once in 20 of these jobs.
        assert sum(due < start < attempt.started_at for start in starts) <= 25


@only("postgres+redis")
def test_a_stream_of_urgent_jobs_starves_the_rest_and_the_wait_shows(book):
    book.lane("default", concurrency=1)
    ran = []

    @book.actor(priority=1)
    def urgent(left):
        ran.append(read_status(book.broker.ledger)["lanes"]["default"]["oldest_due_seconds"])
        time.sleep(0.05)
        if left:
            urgent.send(left - 1)

    normal = book.actor(lambda: ran.append("normal"), actor_name="normal").send()
    urgent.send(10)
    with book.worker():
        reaches(book, normal, "completed")
    assert ran.index("normal") == 11
    assert ran[10] >= ran[0] + 0.49
