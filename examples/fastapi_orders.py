"""An asyncio shop. An order and its event commit together, and an async handler bills it once.

DATABASE_URL=postgresql://localhost/scratch python examples/fastapi_orders.py
"""

import os
from uuid import UUID, uuid4

import sqlalchemy as sa
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from inbox_core import AsyncContext, Database, Inbox, Message, Outbox
from inbox_core.destinations import InboxConsumer
from inbox_core.testing import drain

URL = sa.make_url(os.environ["DATABASE_URL"])
sessions = async_sessionmaker(create_async_engine(URL.set(drivername="postgresql+asyncpg")))
inbox = Inbox(Database(URL, schema="example_fastapi"), session=sessions)
outbox = Outbox(inbox.db, routes={"order.placed": [InboxConsumer(inbox)]})
app = FastAPI()

steps = sa.Table(
    "steps",
    sa.MetaData(schema="example_fastapi"),
    sa.Column("order_id", sa.Uuid),
    sa.Column("step", sa.Text),
)


class Order(BaseModel):
    id: UUID
    cents: int


@app.post("/orders", status_code=201)
async def place(order: Order):
    async with sessions.begin() as session:
        await session.execute(steps.insert().values(order_id=order.id, step="placed"))
        await outbox.emit_async(session, "order.placed", order)
        if order.cents <= 0:
            raise HTTPException(422, "nothing to pay")  # The event rolls back with the row.


@app.post("/shipped/{notice}", status_code=202)
async def shipped(notice: str, order: Order):
    await inbox.accept_async(Message(notice, "warehouse", "order.shipped", order))


@inbox.handler("order.*")
async def record(order: Order, ctx: AsyncContext):
    step = {"order.placed": "billed", "order.shipped": "shipped"}[ctx.message.type]
    await ctx.session.execute(steps.insert().values(order_id=order.id, step=step))


inbox.db.migrate()
steps.create(inbox.db.engine, checkfirst=True)
order = {"id": str(uuid4()), "cents": 950}
with TestClient(app) as client:
    assert client.post("/orders", json=order | {"cents": 0}).status_code == 422
    assert client.post("/orders", json=order).status_code == 201
    for _ in range(2):
        assert client.post(f"/shipped/{order['id']}", json=order).status_code == 202

drain(inbox, outbox)  # A worker's job, in production.
with inbox.db.engine.connect() as connection:
    taken = connection.scalars(sa.select(steps.c.step).where(steps.c.order_id == UUID(order["id"])))
    assert sorted(taken) == ["billed", "placed", "shipped"]
print("ok: four requests, and each step once")
