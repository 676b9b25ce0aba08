"""Sends doorbells and ticks: messages that carry nothing, and that are safe to lose or repeat."""

import os
import threading
from typing import Any

from celery import Celery, uuid
from kombu import Producer, Queue

from inbox_core.kombu_connections import bounded, drop

# A bound on the queue's length, unlike an expiry time, trusts no host's clock. Doorbells get more
# room than ticks, so that ticks can't crowd them out.
MOST_TICKS = 8
MOST_DOORBELLS = 16


def queue_named(app: Celery, name: str) -> Queue:
    """The application's declaration if it has one, and otherwise one in its default style."""
    queues = app.amqp.queues
    return queues[name] if name in queues else queues.add(queues.new_missing(name))


class Bell:
    """Has a broker connection of its own, so that it never waits for the application's pool."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._pid = 0

    def ring(self, task: str, queue: str, *args: Any, unless_waiting: int) -> bool:
        """Send the task, unless that many messages already wait in its queue."""
        if self._pid != os.getpid():
            self._lock, self._connection = (
                threading.Lock(),
                bounded(self._app.connection_for_write()),
            )
            self._pid = os.getpid()
        with self._lock:
            was_connected = self._connection.connected
            try:
                return self._send(task, queue, args, unless_waiting)
            except Exception:
                drop(self._connection)
                if not was_connected:
                    raise
            return self._send(task, queue, args, unless_waiting)

    def _send(self, task: str, name: str, args: tuple[Any, ...], unless_waiting: int) -> bool:
        amqp, queue = self._app.amqp, queue_named(self._app, name)
        channel = self._connection.ensure_connection(max_retries=0).default_channel
        if queue(channel).queue_declare().message_count >= unless_waiting:
            return False
        # Not `apply_async`, which may announce the task to Flower and to the result backend.
        message = amqp.create_task_message(uuid(), task, args, {}, ignore_result=True)
        producer = Producer(channel, auto_declare=False)
        amqp.send_task_message(producer, task, message, queue=queue, retry=False)
        return True
