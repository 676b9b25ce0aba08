"""The application that the manual's snippets take for granted, on a real database."""

from collections.abc import Iterator
from decimal import Decimal
from uuid import uuid4

import sqlalchemy as sa
from celery import Celery
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import inbox_core
from inbox_core import Event, Message, Outbox
from inbox_core.destinations import Webhook
from inbox_core.testing import drain
from inbox_tasks import CeleryTask, install


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Invoice(Base):
    __tablename__ = "invoices"
    order_id: Mapped[int]
    tenant: Mapped[str | None]


class Charge(Base):
    __tablename__ = "charges"
    order_id: Mapped[int]
    amount: Mapped[Decimal]


class Order(BaseModel):
    id: int


class Reading(BaseModel):
    value: int


READINGS = sa.Table("readings", Base.metadata, sa.Column("value", sa.Integer))


def paid(id=1, **options):
    return Message(f"evt_{id}", "stripe", "order.paid", {"id": id}, **options)


class Shop:
    """Its broker is in memory, and its destinations only take notes."""

    def __init__(self, inbox, url):
        self.inbox, self.published, self.mailed = inbox, [], []
        self.records = inbox.admin.all_tenants()
        self.app = Celery("shop", broker="memory://", set_as_current=False)
        self.app.conf.task_default_queue = uuid4().hex  # The broker is the whole process's.
        self.session = Session(inbox.db.engine)

        def note(event):
            self.published.append((event.type, event.payload))

        @self.app.task(name="shop.send_invoice", shared=False)
        def mail(what):
            self.mailed.append(what)

        never_sent_to = Webhook("https://partner.example/", "whsec_" + "A" * 32)
        routes = {"invoice.*": [note], "audit.*": [note], "partner.*": [never_sent_to]}
        self.outbox = Outbox(inbox.db, routes)
        self.names = {
            **{name: getattr(inbox_core, name) for name in inbox_core.__all__},
            **{it.__name__: it for it in (Invoice, Charge, Order, Reading, Event, CeleryTask)},
            **{it.__name__: it for it in (Decimal, Session, sa.insert, install, drain)},
            "__name__": "shop",
            "Iterator": Iterator,
            "url": url,
            "app": self.app,
            "inbox": inbox,
            "outbox": self.outbox,
            "engine": inbox.db.engine,
            "session": self.session,
            "table": READINGS,
            "order": Order(id=7),
            "message": paid(),
            "messages": [paid(2), paid(3)],
            "send_invoice": mail,
            "send_receipt": mail,
        }

    def run(self, block, **names):
        """Runs a snippet, commits its session, and returns the names that it can see."""
        self.names.update(names)
        if "install(" not in block.text and "tasks" not in self.names:
            self.names["tasks"] = install(self.app, self.inbox, self.outbox)
        exec(block.compiled(), self.names)
        self.session.commit()
        return self.names

    def work(self, **options):
        """As a worker would, until nothing is left."""
        while self._run_tasks() + drain(self.inbox, self.outbox, **options):
            pass

    def _run_tasks(self):
        with self.app.connection_for_read() as connection:
            queue = self.app.amqp.default_queue(connection)
            queue.declare()
            sent = list(iter(lambda: queue.get(no_ack=True), None))
        for it in sent:
            args, kwargs, _ = it.payload
            task = self.app.tasks[it.headers["task"]]
            task.apply(args, kwargs, task_id=it.headers["id"], throw=True)
        return len(sent)
