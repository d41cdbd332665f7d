from contextlib import ExitStack, closing

import pytest
from twilio.request_validator import RequestValidator

from cuebook import Cuebook
from cuebook.actors.notifications import Recipient, tables
from cuebook.providers.messages import Receipt
from tests.notifications.support import Host
from tests.support.backends import only
from tests.support.proxy import Proxy
from tests.web.support import refusal

PUBLIC = "https://hooks.example.com"
SETTINGS = {
    "CUEBOOK_TWILIO_AUTH_TOKEN": "made-up-auth-token",
    "CUEBOOK_PUBLIC_URL": PUBLIC + "/",
    "CUEBOOK_UNIFONIC_WEBHOOK_SECRET": "made-up-secret",
}
UNIFONIC = "/webhooks/unifonic/made-up-secret"
FORM = {"MessageSid": "SM1", "MessageStatus": "undelivered", "ErrorCode": "30003"}
FORM |= {"To": "+966500000001", "Blank": "", "New": "نص & more"}


@pytest.fixture
def open_site(backend, serve, monkeypatch):
    with ExitStack() as books:

        def open_site(receipt=None, **settings):
            for name, value in {**SETTINGS, **settings}.items():
                monkeypatch.setenv(name, value)
            host = Host(books.enter_context(closing(Cuebook())), send=lambda *_: receipt)
            return host, serve(host.book)

        yield open_site


def twilio(client, form=FORM, base=PUBLIC, token="made-up-auth-token", **changed):
    path = "/webhooks/twilio?delivery=d-1"
    signature = RequestValidator(token).compute_signature(base + path, form)
    return client.post(path, data=form | changed, headers={"X-Twilio-Signature": signature})


def receipts(host):
    with host.book.transaction() as connection:
        return connection.execute(tables.callbacks.select()).all()


def sent_sms(host):
    host.work(stored := host.notify(Recipient("0500000001"), channel="sms", body="Hi"))
    return stored


@only("sqlite")
@pytest.mark.parametrize("base", [PUBLIC, f"{PUBLIC}:443"])
def test_twilios_own_signer_is_accepted(open_site, base):
    host, client = open_site(Receipt("twilio", "SM1"))
    stored = sent_sms(host)
    assert twilio(client, base=base).status_code == 200
    assert "966500000001" not in str(receipts(host))
    host.orchestrate()
    (delivery,) = host.deliveries(stored)
    assert delivery.status == "failed_terminal"
    assert delivery.error == "twilio reports undelivered (30003)"


@only("sqlite")
@pytest.mark.parametrize(
    "body",
    [
        {"json": {"eventName": "dlr", "body": {"messageId": "42", "finalStatus": "DELIVRD"}}},
        {"json": {"MessageID": 42, "DLR": "Delivered"}},
        {"data": {"MessageID": "42", "DLR": "Delivered"}},
    ],
)
def test_unifonics_shapes(open_site, body):
    host, client = open_site(Receipt("unifonic", "42"))
    stored = sent_sms(host)
    assert client.post(UNIFONIC, **body).status_code == 200
    host.orchestrate()
    assert host.deliveries(stored)[0].status == "delivered"


@only("sqlite")
def test_what_is_refused_stores_nothing(open_site):
    host, client = open_site()
    for reply, status in [
        (twilio(client, token="another"), 403),
        (twilio(client, base="https://other.example.com"), 403),
        (twilio(client, MessageStatus="delivered"), 403),
        (client.post("/webhooks/twilio", data=FORM), 403),
        (client.post("/webhooks/twilio", headers={"X-Twilio-Signature": b"\xff"}), 403),
        (client.post(UNIFONIC + "é", data={"MessageID": "42", "DLR": "Delivered"}), 403),
        (twilio(client, {"MessageStatus": "sent"}), 422),
        (twilio(client, {**FORM, "MessageSid": "a\0"}), 422),
        (client.post("/webhooks/twilio", content=b"\xff"), 422),
        (client.post("/webhooks/twilio", content=b"a" * 300_000), 413),
        (client.post(UNIFONIC, content="{"), 400),
        (client.post(UNIFONIC, json=[]), 422),
        (client.post(UNIFONIC), 422),
        (client.post(UNIFONIC, json={"body": {"messageId": {}, "finalStatus": "DELIVRD"}}), 422),
        (client.post(UNIFONIC, json={"eventName": "inbound"}), 200),
    ]:
        assert reply.status_code == status, reply.text
    assert (receipts(host), host.book.jobs.list()) == ([], [])


@only("sqlite")
def test_with_no_secret_nothing_is_accepted(open_site):
    _, client = open_site(CUEBOOK_TWILIO_AUTH_TOKEN="", CUEBOOK_UNIFONIC_WEBHOOK_SECRET="")
    assert twilio(client, token="").status_code == 403
    for secret in "", "None":
        assert client.post(f"/webhooks/unifonic/{secret}", json={}).status_code == 403


@only("postgres")
def test_with_the_database_down_the_provider_is_told_to_resend(open_site, backend):
    with Proxy(backend.database_url) as proxy:
        host, client = open_site(CUEBOOK_DATABASE_URL=proxy.url)
        proxy.cut()
        assert refusal(twilio(client)) == (503, "DATABASE_UNAVAILABLE")
        assert client.get("/api/batches", headers={"Idempotency-Key": "k"}).status_code == 503
        proxy.restore()
        assert (twilio(client).status_code, len(receipts(host))) == (200, 1)
