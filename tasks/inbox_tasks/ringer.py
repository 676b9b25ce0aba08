"""Decides when a worker that sees due work rings for another drain."""

import logging
import time
from collections import Counter
from typing import Any

from celery.worker import state

from inbox_tasks.drain import DRAIN, Drains

logger = logging.getLogger("celery_inbox")

# After this long, a doorbell has gone to another worker or been lost.
_ANSWER_WITHIN = 0.05
_AFTER_BROKER_ERROR = 1.0


class Ringer:
    """Keeps one doorbell more than the worker has slots, so that no slot waits for the broker."""

    def __init__(self, drains: Drains, slots: int) -> None:
        self._drains = drains
        self._slots = slots
        self._quiet_until: dict[str, float] = {}
        self._broker_is_down = False

    def on_received(self, request: Any) -> None:
        if request.name == DRAIN:
            self._quiet_until.pop(request.args[0], None)
        elif request.name not in ("inbox.reap", "inbox.sweep"):
            self._drains.flags.note_other_task()

    def on_due(self, lanes: list[str]) -> bool:
        """Returns whether the worker has room for more."""
        if self._drains.flags.stopping():
            return False
        held = Counter(it.args[0] for it in list(state.requests.values()) if it.name == DRAIN)
        queues = {self._drains.routing.queue_of(lane) for lane in lanes}
        wanted = [queue for queue in queues if held[queue] <= self._slots]
        for queue in wanted:
            if time.monotonic() >= self._quiet_until.get(queue, 0):
                self._ring(queue)
        return bool(wanted) and not self._broker_is_down

    def _ring(self, queue: str) -> None:
        self._quiet_until[queue] = time.monotonic() + _ANSWER_WITHIN
        try:
            self._drains.ring(queue)
        except Exception as error:
            if not self._broker_is_down:
                logger.warning("due work waits for the broker: %r", error)
            self._broker_is_down = True
            self._quiet_until[queue] = time.monotonic() + _AFTER_BROKER_ERROR
        else:
            self._broker_is_down = False
