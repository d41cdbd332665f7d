"""The dashboard in Chromium, as someone on call uses it."""

from fastapi import FastAPI
from playwright.sync_api import expect

from cuebook.web import create_app
from tests.dashboard.support import MARKUP
from tests.support.backends import only
from tests.web.support import TOKEN

pytestmark = only("sqlite")


def sign_in(page, url):
    page.goto(str(url))
    page.get_by_label("Your name").fill("sam")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def refresh_until(page, locator):
    page.clock.fast_forward(5000)
    expect(locator).to_be_visible()


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


def test_under_a_prefix_a_failed_job_is_found_retried_and_seen_to_complete(page, shop, serve):
    (id,) = shop.run("down", "order-7")
    theirs = FastAPI()
    theirs.mount("/ops/jobs", create_app(shop.book))
    sign_in(page, serve(theirs).base_url.join("/ops/jobs/failures"))
    assert [cookie["path"] for cookie in page.context.cookies()] == ["/ops/jobs"]

    press(page, "NotSent: HTTP 503", "link")
    page.get_by_label("Key", exact=True).fill("order-7")
    press(page, "Filter")
    assert page.url.endswith("/ops/jobs/jobs?state=failed&error=NotSent%3A+HTTP+503&key=order-7")
    press(page, "charge", "link")
    page.get_by_text("Traceback", exact=True).click()
    press(page, "Retry")
    expect(page.get_by_role("heading", level=1)).to_contain_text("waiting")
    page.get_by_text("Traceback", exact=True).press("Enter")
    shop.drain()
    refresh_until(page, page.get_by_role("heading", name="charge completed"))
    expect(page.locator("details[open] summary")).to_be_focused()
    expect(page.locator(".timeline")).to_contain_text("sam: retry")
    assert shop.book.jobs.get(id).state == "completed"

    press(page, "Sign out")
    press(page, "Cuebook", "link")
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_held_job_is_resolved_and_a_lane_is_paused(page, shop, web):
    first, second = shop.run("silent", "order-1", "order-2")
    sign_in(page, web.base_url)
    press(page, "2 jobs held", "link")
    card = page.get_by_role("article").filter(has_text="order-1")
    expect(card).to_contain_text(shop.book.jobs.get(first).effects["charge"].reference)
    card.get_by_label("It happened").check()
    card.get_by_label("as JSON").fill('"ch_1"')
    card.get_by_label("Reason").fill("in the gateway's log")

    shop.run("silent", "order-3")  # a refresh must not take the form away
    refresh_until(page, page.get_by_role("link", name="Held 3"))
    with page.expect_navigation():
        card.get_by_label("Reason").press("Enter")
    record = shop.book.jobs.get(first)
    assert (record.state, record.effects["charge"].result) == ("waiting", "ch_1")
    assert [(a.by, a.reason) for a in record.actions] == [("sam", "in the gateway's log")]

    page.keyboard.press("/")
    page.keyboard.type("order-2")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.get_by_label("It did not").check()
    page.get_by_label("Reason").fill("not in the log")
    press(page, "Resolve")
    assert shop.book.jobs.get(second).effects["charge"].state == "not_happened"

    press(page, "Overview", "link")
    press(page, "Pause billing")
    expect(page.get_by_role("link", name="billing is paused")).to_be_visible()
    assert shop.book.lanes.is_paused("billing")
    press(page, "Resume billing")
    assert not shop.book.lanes.is_paused("billing")


def test_on_a_dark_phone_text_stays_text_and_selected_jobs_are_cancelled(page, shop, web):
    (held,) = shop.run("silent", MARKUP + "k" * 200, args=(MARKUP,))
    shop.reject.send(MARKUP + "e" * 200)
    shop.drain()
    shop.charge.send_many([shop.charge.message(n) for n in range(3)])
    shop.book.schedule(MARKUP, shop.reject, every=60, args=("",))
    shop.book.lanes.pause("mail", by=MARKUP, reason=MARKUP)
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    sign_in(page, web.base_url)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 21)")
    for path in "", "lane?name=mail", "jobs", "failures", "held", "schedules", f"job?id={held}":
        page.goto(f"{web.base_url}/{path}")
        assert MARKUP in page.inner_text("main"), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    page.goto(f"{web.base_url}/jobs?state=waiting")
    page.get_by_label("Select page").check()
    page.get_by_role("checkbox").last.uncheck()
    press(page, "Cancel selected")
    press(page, "Cancel 2 jobs")
    assert shop.book.counts("billing").items() >= {("cancelled", 2), ("waiting", 1)}

    page.context.clear_cookies()
    refresh_until(page, page.get_by_text("It cannot refresh: you are signed out"))
