"""What every Python driver does with its orders. `common.cjs` is the same for Node.js."""

import asyncio
import inspect
import json
import os
import time
from types import SimpleNamespace

orders = SimpleNamespace(**json.loads(os.environ["BENCH"]))


def microseconds():
    return time.monotonic_ns() // 1000  # one clock for all processes


def report_start(sent_at):
    os.write(1, b"%d\n" % (microseconds() - sent_at))


async def _call(function, argument):
    if inspect.isawaitable(result := function(argument)):
        await result


async def fill(send, send_many):
    numbers = range(1, orders.jobs + 1)
    if send_many:
        await _call(send_many, numbers)
    else:
        for n in numbers:
            await _call(send, n)


async def time_sends(send, send_many):
    for n in range(orders.warm_up):
        await _call(send, n)
    sent, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < orders.seconds:
        await _call(send, sent)
        sent += 1
    rates = {"single": sent / elapsed}
    if send_many:
        began = time.perf_counter()
        await _call(send_many, range(orders.jobs))
        rates["bulk"] = orders.jobs / (time.perf_counter() - began)
        sent += orders.jobs
    print(json.dumps({"sent": orders.warm_up + sent, "rates": rates}))


async def ping(send, send_many):
    for gap in orders.gaps:
        await asyncio.sleep(gap)
        await _call(send, microseconds())


def main(connect, work, run=asyncio.run):
    """`connect()` gives `send(n)`, and `send_many(numbers)` or None. Either may be async."""

    async def produce(step):
        await step(*await connect())

    if orders.verb == "work":
        run(work()) if inspect.iscoroutinefunction(work) else work()
    else:
        run(produce({"fill": fill, "send": time_sends, "ping": ping}[orders.verb]))
