"""The first stage's Celery app: it books each payment, and announces it to the ledger."""

from inbox_core import Event, Outbox
from inbox_core.destinations import Exchange
from tests.chaos.settings import Settings
from tests.chaos.stage import POLICY, add_handlers, app_of, inbox_of

settings = Settings.inherited()
inbox = inbox_of("shop", settings)
to_ledger = Exchange(settings.rabbitmq, settings.queue_into("ledger").exchange)
outbox = Outbox(inbox.db, routes={"*": [to_ledger]}, **POLICY)
app, tasks = app_of("shop", settings, inbox, outbox)


def announce(payments, ctx):
    outbox.emit_many(ctx.connection, [Event(it["type"], it, key=it["key"]) for it in payments])


add_handlers("shop", settings, inbox, announce)
