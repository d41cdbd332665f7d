"""Fills a ledger with finished and unfinished work, writes `left.json`, and dies by SIGKILL."""

import json
import os
import signal
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock, patch

import dramatiq
import httpx

from cuebook import Rate
from cuebook.actors.notifications import Account, DeliveryReport, Recipient, Text
from tests.releases.app import AWKWARD, HAS_FLOW, App, notes, read_calls
from tests.releases.report import report
from tests.support.waiting import eventually

TOMORROW = datetime.now(UTC) + timedelta(days=1)

http = httpx.Client(trust_env=False)


def main():
    # The metrics are compared, so no worker's stop may give up on its last report.
    home = "worker" if find_spec("cuebook.worker.reporting") else "runtime.maintenance"
    patch(f"cuebook.{home}.reporting.PATIENCE", 30).start()
    app = App()
    app.book.migrate()
    notes.create(app.book.engine)
    Path("calls").touch()
    for fill in jobs, messages, orders, credentials:
        fill(app)
    for policy in "hold", "repeat", "lookup":
        app.hang.send(f"hang {policy}")
    app.book.worker(["doomed"]).start()
    eventually(lambda: sum(each["name"].startswith("hang") for each in read_calls()) == 6)
    # A job that fell due after the report would look as if the migration had changed it.
    eventually(lambda: not app.book.counts("activation")["delayed"])
    Path("left.json").write_text(json.dumps(report(app)))
    os.kill(os.getpid(), signal.SIGKILL)


def jobs(app):
    book = app.book
    book.lanes.pause("paused", by="ops", reason="maintenance")
    book.lanes.set_rate("paused", Rate(100, per=1))
    app.queued.send("paused")
    app.work.send_with_options(args=("completed", *AWKWARD), kwargs={"a": AWKWARD}, key="done")
    app.work.send_with_options(args=("delayed",), run_at=TOMORROW)
    book.jobs.cancel(app.queued.send("cancelled").message_id, by="ops", reason="a mistake")
    app.write.send("written")
    app.stumble.send_with_options(args=("failed", "fail"), key="failed")
    app.stumble.send("retrying", "retry")
    app.stumble.send("held", "no answer")
    if HAS_FLOW:
        app.in_order.send_with_options(args=("first in order", "no answer"), partition="a")
        app.in_order.send_with_options(args=("second in order",), partition="a", priority=9)
        app.in_order.send_with_options(args=("third in order",), partition="a", priority=1)
        app.work.send_with_options(args=("expiring",), delay=3_600_000, expires_at=TOMORROW)
        steps = [app.work.message("step 1"), app.queued.message("step 2")]
        book.send(dramatiq.pipeline([*steps, app.work.message("step 3")]))
        group = dramatiq.group([app.work.message("member 1"), app.queued.message("member 2")])
        group.add_completion_callback(app.work.message("after the group"))
        book.send(group)
    with book.worker(["default", "ordered"] if HAS_FLOW else ["default"]):
        eventually(lambda: book.counts("ordered")["held"] == HAS_FLOW)
        eventually(lambda: not any(map(book.counts("default").get, ["waiting", "active"])))

    with book.engine.begin() as connection:
        app.work.send_with_options(args=("waiting", *AWKWARD), key="k", session=connection)
    app.write.send_with_options(args=("to write",), priority=1)
    book.schedule("due", app.tick, every=3600, args=("due",), run_now=True)
    book.schedule("leap day", app.tick, cron="0 6 29 2 *", timezone="Asia/Riyadh")
    book.unschedule("tick")


