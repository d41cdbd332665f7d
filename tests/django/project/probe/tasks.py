import asyncio
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from shop.models import Order
from shop.tasks import task  # Django's own, or else its backport's

from cuebook import Permanent, Retry, current_job
from cuebook.django import book

book.lane("again", retry=Retry(attempts=3, backoff=0.01))
book.lane("once", concurrency=4, retry=Retry(attempts=1))
if os.environ.get("ISOLATED"):
    book.lane("apart", concurrency=2, isolated=True, retry=Retry(attempts=1))
if os.environ.get("SKIP_WAITS"):
    from tests.support.backends import ENDLESS
    from tests.support.clock import SkippingClock
    from tests.support.recovery import recover_quickly

    clock = SkippingClock.of(book)
    recover_quickly()


def write(item):
    return Order.objects.create(item=item).pk


def die_once(name):
    if not Path(name).exists():
        Path(name).touch()
        os.kill(os.getpid(), signal.SIGKILL)


@book.actor(queue_name="once")
def plain(item):
    write(item)


@book.actor(queue_name="once")
async def awaiting(item):
    await Order.objects.acreate(item=item)


@book.actor(queue_name="once")
def fenced(item, then=None):
    with current_job().transaction(complete=True) as connection:
        write(item)
        with suppress(KeyError), transaction.atomic():
            plain.send("in a savepoint")
            raise KeyError
        if then == "raise":
            plain.send("in a failed job")
            raise KeyError
        if then == "set_rollback":
            transaction.set_rollback(True)
        if then == "lose the claim":
            connection.exec_driver_sql("UPDATE cuebook_jobs SET fence = fence + 2")


@book.actor(queue_name="once")
async def fenced_from_a_task(item):
    await sync_to_async(fenced.fn)(item)


@book.actor(queue_name="once")
async def stray(item):
    async with current_job().atransaction():
        await Order.objects.acreate(item=item)


@book.actor(queue_name="once")
async def on_a_thread(item):
    await asyncio.to_thread(write, item)


@book.actor(queue_name="once")
async def stray_on_a_thread(item):
    async with current_job().atransaction():
        await asyncio.to_thread(write, item)


@book.actor(queue_name="once")
@transaction.atomic
def nested():
    current_job().effect("call", lambda reference: None)


@book.actor(queue_name="once", isolation="serializable", store_results=True)
def isolation():
    with current_job().transaction() as connection:
        return connection.exec_driver_sql("SHOW transaction_isolation").scalar()


@book.workflow(queue_name="again")
def stepwise():
    job = current_job()
    job.step("write", lambda connection: write("step"), transaction=True)
    return job.effect("call", lambda reference: "called", if_unknown="repeat")


@book.actor(queue_name="again")
def killed():
    with current_job().transaction(complete=True):
        write("killed")
        die_once("died")


@book.actor(queue_name="once", deadline=100)
def stuck():
    with current_job().transaction(complete=True):
        write("stuck")
        clock.skip(100)
        threading.Event().wait()


@book.actor(queue_name="once", deadline=100)
def stuck_in_a_statement():
    """Has a result half read, and is inside one of Django's SQL functions most of the time."""
    with current_job().transaction(complete=True), connection.cursor() as cursor:
        for item in "ab":
            write(item)
        next(rows := Order.objects.iterator(chunk_size=1))
        connection.connection.create_function(
            "late", 0, lambda: clock.skip(100) or 1, deterministic=True
        )
        cursor.execute(f"{ENDLESS} WHERE late() AND md5(CAST(i AS text)) <> ''")
        rows.close()


@book.actor(queue_name="once", on_change=lambda connection, record: Order.objects.count())
def watched(item):
    raise Permanent("so that the hook is called")


@book.actor(queue_name="once", isolation="repeatable read")
def conflicting(order_id):
    """Another connection changes the row after its first start has read it."""
    with current_job().transaction(complete=True):
        order = Order.objects.get(pk=order_id)
        if order.item == "first":
            with book.engine.begin() as other:
                other.exec_driver_sql("UPDATE shop_order SET item = 'second'")
        Order.objects.update(item=f"after {order.item}")
        transaction.on_commit(lambda: write("on commit"))


class Refused(Exception):
    pass


@task
def add(a, b):
    return a + b, "sum"


@task
async def count_orders():
    return await Order.objects.acount()


@task(takes_context=True, backend="patient")
def second_time_lucky(context):
    if context.attempt == 1:
        raise Refused("not yet")
    return context.task_result.id


@task
def refuse():
    raise Refused("never")
