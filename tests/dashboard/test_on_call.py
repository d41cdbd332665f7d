"""What someone on call does in a browser, and what must then be true.

Each test is one walk, on one server. A comment begins each of its steps.
"""

import re
from contextlib import closing
from datetime import timedelta
from uuid import uuid4

from playwright.sync_api import expect

from cuebook import Cancelled, Cuebook, current_job
from cuebook.operations.finding import time_ago
from cuebook.persistence.lanes.controls import slow_lane
from cuebook.persistence.sql import now
from cuebook.persistence.tables import scheduler
from cuebook.runtime.maintenance import reporting
from cuebook.scheduler import sidecar
from cuebook.transport import redis
from cuebook.web import create_app
from cuebook.web.dashboard import access, formats, job
from tests.dashboard.support import links, press, refresh_until, sign_in, submit
from tests.operations.conftest import cli  # noqa: F401
from tests.support.backends import only
from tests.support.servers import Redis
from tests.support.waiting import eventually, reaches

sqlite, both = only("sqlite"), only("sqlite", "postgres")


def fail(shop, texts):
    sent = shop.reject.send_many([shop.reject.message(text) for text in texts])
    shop.drain()
    return [message.message_id for message in sent]


def listed(page):
    return [link.removeprefix("job?id=") for link in links(page.content(), "job?")]


def double_click(page, name, between=lambda: None):
    """The first click reaches the server, and the browser shows the answer to the second."""
    page.get_by_role("button", name=name).evaluate(
        "({form}) => fetch(form.action,"
        " {method: 'POST', body: new URLSearchParams(new FormData(form))})"
    )
    between()
    press(page, name)


@sqlite
def test_failures_are_grouped_listed_and_retried(page, shop, web, book):
    outage = [f"503 Service Unavailable (request id {uuid4().hex})" for _ in range(210)]
    fail(shop, [*outage, "bad card req_8fKq2Lm0", "bad card req_XkQpLmNo", "no stock"])
    sign_in(page, web.base_url.join("/failures"))

    # Errors that differ in their IDs are one group, which a double click retries whole and once.
    expect(page.locator(".cause a")).to_have_count(3)
    press(page, "Retry…", "link")
    double_click(page, "Retry 210 jobs")
    expect(page.get_by_role("status")).to_contain_text("Retried 210 jobs. The form came twice")
    assert book.counts("mail").items() >= {("waiting", 210), ("failed", 3)}

    # Errors that differ in a status, on line two or late are apart, each behind its own link.
    book.broker.flush("mail")
    long = "words " * 300
    texts = ["HTTP 402", "HTTP 503", "HTTP 503 twice", "no\nstolen", "no\nexpired", "no"]
    ids, found = fail(shop, [*texts, long + "early", long + "late"]), []
    page.reload()
    for group in page.locator(".cause a").evaluate_all("(all) => all.map((each) => each.href)"):
        page.goto(group)
        found.append(listed(page))
    assert sorted(found) == sorted([id] for id in ids)


@only("postgres")
def test_jobs_are_found_picked_and_changed(page, shop, web, book):
    @book.actor
    def long():
        eventually(lambda: current_job().cancel_requested, timeout=60)
        raise Cancelled

    ids = [*shop.run("silent", "a"), *shop.run("down", "b", "c"), *shop.run("well", None)]
    sign_in(page, web.base_url.join("/jobs"))

    # A search finds a job by what a list shows, by its ID, and by what a provider shows.
    shown = page.locator("td.name bdi").first.inner_text()
    submit(page.get_by_role("searchbox"), shown[:4])
    expect(page.locator("main")).to_contain_text("Nothing was found")
    assert shown == ids[-1][:13]
    for typed in shown, shown[:8], f" {ids[-1]} ", shop.calls[-1]:
        submit(page.get_by_role("searchbox"), typed)
        assert page.url.endswith(f"/job?id={ids[-1]}")

    # A time can be pasted into a filter as the page prints it.
    page.goto(f"{web.base_url}/job?id={ids[0]}")
    printed = page.locator(".at").first.evaluate("(each) => each.firstChild.data")
    for label, found in ("Changed before", []), ("Changed since", ids[::-1]):
        page.goto(f"{web.base_url}/jobs?lane=billing")
        submit(page.get_by_label(label), printed)
        assert (page.get_by_label(label).input_value(), listed(page)) == (printed, found)

    # Enter on a ticked row presses nothing that acts, and keeps the filters.
    filtered = page.url
    page.evaluate("addEventListener('submit', (event) => (window.pressed = event.submitter))")
    page.get_by_label(f"Select {ids[0]}").check()
    page.keyboard.press("Enter")
    assert page.evaluate("[location.href, pressed.innerText]") == [filtered, ""]

    # A confirmation counts only the jobs that can change.
    for do, count in ("Cancel", "1 job"), ("Remove", "3 jobs"), ("Retry", "2 jobs"):
        page.goto(filtered)
        page.get_by_label("Select every job").check()
        press(page, f"{do} selected")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"{do} {count}?")
        expect(page.locator("main")).to_contain_text(f"{4 - int(count[0])} other job")
    press(page, "Retry 2 jobs")
    expect(page.get_by_role("status")).to_have_text("Retried 2 jobs.")
    assert book.jobs.get(ids[0]).actions == []
    page.goto(f"{web.base_url}/confirm?do=retry&state=held")
    expect(page.locator("main")).to_contain_text(re.compile("No job to retry.*may have", re.DOTALL))

    # A job that starts before its cancel is confirmed is cancelled.
    message = long.send()
    page.goto(f"{web.base_url}/jobs?state=waiting")
    page.get_by_label(f"Select {message.message_id}").check()
    press(page, "Cancel selected")
    with book.worker():
        reaches(book, message, "active")
        press(page, "Cancel 1 job")
        reaches(book, message, "cancelled")


