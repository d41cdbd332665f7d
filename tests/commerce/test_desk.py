"""The officer's desk, over HTTP and in a browser."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from cuebook.actors.commerce import cases
from cuebook.actors.commerce.desk import pages
from cuebook.web import Right, Visitor, create_app
from tests.commerce.support import PRICE, new_iccid
from tests.dashboard.conftest import browser, page  # noqa: F401
from tests.dashboard.support import MARKUP, check_page, hidden_fields, links, text_of
from tests.support.backends import only
from tests.support.waiting import eventually
from tests.web.conftest import _token, serve  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples/orders.py"
RIGHTS = {"viewer": ["view"], "operator": ["view", "operate"], "officer": Right}
WHY = f"اتصلت بالمشغل {MARKUP}"


@pytest.fixture
def web(business, serve):  # noqa: F811
    def authorize(request):
        return Visitor(name := request.headers["x-person"], RIGHTS[name])

    client = serve(create_app(business.book, authorize=authorize))
    client.headers["X-Person"], client.follow_redirects = "officer", True
    return client


def forms(response):
    """Gives the address and the hidden fields of each remedy's form, by name."""
    found = re.findall(r'action="((?:money-)?remedy)"(.*?</form>)', response.text, re.DOTALL)
    each = [(action, hidden_fields(f'action="{action}"{rest}', action)) for action, rest in found]
    return {fields["do"]: (f"/{action}", fields) for action, fields in each}


def send(web, form, **typed):
    return web.post(form[0], data=form[1] | {"reason": WHY} | typed)


@only("sqlite")
def test_rights_decide_what_is_shown_and_which_remedies_are_taken(web, business):
    business.sandbox.fail("zain", "drop")
    line = business.line()
    business.work()
    address, shown = f"/order?id={line.order_id}", {}
    for name in RIGHTS:
        web.headers["X-Person"] = name
        text = web.get(address).text + web.get("/orders").text
        found = web.get(f"/search?q={line.iccid}").url.path == "/order"
        assert {"sara@example.com" in text, line.iccid in text, found} == {name == "officer"}
        assert (web.get(f"/esim-qr?id={line.id}").status_code == 403) == (name != "officer")
        shown[name] = forms(web.get(address))
    assert [list(each) for each in shown.values()] == [
        [],
        [],
        ["happened", "not_happened", "dismiss"],
    ]
    happened = shown["officer"]["happened"]
    assert send(web, ("/remedy", happened[1])).status_code == 409
    assert "give a reason" in send(web, happened, reason=" ").text
    assert 'value="12"' in send(web, happened, msisdn="12").text
    assert business.fallout.history() == []

    business.sandbox.fail("zain", "drop")
    send(web, shown["officer"]["not_happened"])
    business.work()
    assert "has changed since you looked" in send(web, happened).text
    assert [(a.by, a.action, a.note) for a in business.fallout.history()] == [
        ("officer", "not_happened", WHY)
    ]


@only("sqlite", "postgres")
def test_a_form_does_not_fit_a_case_that_opened_again_within_the_second(web, business):
    id, versions = business.order().order_id, set()
    for _ in range(3):
        with business.book.transaction() as connection:
            cases.close_case(connection, "order", id)
            cases.open_case(connection, "order", id, id, "held", "the same")
        versions.add(forms(web.get(f"/order?id={id}"))["dismiss"][1]["version"])
        time.sleep(0.001)
    assert len(versions) == 3


@only("sqlite")
def test_cases_with_no_order_or_no_activation_have_their_remedies(web, business):
    business.pay(bare := business.order())
    business.announce("paymob", charge := business.sandbox.pay("paymob", "not-ours", 100))
    business.work()
    assert "2 cases need an officer" in web.get("/").text
    assert "Refund it at the gateway" in (found := web.get(f"/search?q={charge}")).text
    assert send(web, forms(found)["dismiss"]).url.path == "/fallout"
    activate = forms(web.get(f"/order?id={bare.order_id}"))["activate"]
    send(web, activate, operator="stc", iccid=new_iccid())
    business.work()
    send(web, forms(web.get(f"/order?id={bare.order_id}"))["reject"])
    assert business.activations.of_order(bare.order_id).identity == "rejected"
    assert text_of(web.get("/fallout-history")).count(WHY) == 3
    assert [
        web.get(f"/{bad}").status_code
        for bad in ("order?id=x", "fallout?after=x", "orders?status=x")
    ] == [404, 422, 422]


