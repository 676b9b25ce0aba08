"""Reads a RabbitMQ queue into the inbox. An order that is sent twice is billed once.

Run it with DATABASE_URL and RABBITMQ_URL set.
"""

import os
import time
from uuid import uuid4

import kombu

from inbox_core import Context, Inbox
from inbox_core.ingress.brokers import RabbitMQ, consuming
from inbox_core.testing import drain

inbox = Inbox(os.environ["DATABASE_URL"])
inbox.db.migrate()
paid = []


@inbox.handler("order.paid")
def bill(order: dict, ctx: Context) -> None:
    paid.append(order["number"])


url, queue = os.environ["RABBITMQ_URL"], kombu.Queue(f"orders-{uuid4()}", expires=60)
with kombu.Connection(url, transport_options={"confirm_publish": True}) as connection:
    producer = connection.Producer()
    for number in 1, 1, 2:
        properties = {"message_id": f"order-{number}", "type": "order.paid"}
        producer.publish({"number": number}, queue.name, declare=[queue], **properties)

source = RabbitMQ(url, queue.name)

# A service passes the source to `install`, and runs `celery -A app inbox consume` and a worker.
with consuming(inbox, source):
    deadline = time.monotonic() + 30
    while 2 not in paid and time.monotonic() < deadline:
        drain(inbox)
        time.sleep(0.05)

assert paid == [1, 2], paid
print("Three deliveries, two orders billed.")
