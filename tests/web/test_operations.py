"""The operator's routes under /api."""

import pytest

from tests.dashboard.support import Shop
from tests.support.backends import only
from tests.web.support import refusal

pytestmark = only("sqlite", "postgres")


@pytest.fixture
def shop(book):
    return Shop(book)


@pytest.fixture
def api(shop, serve):
    return serve(shop.book)


def test_jobs_are_read_and_changed_in_bulk_with_a_confirmed_count(api, shop, book):
    ids = shop.run("down", *"abc")
    assert api.get("/api/jobs/groups").json() == [{"error": "NotSent: HTTP 503", "count": 3}]
    first = api.get("/api/jobs?state=failed&since=1h&limit=2").json()
    rest = api.get(f"/api/jobs?before={first[-1]['id']}").json()
    assert [job["id"] for job in first + rest] == ids[::-1]
    assert api.get(f"/api/jobs/{ids[0]}").json() == rest[0]

    def retry(**body):
        return api.post("/api/jobs/retry", json={"lane": "billing", **body})

    assert retry(dry_run=True).json()["matched"] == 3
    assert refusal(retry()) == (422, "INPUT_INVALID")
    assert refusal(retry(count=2)) == (409, "COUNT_EXCEEDED")
    for slip in {"eror": "429"}, {"lane": "biling"}, {"lane": None}, {"since": "then"}:
        assert refusal(retry(count=3, **slip)) == (422, "INPUT_INVALID")
    assert book.counts("billing")["failed"] == 3

    assert retry(count=3, priority=9, by="sam").json()["changed"] == 3
    assert (book.jobs.get(ids[0]).priority, book.jobs.get(ids[0]).actions[0].by) == (9, "sam")
    assert api.post("/api/jobs/cancel", json={"ids": ids[:2]}).json()["changed"] == 2
    assert api.post(f"/api/jobs/{ids[2]}/cancel").status_code == 204
    assert api.post(f"/api/jobs/{ids[2]}/remove").status_code == 204
    assert refusal(api.get(f"/api/jobs/{ids[2]}")) == (404, "JOB_NOT_FOUND")
    api.post("/api/jobs/remove", json={"state": "cancelled", "count": 2})
    assert book.jobs.list() == []


def test_held_jobs_lanes_and_schedules(api, shop, book):
    first, second = shop.run("silent", "a", "b")
    assert refusal(api.post(f"/api/jobs/{first}/retry")) == (409, "WRONG_STATE")
    api.post(f"/api/jobs/{first}/resolve", json={"happened": True, "result": {"id": 1}})
    assert book.jobs.get(first).effects["charge"].result == {"id": 1}
    api.post("/api/jobs/resolve", json={"lane": "billing", "happened": False, "count": 1})
    assert book.jobs.get(second).effects["charge"].state == "not_happened"

    def lane():
        return api.get("/api/status").json()["lanes"]["billing"]

    api.post("/api/lanes/billing/pause", json={"reason": "outage"})
    assert (lane()["paused"], lane()["last_action"]["reason"]) == (True, "outage")
    api.post("/api/lanes/billing/resume")
    api.post("/api/lanes/billing/rate", json={"rate": "30/60"})
    assert (lane()["paused"], lane()["rate"]) == (False, "30/60")
    assert api.post("/api/lanes/billing/rate", json={"rate": "fast"}).status_code == 422

    book.schedule("team/daily", shop.reject, every=3600, args=("x",))
    once = {"Idempotency-Key": "k"}
    sent = [api.post("/api/schedules/team/daily/run", headers=once).json() for _ in range(2)]
    assert sent == [{"job": book.jobs.list(actor="reject")[0].id}] * 2
    assert refusal(api.post("/api/schedules/team/daily/run")) == (409, "WRONG_STATE")
