"""Decides when a worker that sees due work rings for a drain or for the relay."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.worker import state

from inbox_core.lifecycle.names import DESTINATIONS
from inbox_tasks.drain import DRAIN, Drains
from inbox_tasks.flags import Flags
from inbox_tasks.relay import RELAY, Relays

logger = logging.getLogger("celery_inbox")

# After this long, a doorbell has gone to another worker or been lost.
_ANSWER_WITHIN = 0.05
_AFTER_BROKER_ERROR = 1.0
_RELAY_PAUSES = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16)


class Ringer:
    def __init__(self, drains: Drains | None, relays: Relays, flags: Flags, slots: int) -> None:
        self._drains, self._relays, self._flags = drains, relays, flags
        self._slots = slots
        self._quiet_until: dict[str, float] = {}
        self._relay_rings: dict[str, tuple[int, float]] = {}
        self._broker_failed_at: float | None = None

    def on_received(self, request: Any) -> None:
        if request.name == DRAIN:
            self._quiet_until.pop(request.args[0], None)
        elif request.name not in (RELAY, "inbox.reap", "inbox.sweep"):
            self._flags.note_other_task()

    def on_due(self, lanes: dict[str, bool]) -> bool:
        """`lanes` says which are due. Returns whether the worker could use more soon."""
        failed_at = self._broker_failed_at
        if self._flags.stopping() or (
            failed_at and time.monotonic() - failed_at < _AFTER_BROKER_ERROR
        ):
            return False
        consumers = [
            lane for lane, due in lanes.items() if due and not lane.startswith(DESTINATIONS)
        ]
        relays = {lane: due for lane, due in lanes.items() if lane.startswith(DESTINATIONS)}
        return self._for_drains(consumers) | self._for_relays(relays)

    def _for_drains(self, lanes: list[str]) -> bool:
        """Keep one doorbell more than there are slots, so that no slot waits for the broker."""
        if self._drains is None or not lanes:
            return False
        held = Counter(it.args[0] for it in list(state.requests.values()) if it.name == DRAIN)
        queues = {self._drains.routing.queue_of(lane) for lane in lanes}
        wanted = [queue for queue in queues if held[queue] <= self._slots]
        for queue in wanted:
            if time.monotonic() >= self._quiet_until.get(queue, 0):
                self._quiet_until[queue] = time.monotonic() + _ANSWER_WITHIN
                self._ring(partial(self._drains.ring, queue))
        return bool(wanted)

    def _for_relays(self, lanes: dict[str, bool]) -> bool:
        """A lane that stays due already has threads at work, so ring less and less for it."""
        now, should_ring, is_new = time.monotonic(), False, False
        for lane, due in lanes.items():
            rings, next_at = self._relay_rings.pop(lane, (0, now))
            if due:
                if now >= next_at:
                    should_ring = True
                    rings, next_at = (
                        rings + 1,
                        now + _RELAY_PAUSES[min(rings, len(_RELAY_PAUSES) - 1)],
                    )
                self._relay_rings[lane] = rings, next_at
                is_new |= rings < len(_RELAY_PAUSES) / 2
        if should_ring:
            self._ring(self._relays.ring)
        return is_new

    def _ring(self, ring: Callable[[], object]) -> None:
        try:
            ring()
        except Exception as error:
            if self._broker_failed_at is None:
                logger.warning("due work waits for the broker: %r", error)
            self._broker_failed_at = time.monotonic()
        else:
            self._broker_failed_at = None
