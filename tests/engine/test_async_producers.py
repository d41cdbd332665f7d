import asyncio
import runpy
import threading
from contextlib import closing

import dramatiq
import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from cuebook import InvalidInput
from tests.support.backends import only
from tests.support.waiting import eventually, reaches


@pytest.fixture
def on_the_loop(book):
    """Collects each blocking statement that the main thread runs."""
    found = []

    def note(connection, cursor, statement, *rest):
        if (
            threading.current_thread() is threading.main_thread()
            and not connection.dialect.is_async
        ):
            found.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield found
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


@pytest.mark.parametrize(
    ("backend", "driver"),
    [
        ("sqlite", "sqlite+aiosqlite"),
        ("postgres", "postgresql+psycopg"),
        ("postgres+redis", "postgresql+asyncpg"),
    ],
    indirect=["backend"],
)
def test_a_job_commits_with_an_async_session_and_the_loop_never_blocks(book, driver, on_the_loop):
    note = book.actor(lambda *args: None, actor_name="note")
    url = book.engine.url.set(drivername=driver)
    if url.host:
        url = url.set(host="localhost")  # another name for it, so that the servers are asked

    async def produce():
        engine = create_async_engine(url)
        async with AsyncSession(engine) as session:
            await note.asend_with_options(args=("undone",), session=session)
            await session.rollback()
            options = {"key": "k", "partition": "p", "session": session}
            kept = await note.asend_with_options(args=("kept",), **options)
            again = await note.asend_with_options(args=("again",), **options)
            assert again.message_id == kept.message_id
            await session.commit()
            with pytest.raises(InvalidInput, match="use asend_with_options"):
                note.send_with_options(session=session)
        async with engine.begin() as connection:
            group = dramatiq.group([note.message("one"), note.message("two")])
            group.add_completion_callback(note.message("callback"))
            await book.asend(group, session=connection)
        await engine.dispose()
        with pytest.raises(InvalidInput, match="AsyncSession"):
            await note.asend_with_options(session=Session())
        return await note.asend("alone")

    last = asyncio.run(produce())
    assert on_the_loop == []
    assert [job.args[0] for job in book.jobs.list()] == ["alone", "two", "one", "kept"]
    with book.worker():
        reaches(book, last, "completed")


@only("postgres")
def test_the_fastapi_example_stores_an_order_and_its_job_together(book):
    example = runpy.run_path("examples/fastapi_orders.py")
    with closing(example["book"]), TestClient(example["app"]) as client:
        order = client.post("/orders", json={"item": "kettle"}).json()
        (job,) = book.jobs.list()
        assert (job.id, job.args) == (order["job"], [order["id"]])
        with example["book"].worker():
            eventually(lambda: client.get(f"/orders/{order['id']}").json()["confirmed"])
