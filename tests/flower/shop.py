"""The application behind the dashboard. Tests run its work in their own process."""

import os

from celery import Celery

from inbox_core import Inbox, Outbox, PermanentError, Unavailable
from inbox_core.destinations import Function
from inbox_tasks import install
from tests.support.effects import write


def boxes(db, broken=()):
    """Work fails while its type is among the `broken`."""

    def publish(event):
        if event.type in broken:
            raise (Unavailable if event.type == "outage" else PermanentError)("refused")

    inbox = Inbox(db, max_attempts=1)
    outbox = Outbox(inbox.db, {"*": [Function(publish, "partner")]})

    @inbox.handler("*", consumer="audit")
    @inbox.handler("*")
    def handle(payload, ctx):
        if ctx.message.type in broken:
            raise ValueError(payload)
        if ctx.message.type == "announces":
            outbox.emit(ctx.session, "announced", payload, id="announcement")
        write(ctx, f"{ctx.message.consumer} {ctx.message.id}")

    return inbox, outbox


if "SHOP_DATABASE" in os.environ:
    app = Celery("shop", broker=os.environ["SHOP_BROKER"])
    # Other tests' workers share the broker, and mustn't be told to send events.
    app.conf.update(control_exchange="dashboard", event_exchange="dashboard")
    inbox, outbox = boxes(os.environ["SHOP_DATABASE"])
    install(app, None if "SHOP_HAS_NO_INBOX" in os.environ else inbox, outbox)
