"""Keeps a worker alive when it loses Redis while it holds unacknowledged messages.

Celery 5.7 takes the transport apart and only then closes the channel, whose attempt to put those
messages back crashes the worker. A prefetched doorbell is enough, so ours would nearly always.
"""

from contextlib import suppress
from typing import Any


def restore_before_reconnecting(consumer: Any) -> None:
    reconnect = consumer.on_connection_error_after_connected

    def restore_then_reconnect(error: Exception) -> None:
        with suppress(Exception):  # Other transports have no such step, and Redis may be away.
            unacknowledged = consumer.task_consumer.channel.qos
            try:
                unacknowledged.restore_unacked_once()
            finally:
                unacknowledged.restore_at_shutdown = False
        reconnect(error)

    consumer.on_connection_error_after_connected = restore_then_reconnect
