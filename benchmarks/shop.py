"""The application under measurement, with default settings."""

import json
import time

import sqlalchemy as sa
from celery import Celery
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from benchmarks import workload
from inbox_core import Inbox, Message, PermanentError
from inbox_tasks import install

app = Celery("shop", broker=workload.BROKER)
inbox = Inbox(workload.DATABASE)
tasks = install(app, inbox)

ADD = sa.text("UPDATE totals SET total = total + 1 WHERE id = :id")
EFFECTS = sa.text("""
    INSERT INTO effects (message_id, amount)
    SELECT * FROM jsonb_to_recordset(:rows) AS effect (id text, amount bigint)
""")


class Order(BaseModel):
    id: str
    amount: int


class Base(DeclarativeBase):
    pass


class Effect(Base):
    __tablename__ = "effects"
    n: Mapped[int] = mapped_column(primary_key=True)
    message_id: Mapped[str]
    amount: Mapped[int]


@inbox.handler("plain")
def plain(order, ctx):
    ctx.connection.execute(workload.EFFECT, order)


@inbox.handler("orm")
def orm(order: Order, ctx):
    ctx.session.add(Effect(message_id=order.id, amount=order.amount))


@inbox.handler("async")
async def asynchronous(order, ctx):
    await ctx.connection.execute(workload.EFFECT, order)


@inbox.handler("async orm")
async def asynchronous_orm(order: Order, ctx):
    ctx.session.add(Effect(message_id=order.id, amount=order.amount))


@tasks.once
def once(ctx, order):
    ctx.connection.execute(workload.EFFECT, order)


inbox.handler("plain", consumer="groups", group=50)(plain)


@inbox.batch_handler("plain", consumer="batches")
def batch(orders, ctx):
    rows = [{"id": order["id"], "amount": order["amount"]} for order in orders]
    ctx.connection.execute(EFFECTS, {"rows": json.dumps(rows)})


@inbox.handler("hot", consumer="groups", group=50)
@inbox.handler("hot")
def hot(order, ctx):
    ctx.connection.execute(ADD, {"id": hash(order["note"]) % 3})
    ctx.connection.execute(workload.EFFECT, order)


@inbox.batch_handler("hot", consumer="batches")
def hot_batch(orders, ctx):
    for order in orders:
        hot(order, ctx)


@inbox.handler("slow")
def slow(order, ctx):
    time.sleep(0.015)
    ctx.connection.execute(workload.EFFECT, order)
    if order["amount"] % 50 == 0 and ctx.attempt == 1:
        raise RuntimeError("once")


@inbox.handler("flaky", retry_base=0)
def flaky(order, ctx):
    ctx.connection.execute(workload.EFFECT, order)
    if order["amount"] % 10 == 0 and ctx.attempt == 1:
        raise RuntimeError("once")


@inbox.handler("waits")
def waits(order, ctx):
    time.sleep(0.1)
    ctx.connection.execute(workload.EFFECT, order)


@app.task
def occupy(seconds):
    time.sleep(seconds)


@inbox.handler("poison")
def poison(order, ctx):
    raise PermanentError


def message(order, type="plain", **options):
    return Message(order["id"], "bench", type, order, **options)


def accept_all(orders, type="plain", **options):
    for at in range(0, len(orders), 500):
        inbox.accept_many([message(order, type, **options) for order in orders[at : at + 500]])


def handled_per_second(count, module=__name__):
    """Start a worker and beat on what is waiting."""
    with workload.beat(module), workload.worker(module):
        return workload.handled_per_second(count)
