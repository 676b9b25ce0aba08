"""The app that `consume` runs in the tests: one source that works, and one that can't."""

import json
import os

from celery import Celery

from inbox_core import Inbox
from inbox_core.ingress import brokers
from inbox_tasks import install

kind, arguments = json.loads(os.environ["SOURCE"])
app = Celery(broker="memory://")
sources = [
    brokers.RabbitMQ(os.environ["NOWHERE"], "orders", name="broken"),
    getattr(brokers, kind)(**arguments, name="orders"),
]
install(app, Inbox(os.environ["DATABASE_URL"]), sources=sources)