@only("sqlite")
def test_a_search_that_can_be_no_order_still_finds_its_job(web, business):
    actor = business.book.actor(print, actor_name="other")
    id = actor.send_with_options(key=(key := "k" * 512)).message_id
    assert dict(web.get(f"/search?q={key}").url.params) == {"id": id}


@only("sqlite", "postgres")
def test_the_lists_page_in_their_order(web, business, monkeypatch):
    monkeypatch.setattr(pages, "PAGE", 2)
    ids = [f"o-{n}" for n in range(5)]
    for id in ids:
        business.orders.create(id=id, user_id=MARKUP, amount=PRICE, currency="SAR")
        with business.book.transaction() as connection:
            cases.open_case(connection, "order", id, id, "waiting", MARKUP)

    def walk(address):
        html = web.get(f"/{address}").text
        assert MARKUP not in html
        further = [each for each in links(html, address.partition("?")[0]) if "after=" in each]
        here = [each.removeprefix("order?id=") for each in links(html, "order?")]
        return here + (walk(*further) if further else [])

    assert (walk("fallout"), walk("orders")) == (ids, ids[::-1])


@pytest.mark.timeout(300)
def test_the_examples_cases_are_worked_to_their_end_in_a_browser(page, tmp_path):  # noqa: F811
    def shows(text):
        page.reload()
        return page.get_by_text(text).count()

    def remedy(button, **typed):
        form = page.locator("form").filter(has=page.get_by_role("button", name=button, exact=True))
        for name, value in {"reason": WHY, **typed}.items():
            form.locator(f"[name={name}]").fill(value)
        form.get_by_role("button").click()
        expect(page.get_by_role("status")).to_contain_text(f"Recorded: {button}")

    def work(order, *remedies):
        page.get_by_role("link", name="Desk").click()
        page.get_by_role("link", name=f"Order {order}").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(order)
        check_page(page)
        for button, typed in remedies:
            remedy(button, **typed)

    command = [sys.executable, EXAMPLE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as example:
        try:
            page.goto(next(line.split()[1] for line in example.stdout if "Dashboard: " in line))
            page.get_by_role("link", name="5 cases need an officer").click()
            expect(page.get_by_text("has 110.00 SAR, and the order is for 115.00")).to_be_visible()
            check_page(page)
            work("underpaid", ("Accept the payment", {}))
            work("no-stock", ("Add stock", {"quantity": "٣"}), ("Retry", {}))
            work("lost-reply", ("The line is active", {"msisdn": "0591234567"}))
            work("wrong-number", ("Retry", {"msisdn": "0561234567"}))
            work("no-identity", ("Confirm the identity", {}))

            page.get_by_role("link", name="Desk").click()
            expect(page.get_by_text("No case needs an officer")).to_be_visible()
            for tab in "History", "Orders":
                page.get_by_role("link", name=tab, exact=True).click()
                expect(page.get_by_role("heading", name=tab)).to_be_visible()
                check_page(page)
            eventually(lambda: shows(re.compile("^fulfilled$")) == 7, timeout=120)

            page.get_by_role("searchbox").fill("056 123 4567")
            page.keyboard.press("Enter")
            qr = page.get_by_role("img", name="QR code")
            expect(qr).not_to_have_js_property("naturalWidth", 0)
            timeline = page.locator("#timeline")
            for part in "Checkout with moyasar", "Asked mobily", "Message line-active", "Job ", WHY:
                expect(timeline).to_contain_text(part)
            expect(page.locator("#facts")).to_contain_text("سارة")
            assert page.locator("#injected").count() == 0
            check_page(page)
        finally:
            example.terminate()
    assert (example.returncode, list(tmp_path.iterdir())) == (0, [])
