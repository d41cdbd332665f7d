import time
from functools import partial

import pytest

from cuebook import Rate, Retry, current_job
from cuebook.operations.status import read_status
from cuebook.transport.redis_queue import _TIME_SPAN
from tests.support.backends import only
from tests.support.waiting import eventually, outcomes, reaches


@pytest.fixture
def is_announced(backend, request):
    """Says whether a worker can know of an urgent job, which with Redis takes its ticket."""
    if "redis" not in backend.name:
        yield lambda: True
        return
    queue = f"{backend.environment['CUEBOOK_NAMESPACE']}:lane:default"
    with request.getfixturevalue("redis_server").client() as client:
        yield partial(client.zcount, queue, _TIME_SPAN, 2 * _TIME_SPAN - 1)


@pytest.mark.parametrize(
    ("backend", "rate"),
    [("sqlite", None), ("postgres+redis", None), ("postgres+redis", Rate(5, per=0.5))],
    indirect=["backend"],
)
def test_an_urgent_job_and_its_retry_pass_a_backlog_of_5000(book, is_announced, rate):
    book.lane("default", concurrency=2, rate=rate, retry=Retry(attempts=2, backoff=0.3))
    went_first = []

    def is_due():
        return (job := book.jobs.find(urgent, "k")) and job.state == "waiting"

    @book.actor
    def normal():
        if is_due():
            went_first.append(current_job().id)
            eventually(lambda: is_announced() or not is_due())
        time.sleep(0.1)

    urgent = book.actor(lambda: 1 / (current_job().attempt - 1), actor_name="urgent", priority=1)
    normal.send_many(normal.message() for _ in range(5000))
    with book.worker():
        eventually(lambda: book.jobs.list(state="completed", limit=1))
        record = reaches(book, urgent.send_with_options(key="k"), "completed")
    assert outcomes(record) == ["error", "completed"]
    assert len(went_first) <= 25


@only("postgres+redis")
def test_a_stream_of_urgent_jobs_starves_the_rest_and_the_wait_shows(book, is_announced):
    book.lane("default", concurrency=1)
    ran = []

    @book.actor(priority=1)
    def urgent(left):
        if not ran:
            normal.send()
        ran.append(read_status(book.broker.ledger)["lanes"]["default"]["oldest_due_seconds"])
        time.sleep(0.05)
        if left:
            urgent.send(left - 1)
            eventually(is_announced)

    normal = book.actor(lambda: ran.append("normal"), actor_name="normal")
    urgent.send(10)
    with book.worker():
        eventually(lambda: book.counts("default")["completed"] == 12)
    assert ran.index("normal") == 11
    assert ran[10] >= 0.49
