"""The destinations that come with the library. `CeleryTask` is in `inbox_tasks`."""

from inbox_core.outbox.destination import BatchDestination, Destination
from inbox_core.outbox.destinations.exchange import Exchange
from inbox_core.outbox.destinations.function import Function
from inbox_core.outbox.destinations.inbox import InboxConsumer
from inbox_core.outbox.destinations.kafka import Kafka
from inbox_core.outbox.destinations.recipients import Recipients
from inbox_core.outbox.destinations.webhook import Webhook

__all__ = [
    "BatchDestination",
    "Destination",
    "Exchange",
    "Function",
    "InboxConsumer",
    "Kafka",
    "Recipients",
    "Webhook",
]