@sqlite
def test_held_calls_are_looked_up_and_resolved(page, shop, web, book, monkeypatch):
    def card(key):
        return page.get_by_role("article").filter(has_text=key)

    monkeypatch.setattr(job, "HELD_PAGE", 2)
    ids = [shop.run("silent", f"order-{n}")[0] for n in range(2)]
    sign_in(page, web.base_url.join("/held"))

    # A card stays where it was, while others go and come.
    place = eventually(card("order-1").bounding_box)  # it has none while a refresh replaces it
    book.jobs.resolve(ids[0], "charge", happened=True)
    ids += [shop.run("silent", f"order-{n}")[0] for n in (2, 3)]
    page.mouse.move(0, 0)
    refresh_until(page, card("order-2"))
    assert eventually(card("order-1").bounding_box) == place
    expect(page.locator("article.gone")).to_have_count(1)

    # A verdict with a bad result gets its error, and keeps its form through a refresh too.
    press(page, "Next page", "link")
    second_page, last = page.url, card("order-3")
    expect(last).to_contain_text(book.jobs.get(ids[3]).effects["charge"].reference)
    last.get_by_label("It happened").check()
    last.get_by_label("as JSON").fill("ch_1")
    submit(last.get_by_label("Reason"), "in the gateway's log")
    expect(last.get_by_role("alert")).to_contain_text("text needs quotes")
    expect(page).to_have_url(second_page)
    book.jobs.resolve(ids[2], "charge", happened=True)
    refresh_until(page, page.get_by_role("link", name="Held 2"))
    expect(last.get_by_label("as JSON")).to_have_value("ch_1")

    # Resolving the last case of page 2 leads to those that remain.
    submit(last.get_by_label("as JSON"), '"ch_1"')
    expect(page.get_by_role("status")).to_contain_text("Recorded that it happened")
    expect(page.get_by_role("article")).to_contain_text(["order-1"])
    record = book.jobs.get(ids[3])
    assert (record.state, record.effects["charge"].result) == ("waiting", "ch_1")
    assert [(a.by, a.reason) for a in record.actions] == [("sam", "in the gateway's log")]
    assert "Nothing further" in web.get(second_page, headers={"Cuebook-Refresh": "1"}).text

    # After "it did not happen", Run now says that it must wait for the earlier call.
    page.keyboard.press("/")
    submit(page.locator(":focus"), "order-1")
    page.get_by_label("It did not").check()
    submit(page.get_by_label("Reason"), "not in the log")
    due = formats.utc(book.jobs.get(ids[1]).run_at)
    expect(page.get_by_role("status")).to_contain_text(f"It runs at {due}")
    press(page, "Run now")
    expect(page.get_by_role("alert")).to_contain_text(f"cannot run before {due}")
    record = book.jobs.get(ids[1])
    assert (record.effects["charge"].state, len(record.actions)) == ("not_happened", 1)


