"""Reads a Kafka topic into the inbox. An order that is sent twice is billed once, in its turn.

Run it with DATABASE_URL and KAFKA_SERVERS set.
"""

import json
import os
import time
from uuid import uuid4

from confluent_kafka import Producer

from inbox_core import Context, Inbox
from inbox_core.ingress.brokers import Kafka, consuming
from inbox_core.testing import drain

inbox = Inbox(os.environ["DATABASE_URL"])
inbox.db.migrate()
paid = []


@inbox.handler("order.paid")
def bill(order: dict, ctx: Context) -> None:
    paid.append(order["number"])


servers, topic = os.environ["KAFKA_SERVERS"], f"orders-{uuid4()}"
producer = Producer({"bootstrap.servers": servers})
for number in 1, 1, 2:
    headers = {"event_id": f"order-{number}", "event_type": "order.paid"}
    producer.produce(topic, json.dumps({"number": number}), "customer-7", headers=headers)
assert producer.flush(10) == 0

source = Kafka(servers, topic, group=f"billing-{topic}")

# A service passes the source to `install`, and runs `celery -A app inbox consume` and a worker.
with consuming(inbox, source):
    deadline = time.monotonic() + 30
    while 2 not in paid and time.monotonic() < deadline:
        drain(inbox)
        time.sleep(0.05)

assert paid == [1, 2], paid
print("Three deliveries, two orders billed.")
