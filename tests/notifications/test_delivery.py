"""What becomes of a delivery, with the host's own `send`."""

import gc
import threading

import dramatiq
import pytest

from cuebook import NotSent, Permanent, current_job
from cuebook.actors.notifications import Account, Category, Content, Recipient, tables
from cuebook.actors.notifications.delivery import runner
from cuebook.providers.messages import OptedOut, SendUnknown
from tests.notifications.support import OMAR, SARA, Host
from tests.support.backends import only
from tests.support.clock import SkippingClock
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("quick_retries")

HOLD = {"categories": {"general": Category(if_unknown="hold")}}


def set_status(book, status):
    with book.engine.begin() as connection:
        connection.execute(tables.deliveries.update().values(status=status))


@only("sqlite", "postgres")
def test_a_delivery_is_sent_once_even_after_its_job_is_gone(book):
    host = Host(book)
    stored = host.notify(key="launch")
    (sent,) = host.work(stored)
    assert (sent.status, sent.attempts, sent.provider_message_id) == ("sent", 1, "message-1")

    book.jobs.remove(host.job(stored).id)
    assert host.notifications.enqueue(sent.id) is None
    assert host.notify(key="launch").added == 0
    book.broker.get_actor("deliver-email").send(sent.id)
    assert host.work(stored) == [sent]
    assert [(call.to, call.subject, call.body) for call in host.calls] == [
        ("sara@example.com", "News", "Hello Sara")
    ]


@only("postgres")
def test_each_failed_attempt_is_recorded_and_an_unknown_send_is_repeated(book):
    seen = []

    def render(draft, locale):
        (delivery,) = host.notifications.deliveries(draft.notification_id)
        seen.append((delivery.status, delivery.attempts, delivery.error))
        return Content(body="Hello")

    host = Host(book, NotSent("busy"), SendUnknown("cut off"), render=render)
    assert host.work(host.notify())[0].status == "sent"
    assert seen == [
        ("sending", 1, None),
        ("sending", 2, "NotSent: busy"),
        ("sending", 3, "SendUnknown: cut off"),
    ]


@pytest.mark.parametrize(
    ("channel", "address", "attempts"), [("email", "a@example.com", 5), ("sms", "0500000001", 3)]
)
def test_running_out_of_attempts_is_terminal(sqlite_book, channel, address, attempts):
    host = Host(sqlite_book, *[NotSent("busy")] * 9)
    (failed,) = host.work(host.notify(Recipient(address), channel=channel, body="Hi"))
    assert (failed.status, failed.error) == ("failed_terminal", "NotSent: busy")
    assert failed.attempts == len(host.calls) == attempts


@only("postgres")
def test_an_operators_retry_reopens_a_failed_delivery(book):
    host = Host(book, Permanent("no such mailbox"))
    stored = host.notify()
    (failed,) = host.work(stored)
    assert (failed.status, failed.error) == ("failed_terminal", "Permanent: no such mailbox")
    book.jobs.retry(host.job(stored).id)
    assert host.deliveries(stored)[0].status == "queued"
    assert (host.work(stored)[0].status, len(host.calls)) == ("sent", 2)


@only("sqlite")
def test_nothing_else_reopens_a_failed_delivery_even_after_an_earlier_retry(book):
    host = Host(book, Permanent("no"), Permanent("still no"))
    stored = host.notify(key="launch")
    host.work(stored)
    book.jobs.retry(host.job(stored).id)
    (failed,) = host.work(stored)
    assert (failed.status, failed.error) == ("failed_terminal", "Permanent: still no")

    assert host.notifications.enqueue(failed.id) is None
    host.notify(key="launch")
    assert host.job(stored).state == "failed"
    actor = book.broker.get_actor("deliver-email")
    actor.send_with_options(args=(failed.id,), key=failed.id, revive=True)
    assert host.job(stored).state == "waiting"
    assert (host.work(stored), len(host.calls)) == ([failed], 2)
    assert "failed_terminal" in host.job(stored).error


@pytest.mark.parametrize("status", ["sent", "delivered", "suppressed"])
def test_a_retry_reopens_no_other_settled_delivery(sqlite_book, status):
    host = Host(sqlite_book, Permanent("no"))
    stored = host.notify()
    host.work(stored)
    set_status(sqlite_book, status)
    sqlite_book.jobs.retry(host.job(stored).id)
    assert (host.work(stored)[0].status, len(host.calls)) == (status, 1)


