"""Shows each troubled message in plain Flower, as a task of its own."""

import os
import time
from contextlib import suppress
from typing import Any

from celery import Celery

from inbox_core import Observation, Status
from inbox_core.kombu_connections import bounded, drop

_EVENTS = {
    Status.RETRYABLE: "task-retried",
    Status.DEAD: "task-failed",
    Status.COMPLETED: "task-succeeded",
}
_QUIET_AFTER_ERROR = 5.0


class FlowerEvents:
    """An observer. It sends under the worker's own name, or Flower would list a phantom worker."""

    def __init__(self, app: Celery, hostname: str) -> None:
        self._app, self._hostname = app, hostname
        self._dispatchers: dict[int, Any] = {}
        self._quiet_until = 0.0

    def __call__(self, seen: Observation) -> None:
        if time.monotonic() < self._quiet_until:
            return
        for _ in range(2):  # The first may only find that the connection has gone stale.
            with suppress(Exception):
                self._send(seen)
                return
            if (broken := self._dispatchers.pop(os.getpid(), None)) is not None:
                drop(broken.connection)
        self._quiet_until = time.monotonic() + _QUIET_AFTER_ERROR

    def _send(self, seen: Observation) -> None:
        if os.getpid() not in self._dispatchers:
            connection = bounded(self._app.connection_for_write()).ensure_connection(max_retries=0)
            self._dispatchers[os.getpid()] = self._app.events.Dispatcher(
                connection, hostname=self._hostname, buffer_while_offline=False
            )
        now = time.time()
        self._dispatchers[os.getpid()].send(
            _EVENTS[seen.status],
            uuid=f"{seen.box}-{seen.id}",
            name=f"{seen.box}:{seen.name}:{seen.type}",
            args=f"({seen.id},)",
            kwargs="{}",
            received=now,
            started=now,
            retries=seen.attempt - 1,
            exception=seen.error_class,
        )
