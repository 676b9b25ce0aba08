"""Decides when a worker that sees due messages rings for another drain."""

import threading
import time
from collections import Counter
from collections.abc import Iterable

from celery.worker import state

from inbox_core.log import logger
from inbox_tasks.worker.drain import DRAIN, Drains

# After this long, a doorbell has gone to another worker or been lost.
_ANSWER_WITHIN = 0.05
_AFTER_BROKER_ERROR = 1.0


class Ringer:
    """Keeps one doorbell more than there are slots, so that no slot waits for the broker.

    It rings from its own thread: the listener has to go on while the broker is silent.
    """

    def __init__(self, drains: Drains, slots: int) -> None:
        self._drains = drains
        self._slots = slots
        self._quiet_until: dict[str, float] = {}
        self._wanted: set[str] = set()
        self._is_wanted = threading.Event()
        self._broker_is_down = False
        threading.Thread(target=self._ring, name="inbox-ringer", daemon=True).start()

    def answered(self, queue: str) -> None:
        self._quiet_until.pop(queue, None)

    def on_due(self, lanes: Iterable[str]) -> bool:
        """Returns whether the worker has room for more."""
        queues = set(map(self._drains.routing.queue_of, lanes))
        held = Counter(it.args[0] for it in list(state.requests.values()) if it.name == DRAIN)
        with_room = [queue for queue in queues if held[queue] <= self._slots]
        for queue in with_room:
            if time.monotonic() >= self._quiet_until.get(queue, 0):
                self._quiet_until[queue] = time.monotonic() + _ANSWER_WITHIN
                self._wanted.add(queue)
                self._is_wanted.set()
        return bool(with_room) and not self._broker_is_down

    def _ring(self) -> None:
        while self._is_wanted.wait():
            self._is_wanted.clear()
            try:
                while self._wanted:
                    self._drains.ring(self._wanted.pop())
            except Exception as error:
                if not self._broker_is_down:
                    logger.warning("due work waits for the broker: %r", error)
                self._broker_is_down = True
                time.sleep(_AFTER_BROKER_ERROR)
            else:
                self._broker_is_down = False
