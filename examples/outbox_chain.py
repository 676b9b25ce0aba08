"""Billing's outbox feeds shipping's inbox over HTTP. A reply is lost, and one parcel is sent.

DATABASE_URL=postgresql://localhost/scratch python examples/outbox_chain.py
"""

import os
import threading
from contextlib import suppress
from uuid import uuid4

from flask import Flask, request
from werkzeug.serving import make_server

from inbox_core import Database, Inbox, InboxError, Message, Outbox
from inbox_core.destinations import Webhook
from inbox_core.ingress.webhooks import OutboxEvents, Receiver
from inbox_core.testing import drain

SECRET = "whsec_ZXhhbXBsZSBrZXkgZm9yIHR3byBzZXJ2aWNlcw=="

shipping = Inbox(Database(os.environ["DATABASE_URL"], schema="example_shipping"))
receiver = Receiver(shipping, OutboxEvents(SECRET), source="billing")
app = Flask(__name__)
server = make_server("127.0.0.1", 0, app)
statuses, parcels = [], []


@app.post("/billing")
def from_billing():
    reply = receiver.receive(request.headers, request.stream)
    statuses.append(reply.status)
    return ("a proxy lost the reply", 502) if len(statuses) == 1 else reply


@shipping.handler("invoice.created", source="billing")
def ship(invoice, ctx):
    parcels.append(invoice["order"])  # A real one writes through ctx.session.


billing = Inbox(Database(os.environ["DATABASE_URL"], schema="example_billing"))
to_shipping = Webhook(f"http://127.0.0.1:{server.port}/billing", SECRET, name="shipping")
outbox = Outbox(billing.db, routes={"invoice.created": [to_shipping]}, retry_base=0)


@billing.handler("order.paid")
def bill(order, ctx):
    outbox.emit(ctx.session, "invoice.created", {"order": order["id"]})


billing.db.migrate()
shipping.db.migrate()
threading.Thread(target=server.serve_forever, daemon=True).start()
billing.accept(Message(uuid4(), "checkout", "order.paid", {"id": 7}))

with suppress(InboxError):  # Unlike a worker, drain stops at the first failure.
    drain(billing, outbox)
drain(outbox, shipping)

assert statuses == [202, 200]
assert parcels == [7]
print("ok: two deliveries, one parcel")