@only("sqlite")
def test_a_single_add_revives_a_failed_job_and_a_bulk_add_does_not(book):
    host = Host(book, Permanent("no"))
    stored = host.notify()
    (delivery,) = host.work(stored)
    failed = host.job(stored)
    set_status(book, "queued")
    host.notifications.enqueue_many([delivery.id])
    assert host.job(stored).state == "failed"
    assert host.notifications.enqueue(delivery.id) == failed.id
    assert (host.job(stored).state, host.job(stored).attempts) == ("waiting", 0)
    assert host.work(stored)[0].status == "sent"


def test_a_bulk_add_replaces_lost_jobs_with_their_urgency(sqlite_book):
    host = Host(sqlite_book)
    stored = host.notify(SARA, OMAR, urgent=True)
    sqlite_book.jobs.remove(host.job(stored).id)
    host.notifications.enqueue_many(stored.delivery_ids.values())
    assert host.notifications.counts()["email"]["prioritized"] == 2


def test_a_bulk_add_that_fails_for_one_delivery_adds_no_job(book):
    host = Host(book)
    first, second = host.notify(SARA), host.notify(OMAR)
    for stored in first, second:
        book.jobs.remove(host.job(stored).id)
    ids = [*first.delivery_ids.values(), *second.delivery_ids.values()]
    unsent = set(ids)

    class RefusesTheSecond(dramatiq.Middleware):
        def before_enqueue(self, broker, message, delay):
            unsent.remove(*message.args)
            if not unsent:
                raise PermissionError

    book.broker.add_middleware(RefusesTheSecond())
    with pytest.raises(PermissionError):
        host.notifications.enqueue_many(ids)
    assert book.jobs.list() == []


def test_cancelling_and_retrying_the_job_move_the_delivery(sqlite_book):
    host = Host(sqlite_book)
    stored = host.notify()
    sqlite_book.jobs.cancel(host.job(stored).id)
    assert host.deliveries(stored)[0].status == "cancelled"
    sqlite_book.jobs.retry(host.job(stored).id)
    assert host.work(stored)[0].status == "sent"


@only("sqlite")
def test_a_category_can_hold_an_unknown_send(book):
    host = Host(book, SendUnknown("cut off"), **HOLD)
    stored = host.notify()
    assert host.work(stored)[0].status == "held"
    host.notifications.opt_out("email", SARA)  # too late to change what happened
    book.jobs.resolve(host.job(stored).id, "send", happened=True, reason="seen in the mail log")
    assert (host.work(stored)[0].status, len(host.calls)) == ("sent", 1)


def test_a_send_that_overruns_its_deadline_is_recorded_when_it_returns(sqlite_book):
    called, answer, clock = threading.Event(), threading.Event(), SkippingClock.of(sqlite_book)
    host = Host(sqlite_book, send=lambda channel, message: called.set() or answer.wait(60), **HOLD)
    stored = host.notify()
    with sqlite_book.worker(["notification-email"]):
        eventually(called.is_set)
        clock.skip(runner.SEND_DEADLINE)
        eventually(lambda: host.deliveries(stored)[0].status == "held")
        answer.set()
        eventually(lambda: host.deliveries(stored)[0].status == "sent")


@only("sqlite", "postgres")
def test_gates_are_read_when_the_message_is_sent(book):
    host = Host(book)
    people = {name: Recipient(account=name) for name in ("gone", "moved", "none", "out", "who")}
    people["via"] = Recipient("via@example.com")
    people["direct"] = Recipient("direct@example.com")
    general = host.notify(*people.values(), body="Hi")
    receipt = host.notify(*people.values(), body="Receipt", category="transactional")
    for account in (
        Account("gone", email="gone@example.com", active=False),
        Account("moved", email="old@example.com"),
        Account("moved", email="new@example.com"),
        Account("none", phone="0500000001"),
        Account("out", email="out@example.com"),
        Account("via", email="Via@example.com"),
    ):
        host.notifications.save_account(account)
    for name in ("out", "moved", "via"):
        host.notifications.opt_out("email", Recipient(account=name))
    host.notifications.opt_out("email", people["direct"])
    host.notifications.opt_out("sms", people["moved"])
    host.notifications.opt_in("email", people["moved"])

    def suppressed(deliveries):
        return {d.account or d.address: d.error for d in deliveries if d.status == "suppressed"}

    always = {"gone": "inactive_account", "none": "no_address", "who": "unknown_account"}
    opted_out = dict.fromkeys(["out", "via@example.com", "direct@example.com"], "opted_out")
    assert suppressed(host.work(general)) == always | opted_out
    assert suppressed(host.deliveries(receipt)) == always
    assert [call.to for call in host.calls if call.body == "Hi"] == ["new@example.com"]
    assert len(host.calls) == 5


