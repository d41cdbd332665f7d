from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from fastapi import FastAPI

from cuebook import Cuebook
from cuebook.web import create_app
from tests.notifications.support import Host
from tests.support.backends import only
from tests.support.waiting import eventually
from tests.web.support import refusal

pytestmark = only("sqlite", "postgres")

SARA = {"address": "sara@example.com", "variables": {"name": "Sara"}}
NEWS = {"recipients": [SARA], "subject": "News", "body": "Hello {{ name }}"}


@pytest.fixture
def host(book):
    return Host(book)


@pytest.fixture
def api(host, serve):
    return serve(host.book)


def test_recipients_templates_and_opt_outs_shape_a_send(api, host):
    for id, phone in ("team/7", "050 000 0001"), ("u8", "0500000002"):
        api.put(f"/api/recipients/{id}", json={"phone": phone, "locale": "ar"})
    assert api.get("/api/recipients/team/7").json()["phone"] == "+966500000001"
    assert [r["id"] for r in api.get("/api/recipients?after=team/7").json()] == ["u8"]
    for locale, body in ("en", "Hello"), ("ar", "مرحبا"), ("fr", "Salut"):
        api.put(f"/api/templates/hi/sms/{locale}", json={"body": body})
    api.delete("/api/templates/hi/sms/fr")
    assert [text["locale"] for text in api.get("/api/templates/hi").json()] == ["ar", "en"]
    for route, account in ("opt-outs", "team/7"), ("opt-outs", "u8"), ("opt-ins", "team/7"):
        api.post(f"/api/{route}", json={"channel": "sms", "account": account})
    assert [each["account"] for each in api.get("/api/opt-outs?channel=sms").json()] == ["u8"]
    assert api.get("/api/opt-outs?channel=sms&offset=1").json() == []

    sent = api.post(
        "/api/batches", json={"audience": "accounts", "channel": "sms", "template": "hi"}
    )
    assert sent.status_code == 202
    with host.book.worker():
        url = f"/api/batches/{sent.json()['batch_id']}"
        eventually(
            lambda: api.get(url).json()["counts"].items() >= {("sent", 1), ("suppressed", 1)}
        )
    assert [message.body for message in host.calls] == ["مرحبا"]
    api.delete("/api/recipients/u8")
    assert refusal(api.get("/api/recipients/u8")) == (404, "NOT_FOUND")


def test_a_notification_is_read_page_by_page(api):
    omar = {**SARA, "address": "omar@example.com"}
    sent = api.post("/api/notifications", json={**NEWS, "recipients": [SARA, omar]}).json()
    url = f"/api/notifications/{sent['notification_id']}"
    assert api.get(url).json()["counts"]["queued"] == 2
    (first,) = api.get(f"{url}/deliveries?limit=1").json()
    (second,) = api.get(f"{url}/deliveries?after={first['id']}").json()
    assert (first["address"], second["id"]) == (omar["address"], sent["delivery_ids"]["0"])
    assert api.get(f"/api/deliveries/{first['id']}").json() == first
    assert api.get(f"{url}/deliveries?status=sent").json() == []


def test_a_scheduled_batch_is_cancelled(api):
    id = api.post("/api/batches", json={**NEWS, "at": "2999-01-01T09:00+03:00"}).json()["batch_id"]
    cancelled = api.post(f"/api/batches/{id}/cancel", headers={"Idempotency-Key": "c"}).json()
    assert (cancelled["status"], cancelled["scheduled_at"]) == ("cancelled", "2999-01-01T06:00:00Z")
    assert api.get("/api/batches").json() == [cancelled]


@pytest.mark.parametrize("route", ["notifications", "batches"])
def test_an_idempotency_key_creates_once(api, host, route):
    def post(body=NEWS):
        return api.post(f"/api/{route}", json=body, headers={"Idempotency-Key": "order-7"})

    assert post({**NEWS, "body": "{{"}).status_code == 422
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda _: post(), range(6)))
    assert {(reply.status_code, reply.text) for reply in replies} == {(202, replies[0].text)}
    assert len(host.book.jobs.list()) == 1
    assert refusal(post({**NEWS, "subject": "Other"})) == (422, "IDEMPOTENCY_KEY_REUSED")


def test_bad_requests_name_their_cause_and_store_nothing(api, host):
    nested = "[" * 100_000
    for body, status, cause in [
        ({"json": {**NEWS, "urgnet": True}}, 422, "urgnet"),
        ({"json": {**NEWS, "subject": "a\r\nBcc: x@example.com"}}, 422, "line break"),
        ({"json": {**NEWS, "recipients": [{**SARA, "address": "sara"}]}}, 422, "not an email"),
        ({"json": {**NEWS, "recipients": [SARA] * 1001}}, 422, "1000"),
        ({"json": {**NEWS, "recipients": []}}, 422, "no recipients"),
        ({"json": {**NEWS, "body": "\0"}}, 400, "NUL"),
        ({"content": "{"}, 400, "not JSON"),
        ({"content": b'"\xff"'}, 400, "UTF-8"),
        ({"content": nested}, 400, "nested"),
        ({"content": b" " * (16 * 2**20 + 1)}, 413, "limit"),
    ]:
        reply = api.post("/api/notifications", **body)
        assert (reply.status_code, cause in reply.text) == (status, True), reply.text
    for at in "20300131", "2999-01-01T09:00", "0001-01-01T00:00+03:00":
        assert api.post("/api/batches", json={**NEWS, "at": at}).status_code == 422
    for path in "notifications/x", "notifications/x/deliveries", "deliveries/x", "batches/x":
        assert refusal(api.get(f"/api/{path}")) == (404, "NOT_FOUND")
    assert api.get(f"/api/batches?limit={10**30}").status_code == 422
    assert host.book.jobs.list() == []


def test_every_route_needs_the_token(api):
    paths = api.get("/openapi.json").json()["paths"]
    guarded = [(m, path) for path in paths for m in paths[path] if path.startswith("/api/")]
    assert len(guarded) > 15
    for method, path in guarded:
        reply = api.request(method, path, headers={"Authorization": "Bearer wrong"})
        assert refusal(reply) == (401, "UNAUTHORIZED")


def test_with_no_token_the_api_is_closed(serve, backend, monkeypatch):
    monkeypatch.delenv("CUEBOOK_API_TOKEN")
    with closing(Cuebook()) as book:
        assert refusal(serve(Host(book).book).get("/api/batches")) == (401, "API_CLOSED")


def test_a_host_mounts_it_with_its_guards(host, serve):
    theirs = FastAPI()
    theirs.mount("/jobs", create_app(host.book))
    client = serve(theirs)
    assert client.post("/jobs/api/notifications", json=NEWS).status_code == 202
    assert client.get("/jobs/api/batches", headers={"Authorization": ""}).status_code == 401
