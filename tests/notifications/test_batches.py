from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.orm import Session

from cuebook import InvalidInput, NotSent, WrongState
from cuebook.actors.notifications import (
    Account,
    DeliveryReport,
    InvalidRecipients,
    Recipient,
    tables,
)
from cuebook.actors.notifications.delivery.jobs import DeliveryJobs
from cuebook.actors.notifications.orchestration import expansion
from cuebook.providers.messages import SendUnknown
from tests.notifications.support import OMAR, SARA, Host, ago, people
from tests.support.backends import only
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(expansion, "CHUNK", 4)


def job_of(host, stored):
    return host.book.jobs.find("run-notification-batch", f"notification-batch-{stored.batch_id}")


@only("sqlite", "postgres")
def test_a_batch_becomes_deliveries_on_both_channels_with_its_urgency(book):
    host = Host(book)
    by_sms = Recipient("0500000001", channel="sms", variables={"name": "Noura"})
    stored = host.batch([*people(8), by_sms], urgent=True)
    assert (host.deliveries(stored), job_of(host, stored).args) == ([], [stored.batch_id])
    host.orchestrate()
    batch = host.notifications.batches.get(stored.batch_id)
    assert (batch.status, batch.expanded, batch.counts["queued"]) == ("completed", 9, 9)
    assert host.job(stored, 8, "sms").priority == 1
    assert {d.id for d in host.work(stored)} == set(stored.delivery_ids.values())
    assert ("+966500000001", "", "Hello Noura") in [(m.to, m.subject, m.body) for m in host.calls]


@only("sqlite")
def test_a_future_batch_waits_and_its_time_cannot_change_by_accident(book):
    host, later = Host(book), ago(hours=-1).replace(microsecond=0)
    stored = host.batch(at=later, key="k")
    host.orchestrate()
    assert (job_of(host, stored).state, job_of(host, stored).run_at) == ("delayed", later)
    again = host.batch(at=later, key="k")
    assert (again.added, again.batch_id) == (0, stored.batch_id)
    assert again.delivery_ids == stored.delivery_ids
    with pytest.raises(WrongState, match="cancel it"):
        host.batch(key="k")
    with pytest.raises(InvalidRecipients):
        host.batch([Recipient(SARA.address, variables={"name": "S"})], at=later, key="k")
    with pytest.raises(InvalidInput, match="time zone"):
        host.batch(at=later.replace(tzinfo=None))


@only("postgres")
def test_expansion_goes_on_after_a_failure_and_beside_another_run(book, monkeypatch):
    host, send, chunks = Host(book), DeliveryJobs.send, []
    stored = host.batch(people(30))

    def fail_in_the_third(jobs, channel, ids, options):
        send(jobs, channel, ids, options)
        chunks.append(ids)
        if len(chunks) == 3:
            raise OSError("disk")

    monkeypatch.setattr(DeliveryJobs, "send", fail_in_the_third)
    with pytest.raises(OSError, match="disk"):
        host.notifications.batches.run(stored.batch_id)
    assert (len(host.deliveries(stored)), host.unfinished()) == (8, 8)
    with ThreadPoolExecutor() as threads:
        list(threads.map(host.notifications.batches.run, [stored.batch_id] * 3))
    assert (len(host.deliveries(stored)), host.unfinished()) == (30, 30)
    assert max(map(len, chunks)) == 4


@only("sqlite", "postgres")
def test_the_audience_can_be_every_active_account_with_an_address(book):
    host = Host(book)
    stored = host.batch("accounts", variables={"name": "all"})
    for n in range(12):
        email = f"p{n}@example.com" if n else None
        host.notifications.save_account(Account(f"u{n}", email=email, active=n != 1))
    host.orchestrate()
    assert {d.account for d in host.work(stored)} == {f"u{n}" for n in range(2, 12)}
    assert {message.body for message in host.calls} == {"Hello all"}
    with pytest.raises(InvalidInput, match="unknown variable name"):
        host.batch("accounts")


@only("sqlite")
def test_the_status_and_not_the_job_decides_cancellation(book):
    host, batches = Host(book), book.packages["notifications"].batches
    kept, cancelled = host.batch(), host.batch()
    assert (batches.dequeue(kept.batch_id), batches.dequeue(kept.batch_id)) == (True, False)
    assert batches.enqueue(kept.batch_id) == batches.enqueue(kept.batch_id)
    assert batches.cancel(cancelled.batch_id).status == "cancelled"
    assert (job_of(host, cancelled), batches.enqueue(cancelled.batch_id)) == (None, None)
    batches.actor.send(cancelled.batch_id)
    host.orchestrate()
    assert (len(host.deliveries(kept)), host.deliveries(cancelled)) == (2, [])