def test_an_opt_out_with_the_provider_suppresses(sqlite_book):
    host = Host(sqlite_book, OptedOut("stop"))
    (delivery,) = host.work(host.notify(category="transactional"))
    assert (delivery.status, delivery.error) == ("suppressed", "opted_out")


@only("postgres")
def test_a_delivery_settled_during_rendering_is_not_sent(book):
    def render(draft, locale):
        set_status(book, "delivered")
        return Content(body="Hello")

    host = Host(book, render=render)
    stored = host.notify()
    assert (host.work(stored)[0].status, host.calls) == ("delivered", [])
    assert host.job(stored).state == "completed"


def test_the_hosts_functions_choose_locale_and_text(sqlite_book):
    host = Host(
        sqlite_book,
        resolve_locale=lambda draft: draft.variables["language"],
        render=lambda draft, locale: Content(body=f"{draft.body}/{locale}", html="<p>Hi</p>"),
    )
    host.work(host.notify(Recipient(SARA.address, variables={"language": "ar"}), body="{{ welcome"))
    assert [(call.body, call.html) for call in host.calls] == [("{{ welcome/ar", "<p>Hi</p>")]


def test_the_default_renderer_knows_the_locale_and_keeps_values_as_text(sqlite_book):
    host = Host(sqlite_book)
    host.notifications.save_account(Account("7", email=SARA.address, locale="ar"))
    person = Recipient(account="7", variables={"name": "<b>{{ 7 * 7 }}</b>"})
    host.work(host.notify(person, body="{{ locale }} {{ name }}"))
    assert [(call.body, call.html) for call in host.calls] == [("ar <b>{{ 7 * 7 }}</b>", None)]


def test_the_packages_own_workers_start_once_and_stop(sqlite_book):
    host = Host(sqlite_book)
    workers = host.notifications.workers
    assert workers.start_channels() == workers.start_channels()
    assert workers.start_orchestration() is workers.start_orchestration()
    host.batch()
    eventually(lambda: host.notifications.counts()["email"]["completed"] == 2)
    workers.stop_channels()
    workers.stop_orchestration()
    eventually(lambda: all(thread.name != "cuebook-report" for thread in threading.enumerate()))


def test_no_address_or_text_stays_in_memory_after_a_send(sqlite_book):
    gc.freeze()  # so that only new objects are searched

    def is_kept(*parts):
        gc.collect()
        held = (each for holder in gc.get_objects() for each in _within(holder))
        return any("".join(parts) in each for each in held if isinstance(each, str))

    def _within(holder):
        for each in gc.get_referents(holder):  # a dict or tuple of strings alone is not tracked
            yield from gc.get_referents(each) if type(each) in (dict, tuple) else [each]

    host = Host(sqlite_book, send=lambda channel, message: None)
    with sqlite_book.worker():
        someone = Recipient("".join(["for", "get@example.com"]), variables={"name": "x"})
        host.notify(someone, body="".join(["For", "getme {{ name }}"]))
        assert is_kept("for", "get@")
        del someone
        eventually(lambda: host.notifications.counts()["email"]["completed"])
        eventually(lambda: not is_kept("for", "get@") and not is_kept("For", "getme"))


@only("sqlite", "postgres")
def test_an_actor_can_notify_inside_its_own_transaction(book):
    host = Host(book)
    stored = []

    @book.actor
    def confirm_order():
        with current_job().transaction(complete=True):
            stored.append(host.notify())

    job_id = confirm_order.send().message_id
    with book.worker(["default"]):
        eventually(lambda: book.jobs.get(job_id).state == "completed")
    assert host.work(stored[0])[0].status == "sent"
