"""Stripe sends an event twice, and someone forges it. The invoice is paid once.

DATABASE_URL=postgresql://localhost/scratch python examples/signed_webhook.py
"""

import json
import os
from uuid import uuid4

from fastapi import FastAPI
from fastapi.testclient import TestClient
from stripe import WebhookSignature

from inbox_core import Database, Inbox
from inbox_core.ingress.webhooks import Receiver, Stripe, WebhookApp
from inbox_core.testing import drain

SECRET = "whsec_example"

inbox = Inbox(Database(os.environ["DATABASE_URL"], schema="example_webhook"))
app = FastAPI()
app.mount("/webhooks", WebhookApp({"stripe": Receiver(inbox, Stripe(SECRET))}))
paid = []


@inbox.handler("invoice.paid", source="stripe")
def invoice_paid(event, ctx):
    paid.append(event["data"]["object"]["id"])  # A real one writes through ctx.session.


def post(event, secret):
    body = json.dumps(event)
    headers = {"Stripe-Signature": WebhookSignature.generate_signature_header(body, secret)}
    return TestClient(app).post("/webhooks/stripe", content=body, headers=headers).status_code


inbox.db.migrate()
event = {"id": f"evt_{uuid4().hex}", "type": "invoice.paid", "data": {"object": {"id": "in_1"}}}
assert post({**event, "pending_webhooks": 2}, SECRET) == 202
assert post({**event, "pending_webhooks": 1}, SECRET) == 200
assert post({**event, "id": "evt_forged"}, "a guess") == 401

drain(inbox)  # A worker's job, in production.
assert paid == ["in_1"]
print("ok: three requests, one payment")
