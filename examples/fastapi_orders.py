"""An async web application whose rows and jobs commit together.

pip install 'cuebook[web]' 'sqlalchemy[asyncio]' aiosqlite
uvicorn examples.fastapi_orders:app
cuebook worker examples.fastapi_orders
"""

from contextlib import asynccontextmanager
from typing import Annotated

import sqlalchemy as sa
from fastapi import Body, FastAPI, HTTPException
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from cuebook import Cuebook, current_job

book = Cuebook()
# psycopg is async too, but SQLite needs another driver.
url, is_sqlite = book.engine.url, book.engine.name == "sqlite"
engine = create_async_engine(url.set(drivername="sqlite+aiosqlite") if is_sqlite else url)
sessions = async_sessionmaker(engine)

orders = sa.Table(
    "example_orders",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("item", sa.Text, nullable=False),
    sa.Column("confirmed", sa.Boolean, nullable=False, default=False),
)


@book.actor
def confirm(order_id: int) -> None:
    with current_job().transaction(complete=True) as connection:
        connection.execute(orders.update().where(orders.c.id == order_id).values(confirmed=True))


@asynccontextmanager
async def lifespan(app):
    book.migrate()
    orders.create(book.engine, checkfirst=True)
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.post("/orders")
async def place_order(item: Annotated[str, Body(embed=True)]):
    async with sessions.begin() as session:
        order_id = await session.scalar(orders.insert().values(item=item).returning(orders.c.id))
        message = await confirm.asend_with_options(args=(order_id,), session=session)
    return {"id": order_id, "job": message.message_id}


@app.get("/orders/{order_id}")
async def read_order(order_id: int):
    async with sessions() as session:
        order = (await session.execute(orders.select().where(orders.c.id == order_id))).first()
    if order is None:
        raise HTTPException(404)
    return order._asdict()
