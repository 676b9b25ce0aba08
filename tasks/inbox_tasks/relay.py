"""The relay task. It only sets threads going, so a stuck destination never holds a slot."""

import logging
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from celery import Celery, signals

from inbox_beat.bell import MOST_DOORBELLS, Bell
from inbox_beat.schedule import add_tick
from inbox_core import InboxError, Outbox
from inbox_core.lifecycle.drain import Drain
from inbox_core.lifecycle.lane import due_in
from inbox_core.lifecycle.supervisor import supervise
from inbox_core.outbox.relay import Relay, waiting_destinations
from inbox_tasks.flags import Flags

logger = logging.getLogger("celery_inbox")

RELAY = "inbox.relay"

_REPORT_EVERY = 60.0


class Relays:
    """Each destination has threads of its own in each pool process."""

    def __init__(self, app: Celery, bell: Bell, queue: str, outbox: Outbox, flags: Flags) -> None:
        self.outbox = outbox
        self._bell, self._queue, self._flags = bell, queue, flags
        self._reported_at = time.monotonic() - _REPORT_EVERY
        self._pid = 0
        self.task = add_tick(app, bell, queue, RELAY, self._start_due)
        signals.worker_process_shutdown.connect(self.finish)

    def ring(self) -> None:
        self._bell.ring(RELAY, self._queue, unless_waiting=MOST_DOORBELLS)

    def finish(self, **_: object) -> None:
        """Wait for the publishes that are under way in this process, which is about to end."""
        if self._pid == os.getpid():
            self._ending = True
            self._threads.shutdown()

    def _start_due(self) -> None:
        if self._pid != os.getpid():
            self._lock, self._busy, self._ending = threading.Lock(), Counter[str](), False
            most = sum(relay.threads for relay in self.outbox.relays.values())
            self._threads = ThreadPoolExecutor(most, "inbox-relay")
            self._pid = os.getpid()
        relays = self.outbox.relays.values()
        waits = due_in(self.outbox.db.reserve, (relay.name for relay in relays))
        with self._lock:
            for relay in relays:
                has_room = self._busy[relay.name] < relay.threads
                if waits.get(relay.name) == 0 and has_room and not self._stopping():
                    self._busy[relay.name] += 1
                    self._threads.submit(self._run, relay)
        self._report_unknown()

    def _run(self, relay: Relay) -> None:
        try:
            supervise(Drain(self.outbox.db, [relay], stopping=self._stopping))
        except Exception as error:
            unexpected = not isinstance(error, InboxError)
            logger.warning("%r stopped early: %s", relay.name, error, exc_info=unexpected)
        finally:
            with self._lock:
                self._busy[relay.name] -= 1

    def _stopping(self) -> bool:
        return self._ending or self._flags.stopping()

    def _report_unknown(self) -> None:
        if time.monotonic() - self._reported_at >= _REPORT_EVERY:
            self._reported_at = time.monotonic()
            for name in waiting_destinations(self.outbox.db.reserve):
                if name not in self.outbox.relays:
                    logger.warning("deliveries wait for %r, which no route here names", name)