def messages(app):
    notifications = app.notifications
    notifications.save_account(Account("sara", email="sara@example.com", locale="ar"))
    notifications.opt_out("email", Recipient("opted-out@example.com"))
    text = Text(name="welcome", channel="email", locale="ar", subject="أهلا", body="{{ n }}")
    notifications.templates.save(text)
    sandbox("faults", provider="smtp", fault="drop", to="held@example.com")
    sandbox("faults", provider="smtp", fault="reject", to="rejected@example.com")

    def to(*names):
        return [Recipient(f"{name}@example.com", variables={"n": name}) for name in names]

    notifications.notify(to("sent", "opted-out", "rejected"), template="welcome", key="welcome")
    notifications.notify(to("held"), subject="Your code", body="4821", category="code")
    sms = notifications.notify([Recipient("+966512345678")], channel="sms", body="Hello")
    notifications.batches.add(to("tomorrow"), template="welcome", at=TOMORROW)
    batch = notifications.batches.add(to(*(f"batch-{n}" for n in range(5))), template="welcome")
    # Stop after the first chunk. One of the real size would take seconds to send.
    small = {"CHUNK": 2, "_rest": Mock(side_effect=InterruptedError)}
    expansion = "cuebook.actors.notifications.orchestration.expansion"
    with patch.multiple(expansion, **small), suppress(InterruptedError):
        notifications.batches.run(batch.batch_id)
    run_until_idle(app, "notification-email", "notification-sms")

    sent = notifications.delivery(sms.delivery_ids[0]).provider_message_id
    notifications.callbacks.receive(
        DeliveryReport(provider="twilio", message_id=sent, status="delivered", outcome="delivered")
    )
    notifications.notify([Recipient(account="sara", variables={"n": "queued"})], template="welcome")


def orders(app):
    shop = app.shop
    shop.store.set_stock("kettle", 10)

    def order(id, *, iccid=None, paid=100):
        items = None if iccid else {"kettle": 1}
        values = {"amount": 100, "currency": "SAR", "email": f"{id}@example.com"}
        shop.orders.create(id=id, user_id="sara", items=items, **values)
        if iccid:  # this operator activates a line again if it is asked again
            shop.activations.create(id, "zain", iccid=iccid, identity_verified=True)
        payment = shop.payments.create(id, "moyasar")
        sandbox("payments", gateway="moyasar", payment_id=payment.id, amount=paid, webhook=False)
        shop.payments.check(payment.id)

    lanes = "payment-reconciliation", "payment", "activation"
    order("shipped")
    order("underpaid", paid=99)
    for id, iccid in ("resolved", "8996601000000000012"), ("in-doubt", "8996601000000000020"):
        sandbox("faults", provider="zain", fault="drop", to=iccid)
        order(id, iccid=iccid)
    run_until_idle(app, *lanes, "store")

    shop.fallout.resolve("activation", shop.activations.of_order("resolved").id, "happened", by="a")
    order("to-ship")
    order("activating", iccid="8996601000000000038")
    with app.book.worker(lanes):
        eventually(lambda: shop.activations.of_order("activating").operator_order_id)
        eventually(lambda: shop.orders.get("to-ship").status == "paid")
        eventually(lambda: shop.orders.get("resolved").status == "fulfilled")
    order("to-settle")


def credentials(app):
    batches = app.credentials.batches

    def submit(key, *names):
        items = [{"credential": {"credentialSubject": {"name": n}}, "reference": n} for n in names]
        return batches.submit(items, key=key)["id"]

    done = submit("done", "sign", "sign, and revoke")
    run_until_idle(app, "credentials.issue-batch", "library.verify-generation")
    revoked = batches.get(done)["items"][1]["credentialId"]
    app.credentials.issuer.revoke(revoked)
    app.credentials.library.reverify(revoked)

    submit("half done", "sign, with no answer", "sign, as the worker stops", "sign later")
    with app.book.worker(["credentials.issue-batch"]):
        eventually(lambda: read_calls()[-1]["name"] == "sign, as the worker stops")


def run_until_idle(app, *lanes):
    with app.book.worker(lanes) as worker:
        eventually(lambda: worker.is_idle)


def sandbox(route, **fields):
    http.post(f"{os.environ['SANDBOX_URL']}/sandbox/{route}", json=fields).raise_for_status()


if __name__ == "__main__":
    main()
