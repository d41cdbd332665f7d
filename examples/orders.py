"""Takes four orders from a gateway's webhook to a line or a parcel, on the sandbox's providers."""

import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from cuebook import Cuebook
from cuebook.actors.commerce import Commerce, install
from cuebook.sandbox import Sandbox
from cuebook.web import create_app
from cuebook.web.server import serving

PRICE = 11500  # 115.00 SAR


def take_orders(shop: Commerce, sandbox: Sandbox) -> None:
    def order(id: str, gateway: str, paid: int = PRICE, **items: int) -> None:
        customer = {"user_id": "sara", "email": "sara@example.com"}
        shop.orders.create(id=id, amount=PRICE, currency="SAR", items=items, **customer)
        sandbox.pay(gateway, shop.payments.create(id, gateway).id, paid)

    shop.store.set_stock("router", 10)
    sandbox.fail("zain", "drop")
    order("router", "paymob", router=1)
    order("underpaid", "moyasar", paid=100, router=1)
    for operator, iccid in ("stc", "8996601000000000012"), ("zain", "89966030000000000026"):
        order(f"{operator}-line", "moyasar")
        shop.activations.create(f"{operator}-line", operator, iccid=iccid, identity_verified=True)


def show(shop: Commerce, fulfilled: int, cases: int) -> None:
    wait(lambda: len(shop.orders.list(status="fulfilled")) == fulfilled)
    wait(lambda: len(shop.fallout.list()) == cases)
    reasons = {case.order_id: f"{case.state}: {case.reason}" for case in shop.fallout.list()}
    for order in shop.orders.list():
        print(f"  {order.id:<11}{order.status:<11}{reasons.get(order.id, '')}".rstrip())


def wait(condition: Callable[[], bool]) -> None:
    give_up = time.monotonic() + 60
    while not condition():
        if time.monotonic() > give_up:
            raise SystemExit("the orders did not settle in a minute")
        time.sleep(0.1)


def main() -> None:
    logging.disable(logging.ERROR)
    for name in [name for name in os.environ if name.startswith("CUEBOOK_")]:
        del os.environ[name]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        sandbox = stack.enter_context(Sandbox(public_url=f"http://127.0.0.1:{port}"))
        os.environ.update(sandbox.environment())
        book = stack.enter_context(closing(Cuebook(f"sqlite:///{folder}/demo.db")))
        shop = install(book)
        stack.enter_context(serving(create_app(book), "127.0.0.1", port))

        print("Four customers pay, one of them too little. Zain's reply will be lost.")
        take_orders(shop, sandbox)
        stack.enter_context(book.worker())
        show(shop, fulfilled=2, cases=2)

        print("\nAn officer asks Zain, hears that the line is active, and says so.")
        held = next(case for case in shop.fallout.list() if case.state == "held")
        shop.fallout.resolve(held.kind, held.id, "happened", by="officer")
        show(shop, fulfilled=3, cases=1)

        lines = len(sandbox.accepted("stc") + sandbox.accepted("zain"))
        parcels = len(sandbox.accepted("warehouse"))
        print(
            f"\nThe operators activated {lines} lines, and the warehouse shipped {parcels} order."
        )


if __name__ == "__main__":
    main()
