"""The loop that every source shares: take a batch, store it, and only then acknowledge it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from inbox_core.errors import BatchError, InboxError
from inbox_core.inbox.inbox import Inbox
from inbox_core.ingress.brokers.batch import Batch
from inbox_core.ingress.brokers.incoming import Incoming
from inbox_core.ingress.brokers.source import WARN_EVERY, Reader, Source
from inbox_core.lifecycle.failure import loggable
from inbox_core.log import logger

_BATCH_BYTES = 4 * 1024 * 1024
_HOLD_EVERY = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class Loop:
    def __init__(self, inbox: Inbox, source: Source, stopping: threading.Event) -> None:
        self._inbox, self._source, self._stopping = inbox, source, stopping
        self._pause = _FIRST_PAUSE
        self._warned_at: dict[str, float] = {}

    def run(self) -> None:
        """Until told to stop, whatever goes wrong."""
        logger.info("%s has started", self._source.name)
        with ThreadPoolExecutor(1, f"inbox-store {self._source.name}") as storer:
            while not self._stopping.is_set():
                try:
                    self._inbox.db.check()  # Taking what can't be stored would spend deliveries.
                    self._read(self._source.open(), storer)
                except Exception as error:
                    self._warn("will connect again", self._source.cause_of(error))
                    self._back_off()

    def _read(self, reader: Reader, storer: ThreadPoolExecutor) -> None:
        try:
            while not self._stopping.is_set():
                if taken := self._take(reader):
                    self._settle(reader, taken, storer)
                    self._pause = _FIRST_PAUSE
        finally:
            with suppress(Exception):  # The broker takes back what is left in its own time.
                reader.close()

    def _take(self, reader: Reader) -> list[Incoming]:
        taken: list[Incoming] = []
        size = 0
        while len(taken) < self._source.batch and size < _BATCH_BYTES:
            if (incoming := reader.take(wait=not taken)) is None:
                break
            taken.append(incoming)
            size += len(incoming.body)
        return taken

    def _settle(self, reader: Reader, taken: list[Incoming], storer: ThreadPoolExecutor) -> None:
        """Storing has its own thread, so that a silent database can't cost us the broker.

        If the broker is lost all the same, the batch is still stored before we connect again.
        So an outage of any length costs a message one delivery at most.
        """
        stored, trouble = storer.submit(self._store, taken), None
        while not wait([stored], _HOLD_EVERY).done:
            try:
                reader.hold()
            except Exception as error:
                trouble = trouble or error
        if stored.result():
            reader.acknowledge()
        if trouble:
            raise trouble

    def _store(self, taken: list[Incoming]) -> bool:
        """Returns False if told to stop before it could."""
        batch = Batch(self._inbox, self._source, taken)
        while True:
            left = len(batch.left)
            try:
                batch.store()
                return True
            except BatchError as refused:
                reason = next(str(it) for it in refused.errors.values() if it.retryable)
            except Exception as error:
                reason = str(error) if isinstance(error, InboxError) else loggable(error)
            self._warn("is paused", reason)
            if len(batch.left) < left:
                self._pause = _FIRST_PAUSE
            if self._back_off():
                return False

    def _back_off(self) -> bool:
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        return self._stopping.wait(pause)

    def _warn(self, state: str, reason: str) -> None:
        if time.monotonic() - self._warned_at.get(state, -WARN_EVERY) >= WARN_EVERY:
            self._warned_at[state] = time.monotonic()
            logger.warning("%s %s: %s", self._source.name, state, reason)
