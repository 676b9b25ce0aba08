"""A client repeats a POST under one Idempotency-Key. One order is placed.

DATABASE_URL=postgresql://localhost/scratch python examples/idempotency_key.py
"""

import os
from uuid import uuid4

from fastapi import FastAPI, Request, Response
from fastapi.testclient import TestClient
from pydantic import BaseModel

from inbox_core import Database, Inbox
from inbox_core.ingress.webhooks import accept_request
from inbox_core.testing import drain

inbox = Inbox(Database(os.environ["DATABASE_URL"], schema="example_idempotency"))
app = FastAPI()
placed = []


class Order(BaseModel):
    sku: str
    quantity: int


@app.post("/orders")
def post_order(order: Order, request: Request):
    caller = "user:42"  # From your authentication. Each caller has keys of their own.
    reply = accept_request(inbox, request.headers, order, type="order.place", source=caller)
    return Response(*reply)


@inbox.handler("order.place")
def place(order: Order, ctx):
    placed.append(order)  # A real one writes through ctx.session.


inbox.db.migrate()
client = TestClient(app, headers={"Idempotency-Key": str(uuid4())})
first = client.post("/orders", json={"sku": "tea", "quantity": 2})
drain(inbox)  # A worker's job, in production.
repeat = client.post("/orders", json={"sku": "tea", "quantity": 2})
changed = client.post("/orders", json={"sku": "tea", "quantity": 3})
drain(inbox)

assert (first.status_code, repeat.status_code, changed.status_code) == (202, 200, 422)
assert repeat.json() == {"receipt": first.json()["receipt"], "duplicate": True}
assert placed == [Order(sku="tea", quantity=2)]
print("ok: three requests, one order")
