"""The application under measurement, with default settings."""

from celery import Celery
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from benchmarks import workload
from inbox_core import Inbox, Message
from inbox_tasks import install

app = Celery("shop", broker=workload.BROKER)
inbox = Inbox(workload.DATABASE)
tasks = install(app, inbox)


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


def message(order, type="plain", **options):
    return Message(order["id"], "bench", type, order, **options)


def accept_all(orders, type="plain", **options):
    for at in range(0, len(orders), 500):
        inbox.accept_many([message(order, type, **options) for order in orders[at : at + 500]])


def handled_per_second(count):
    """Start a worker and beat on what is waiting."""
    with workload.beat(__name__), workload.worker(__name__):
        return workload.handled_per_second(count)
