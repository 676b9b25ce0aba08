"""Runs the relay beside a worker's pool, so that it waits for neither a slot nor the broker."""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import billiard
from celery import platforms, signals
from celery.concurrency import prefork

from inbox_core import InboxError, Outbox
from inbox_core.lifecycle.drain import Drain
from inbox_core.lifecycle.supervisor import supervise
from inbox_core.log import logger
from inbox_core.outbox.relay import Relay
from inbox_tasks.worker.flags import Flags
from inbox_tasks.worker.workarounds.sigterm import sharing_warm_shutdown


class RelayThreads:
    """Each destination has threads of its own, so a stuck one holds up no other."""

    def __init__(self, outbox: Outbox, flags: Flags) -> None:
        self._db, self._flags = outbox.db, flags
        self._relays = {relay.name: relay for relay in outbox.relays.values()}
        most = sum(relay.threads for relay in self._relays.values())
        self._threads = ThreadPoolExecutor(most, "inbox-relay")
        self._busy = Counter[str]()
        self._lock = threading.Lock()

    def start(self, lanes: Iterable[str]) -> None:
        with self._lock:
            for relay in map(self._relays.__getitem__, lanes):
                if self._busy[relay.name] < relay.threads and not self._flags.stopping():
                    self._busy[relay.name] += 1
                    self._threads.submit(self._run, relay)

    def finish(self) -> None:
        """Wait for the publishes that are under way."""
        self._threads.shutdown()

    def _run(self, relay: Relay) -> None:
        try:
            supervise(Drain(self._db, [relay], stopping=self._flags.stopping))
        except Exception as error:
            unexpected = not isinstance(error, InboxError)
            logger.warning("%r stopped early: %s", relay.name, error, exc_info=unexpected)
            time.sleep(1)  # Or it would be started again at once.
        finally:
            with self._lock:
                self._busy[relay.name] -= 1


class RelayProcess:
    """The same threads in a process of their own, since prefork's main process must stay plain.

    It is replaced if it dies, and ends when the worker does.
    """

    def __init__(self, worker: Any, outbox: Outbox, flags: Flags) -> None:
        self._worker, self._outbox, self._flags = worker, outbox, flags
        self._lock = threading.Lock()
        self._fork()

    def start(self, lanes: Iterable[str]) -> None:
        with self._lock:
            if not self._process.is_alive() and not self._flags.stopping():
                logger.error(
                    "replacing the relay's process, which ended with %s", self._process.exitcode
                )
                self._requests.close()
                self._fork()
            # A full pipe already holds the same requests. Each is small enough to go in whole.
            with suppress(BlockingIOError, BrokenPipeError):
                for lane in lanes:
                    self._requests.send_bytes(lane.encode())

    def finish(self) -> None:
        self._process.join()

    def _fork(self) -> None:
        requests, self._requests = billiard.Pipe(duplex=False)
        os.set_blocking(self._requests.fileno(), False)
        self._process = billiard.get_context("fork").Process(
            target=self._serve, args=[requests, os.getpid()], name="InboxRelay", daemon=True
        )
        self._process.start()
        requests.close()

    def _serve(self, requests: Any, parent: int) -> None:
        # As a pool process is set up, so that the application's own hooks run.
        prefork.process_initializer(self._worker.app, self._worker.hostname)
        platforms.set_pdeathsig("SIGWINCH")  # SIGKILL would follow the end of the forking thread.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with sharing_warm_shutdown(self._flags):
            self._relay(requests, parent)
        os._exit(0)

    def _relay(self, requests: Any, parent: int) -> None:
        threads = RelayThreads(self._outbox, self._flags)
        while os.getppid() == parent:
            if self._flags.stopping():
                threads.finish()
                signals.worker_process_shutdown.send(
                    self._worker.hostname, pid=os.getpid(), exitcode=0
                )
                break
            if requests.poll(0.1):
                threads.start([requests.recv_bytes().decode()])
