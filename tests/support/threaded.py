"""A worker made of threads, with the real listener and drains, so that many can run at once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from inbox_core import Unavailable
from inbox_core.lifecycle.drain import Drain
from inbox_core.lifecycle.listener import Listener
from inbox_core.lifecycle.supervisor import supervise
from inbox_core.testing.boxes import lanes_of


class ThreadedWorker:
    """Has one slot, so nothing flows while a wait goes on."""

    def __init__(self, box):
        self._db, self._lanes = box.db, lanes_of(box)
        self._listener = Listener(box.db, self._lanes, self._on_due)
        self._slot = ThreadPoolExecutor(1)
        self._stopped = threading.Event()
        self.drains = []

    def __enter__(self):
        self._listener.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._listener.stop()
        self._listener.join()
        self._slot.shutdown(wait=False)
        self._db.pools.close()
        for drain in self.drains:
            if drain.done():
                drain.result()

    @property
    def is_busy(self):
        return bool(self.drains) and not self.drains[-1].done()

    def _on_due(self, lanes):
        if lanes and not self.is_busy and not self._stopped.is_set():
            self.drains.append(self._slot.submit(self._drain))
        return False

    def _drain(self):
        with suppress(Unavailable):
            supervise(Drain(self._db, self._lanes, stopping=self._stopped.is_set))
