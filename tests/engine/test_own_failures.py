"""A failure in one of Cuebook's own threads costs no more than the work that it was doing."""

import threading
import time

import pytest

from cuebook import Policy, Retry, current_job
from cuebook.middleware.logs import Logs
from cuebook.model.jobs import Ticket
from cuebook.runtime.claimer import Claimer
from cuebook.runtime.maintenance.call_memory import CallMemory
from cuebook.runtime.runtime import Runtime
from cuebook.runtime.watchdog import STALL, Watchdog
from cuebook.transport.ledger import LedgerTransport
from cuebook.transport.publisher import AfterCommitPublisher
from cuebook.transport.redis import RedisTransport
from cuebook.transport.redis_url import RedisUrl
from cuebook.worker.worker import runtime_of
from tests.support.backends import only
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually, outcomes, reaches

TICKET = Ticket(0, 0, 1, "default", 0)


@pytest.fixture
def fail_once(monkeypatch):
    def fail_once(owner, name, when=lambda *arguments: True):
        """Make a method raise once, and return the event of that."""
        method, failed = getattr(owner, name), threading.Event()

        def failing(*arguments):
            if not failed.is_set() and when(*arguments):
                failed.set()
                raise RuntimeError("a bug")
            return method(*arguments)

        monkeypatch.setattr(owner, name, failing)
        return failed

    return fail_once


@only("sqlite")
@pytest.mark.parametrize("method", ["_scan", "_expire"])
def test_deadlines_are_kept_after_the_watchdog_has_failed(book, fail_once, method):
    clock, failed, go = SkippingClock.of(book), fail_once(Watchdog, method), threading.Event()
    began = threading.Event()

    @book.actor(deadline=10, retry=Retry(attempts=1))
    def work():
        began.set()
        go.wait(60)

    book.lane("default", lease=100_000)
    message = work.send()
    with book.worker():
        assert began.wait(30)
        eventually(lambda: clock.skip(5) or book.jobs.get(message.message_id).state == "failed")
        go.set()
    assert failed.is_set()
    assert outcomes(book.jobs.get(message.message_id)) == ["timeout"]


@only("sqlite")
@pytest.mark.parametrize(
    "failure",
    [
        (CallMemory, "add", lambda memory, writes: any(each.call.returned for each in writes)),
        (Runtime, "settled"),
    ],
    ids=["taking a write", "answering one"],
)
def test_no_write_or_slot_is_lost_when_the_coordinator_fails(book, fail_once, failure):
    failed = fail_once(*failure)
    work = book.actor(lambda: current_job().effect("call", lambda call: 1), actor_name="work")
    messages = work.send_many([work.message() for _ in range(4)])
    with book.worker() as worker:
        for message in messages:
            assert outcomes(reaches(book, message, "completed")) == ["completed"]
        eventually(lambda: not runtime_of(worker).places)
    assert failed.is_set()


@only("sqlite")
def test_a_policy_hears_of_an_ending_although_the_log_failed(book, fail_once):
    class Listener(Policy):
        def after_settle(self, job, outcome, state):
            heard.append(job.id)

    heard, failed = [], fail_once(Logs, "after_settle_all")
    book.broker.add_middleware(Listener())
    message = book.actor(print).send()
    with book.worker():
        assert eventually(lambda: heard) == [message.message_id]
    assert failed.is_set()


@only("sqlite")
def test_the_room_of_a_claim_that_fails_late_is_given_up_only_once(book, fail_once):
    book.actor(print)
    with book.worker() as worker:
        failed, coordinator = fail_once(Claimer, "_nap"), runtime_of(worker).coordinator
        claimer = coordinator.claimer
        eventually(lambda: claimer.lanes)
        coordinator.ask(lambda: claimer.ring("default"))
        assert failed.wait(30)
        slots = coordinator.slots
        assert coordinator.ask(lambda: slots.free_threads).result(30) == slots.threads


def test_delayed_tickets_are_published_after_one_has_failed(fail_once):
    transport, rung = LedgerTransport(), threading.Event()
    transport.listen(lambda lane: rung.set(), None)
    publisher, failed = AfterCommitPublisher(transport), fail_once(transport, "publish")
    for event in failed, rung:
        publisher.announce(None, [TICKET._replace(wait_ms=1)])
        assert event.wait(30)
    publisher.close()


def test_a_send_needs_no_thread_to_probe_redis(redis_server, fail_once):
    transport, rung = RedisTransport(RedisUrl(redis_server.url), "no-threads"), []
    transport.falling_back = True
    transport.fallback.listen(rung.append, None)
    failed = fail_once(threading.Thread, "start", lambda thread: thread.name == "cuebook-probe")
    transport.publish([TICKET])
    transport.close()
    assert (failed.is_set(), rung) == (True, ["default"])


@only("sqlite")
def test_a_stall_that_begins_during_the_watchdogs_scan_is_logged(book, monkeypatch, caplog):
    go = threading.Event()

    @book.actor
    def hog():
        monkeypatch.setattr(Watchdog, "_scan", lambda watchdog: time.sleep(2 * STALL))
        go.wait(60)

    hog.send()
    with book.worker():
        try:
            eventually(lambda: "actors=hog" in caplog.text, 15)
        finally:
            monkeypatch.undo()
            go.set()
