"""Reads an SQS queue into the inbox. An order that is sent twice is billed once.

Run it with DATABASE_URL, AWS_ENDPOINT_URL and boto3's credentials and region set.
"""

import json
import os
import time
from uuid import uuid4

import boto3

from inbox_core import Context, Inbox
from inbox_core.ingress.brokers import SQS, consuming
from inbox_core.testing import drain

inbox = Inbox(os.environ["DATABASE_URL"])
inbox.db.migrate()
paid = []


@inbox.handler("order.paid")
def bill(order: dict, ctx: Context) -> None:
    paid.append(order["number"])


sqs = boto3.client("sqs", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
url = sqs.create_queue(QueueName=f"orders-{uuid4()}")["QueueUrl"]
for number in 1, 1, 2:
    # The producer's own id, because each send gets another MessageId.
    attributes = {
        "event_id": {"DataType": "String", "StringValue": f"order-{number}"},
        "event_type": {"DataType": "String", "StringValue": "order.paid"},
    }
    body = json.dumps({"number": number})
    sqs.send_message(QueueUrl=url, MessageBody=body, MessageAttributes=attributes)

source = SQS(url, client=sqs)

# A service passes the source to `install`, and runs `celery -A app inbox consume` and a worker.
with consuming(inbox, source):
    deadline = time.monotonic() + 30
    while len(paid) < 2 and time.monotonic() < deadline:
        drain(inbox)
        time.sleep(0.05)

sqs.delete_queue(QueueUrl=url)
assert sorted(paid) == [1, 2], paid
print("Three deliveries, two orders billed.")