@sqlite
def test_a_lane_is_controlled_by_people_with_names(page, shop, serve, book, cli, monkeypatch):  # noqa: F811
    monkeypatch.setattr(access, "current_account", lambda: "lina")
    web = serve(app := create_app(book))
    with book.transaction() as connection:
        slow_lane(connection, "billing", now(connection) + 3_600_000)
    page.goto(str(web.base_url.join(app.state.access.invite())))
    press(page, "billing is slowed", "link")

    # Enter sets the rate of a slowed lane, which stays slowed.
    submit(page.get_by_label("Rate"), "5/60")
    lane = web.get("/api/status").json()["lanes"]["billing"]
    assert (lane["rate"], lane["slowed_seconds"] > 0) == ("5/60", True)

    # The printed link records a person's name, which they can change.
    submit(page.get_by_label("Reason").first, "outage")
    press(page, "lina", "link")
    submit(page.get_by_label("Record my changes as"), "عمر")

    # Who paused a lane still shows after its rate is changed.
    submit(page.get_by_label("Rate"), "9/60")
    for said in page.inner_text("#limits"), cli("status"):
        assert re.search("(?s)lina.*outage.*عمر", said)
    press(page, "Overview", "link")
    expect(page.locator("main")).to_contain_text("By lina: outage")
    press(page, "Resume billing")
    assert not book.lanes.is_paused("billing")


@both
def test_schedules_and_their_scheduler_are_watched(page, shop, web, book, cli, monkeypatch):  # noqa: F811
    def skip_half_a_minute():
        with book.transaction() as connection:
            connection.execute(scheduler.update().values(beat_at=scheduler.c.beat_at - 30_000))

    def cancel_its_job():  # as if a worker had been quick
        for each in book.jobs.list(actor="reject"):
            book.jobs.cancel(each.id)

    monkeypatch.setattr(sidecar, "BEAT_PERIOD", 0)
    zone, stopped = "Asia/Riyadh", "No scheduler is live"
    book.schedule("yearly", shop.reject, cron="0 9 1 7 *", timezone=zone, args=("",))
    with sidecar.Sidecar(book.broker):
        skip_half_a_minute()
        eventually(lambda: cli("status --json")["scheduler"]["live"])
        sign_in(page, web.base_url.join("/schedules"))
        expect(page.get_by_text("A scheduler is live")).to_be_visible()
        assert stopped not in web.get("/").text + cli("status")

    # The next tick is given in the schedule's zone too.
    assert re.search(rf"09:00:00 {zone}\s.{{10}} 06:00:00 UTC", page.inner_text("#schedules"))
    assert "09:00:00+03:00" in cli("status")

    # A stopped scheduler is named, though no tick is late.
    skip_half_a_minute()
    refresh_until(page, page.get_by_text(stopped))

    # A double click on Run now sends one job, and does not silence that.
    double_click(page, "Run yearly now", between=cancel_its_job)
    expect(page.get_by_role("status")).to_contain_text("Sent the job of yearly.")
    assert len(book.jobs.list(actor="reject")) == 1
    press(page, "Overview", "link")
    expect(page.get_by_role("link", name=stopped)).to_be_visible()
    assert stopped in cli("status")


def test_the_notice_follows_redis_while_every_lane_is_paused(page, tmp_path, serve, monkeypatch):
    monkeypatch.setattr(redis, "_IDLE_PROBE_PERIOD", 0.05)
    monkeypatch.setattr(reporting, "PERIOD", 0.05)
    with Redis() as server, closing(Cuebook(f"sqlite:///{tmp_path}/db", server.url)) as book:
        actor = book.actor(print)
        book.migrate()
        book.lanes.pause("default")
        web, notice = serve(book), "Redis is unreachable"
        sign_in(page, web.base_url)
        with book.worker(), server.client() as client:
            eventually(lambda: client.info("clients")["blocked_clients"])
            actor.send()  # a paused lane that has a ticket stops waiting for another
            eventually(lambda: not client.info("clients")["blocked_clients"])
            server.stop()
            eventually(lambda: notice in web.get("/").text)
            refresh_until(page, page.get_by_text(notice))
            server.start()
            eventually(lambda: notice not in web.get("/").text)
            page.clock.fast_forward(5000)
            expect(page.get_by_text(notice)).to_have_count(0)


def test_a_time_is_read_in_each_form_that_a_page_prints():
    at = (time_ago("1 s ago") - timedelta(hours=3)).replace(second=0, microsecond=0)
    for text in formats.utc(at), formats.zoned(at, "Asia/Riyadh"), f"{at:%H:%M} UTC":
        assert time_ago(text) == at
    assert time_ago("3 h ago") > time_ago("181 min ago") > time_ago("2 d ago")
