import pytest

from cuebook import WrongState
from tests.support.backends import only
from tests.support.clock import SharedClock
from tests.support.recovery import QUICK_RECOVERY, expire_leases, skip_to_renewal
from tests.support.waiting import eventually, outcomes, reaches, runs

pytestmark = only("postgres+redis")


def test_a_key_that_is_sent_again_does_not_hinder_recovery_or_replay(site):
    site.extend(QUICK_RECOVERY)
    record, jobs = site.tasks.record, site.book.jobs
    keyed = record.send_with_options(args=("keyed", "go"), key="K")
    others = record.send_many(record.message(n, "go") for n in range(10))
    doomed = site.worker(CUEBOOK_LANE_DEFAULT_CONCURRENCY="11")
    eventually(lambda: site.book.counts("default")["active"] == 11)
    assert record.send_with_options(args=("again",), key="K").message_id == keyed.message_id
    doomed.kill()
    doomed.wait()
    expire_leases(site.book)
    site.open_gate("go")
    worker = site.worker()
    for message in keyed, *others:
        assert outcomes(reaches(site.book, message, "completed", 60)) == ["lost", "completed"]
    assert sorted(site.notes()) == [*"0123456789", "keyed"]

    # A failed job keeps its key, so there is never a newer one for its replay to clash with.
    failed = reaches(site.book, site.tasks.leak.send_with_options(args=(1,), key="K"), "failed")
    worker.terminate()
    worker.wait(40)
    assert (
        site.tasks.leak.send_with_options(args=(2,), key="K", revive=True).message_id == failed.id
    )
    jobs.retry(failed.id)
    assert [(job.state, job.args) for job in jobs.list(actor="leak")] == [("waiting", [1])]
    with pytest.raises(WrongState, match="completed"):
        jobs.retry(keyed.message_id)


BUSY = """
@book.actor
def spin():
    note("start")
    while not Path("go").exists():
        sum(range(100_000))
"""


def test_claims_are_renewed_while_every_thread_computes_and_while_the_worker_drains(site):
    site.extend(BUSY + SharedClock.INSTALL)
    busy, clock = site.worker(LEASE="15"), SharedClock(site.folder)
    spin = site.book.actor(lambda: None, actor_name="spin")
    messages = spin.send_many(spin.message() for _ in range(4))
    eventually(lambda: len(site.notes()) == 4)
    skip_to_renewal(site.book, clock, lease=15)
    busy.terminate()
    site.logs("draining")
    for _ in range(2):  # the first may have been under way
        skip_to_renewal(site.book, clock, lease=15)
    site.open_gate("go")
    assert busy.wait(40) == 0
    assert [runs(site.book.jobs.get(m.message_id)) for m in messages] == [["completed"]] * 4
    assert site.notes() == ["start"] * 4