@only("sqlite", "postgres")
def test_cancelling_empties_the_lane_and_the_same_send_then_reaches_the_rest(book):
    host, batches = Host(book), book.packages["notifications"].batches
    host.work(host.notify(SARA, key="k"))
    stored = host.batch([SARA, *people(9)], key="k")
    host.orchestrate()
    assert batches.cancel(stored.batch_id).counts["cancelled"] == 9
    assert host.unfinished() == 0
    assert host.batch([SARA, *people(9)], key="k").added == 9
    host.orchestrate()
    assert {d.status for d in host.work(stored)} == {"sent"}
    assert len(host.calls) == 10


@only("sqlite")
def test_a_job_that_has_made_a_call_stops_at_its_next_attempt(book, slow_retries):
    host = Host(book, NotSent("later"))
    stored = host.batch([OMAR])
    host.orchestrate()
    with book.worker(["notification-email"]):
        eventually(lambda: host.job(stored).state == "delayed")
    host.notifications.batches.cancel(stored.batch_id)
    book.jobs.retry(host.job(stored).id)
    assert ([d.status for d in host.work(stored)], len(host.calls)) == (["cancelled"], 1)


@only("postgres")
@pytest.mark.parametrize("stopped_first", [False, True])
def test_one_that_awaited_a_retry_is_taken_up_again_under_its_id(book, slow_retries, stopped_first):
    host = Host(book, SendUnknown("lost"))
    stored = host.batch([OMAR], key="k")
    host.orchestrate()
    with book.worker(["notification-email"]):
        eventually(lambda: host.job(stored).state == "delayed")
    host.notifications.batches.cancel(stored.batch_id)
    book.jobs.retry(host.job(stored).id)
    if stopped_first:
        host.work(stored)
    again = host.batch([OMAR], key="k")
    assert (again.added, again.delivery_ids) == (1, stored.delivery_ids)
    host.orchestrate()
    assert [(d.status, d.batch_id) for d in host.work(again)] == [("sent", again.batch_id)]
    assert [message.delivery_id for message in host.calls] == [stored.delivery_ids[0]] * 2


@only("sqlite")
def test_a_repeat_names_its_own_batch_and_a_change_is_refused(book):
    host, later = Host(book), ago(hours=-1)
    first, _ = (host.batch([who], key="k", at=later) for who in (SARA, OMAR))
    assert host.batch([SARA], key="k", at=later).batch_id == first.batch_id
    assert host.batch(key="k", at=later).batch_id is None
    with pytest.raises(WrongState):
        host.notify(key="k")

    everyone = {"key": "all", "at": later, "variables": {"name": "all"}}
    assert host.batch("accounts", **everyone) == host.batch("accounts", **everyone)
    with pytest.raises(WrongState):
        host.batch("accounts", **everyone | {"at": None})
    with pytest.raises(InvalidInput, match="different variables"):
        host.batch("accounts", **everyone | {"variables": {"name": "you"}})


@only("sqlite", "postgres")
def test_a_batch_rolls_back_with_its_caller(book):
    host = Host(book)
    with Session(book.engine) as session:
        stored = host.batch(session=session)
    assert (host.notifications.batches.list(), job_of(host, stored)) == ([], None)


@only("sqlite", "postgres")
def test_batches_are_listed_page_by_page(book):
    host, batches = Host(book), book.packages["notifications"].batches
    ids = {host.batch().batch_id for _ in range(3)}
    first = batches.list(limit=2)
    assert sorted(b.id for b in first + batches.list(before=first[-1].id)) == sorted(ids)


@only("sqlite")
def test_the_host_can_replace_the_three_jobs(book):
    calls = []
    hooks = ("run_batch", "reconcile_handoffs", "normalise_callback")
    host = Host(book, **dict.fromkeys(hooks, lambda *arguments: calls.append(arguments)))
    stored = host.batch()
    host.notifications.batches.run_due(stored.notification_id)
    host.notifications.sweep.schedule(stale_after=30, batch_size=7)
    report = DeliveryReport(provider="mine", message_id="m", status="ok", outcome="sent")
    event = host.notifications.callbacks.receive(report)
    host.orchestrate()
    assert set(calls) == {(stored.batch_id,), (30, 7), (event,)}
    assert (host.notifications.callbacks.get(event), host.deliveries(stored)) == (report, [])


@only("sqlite", "postgres")
def test_variables_are_stored_as_they_were_given(book):
    host = Host(book)
    values = [
        'سارة "S" \\ 🎉',
        "two\nlines\u2028",
        -(2**63 - 1),
        10**30,
        0.1,
        None,
        [1, {"a": "é"}],
    ]
    given = [Recipient(f"p{n}@example.com", variables={"name": v}) for n, v in enumerate(values)]
    host.batch(given, key="k")
    host.orchestrate()
    with book.engine.connect() as connection:
        rows = connection.execute(tables.deliveries.select().order_by("recipient"))
        assert [row.variables["name"] for row in rows] == values
    assert host.notify(*given, key="k").added == 0
