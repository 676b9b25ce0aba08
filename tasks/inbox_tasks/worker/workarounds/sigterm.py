"""Makes a SIGTERM to the whole process group as warm as one to the main process alone.

systemd sends it to every process by default. Celery's pool takes it as the order to stop at once,
which is what it means when the main process sends it: at a cold shutdown, or a hard time limit.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from billiard.process import current_process

from inbox_tasks.worker.flags import Flags

# How far apart two processes may handle the same signal.
_TOGETHER = 1.0


@contextmanager
def sharing_warm_shutdown(flags: Flags) -> Iterator[None]:
    """In a child, let a SIGTERM pass if the main process got one too, and so will stop it."""
    is_child = current_process().name != "MainProcess"
    if not is_child or threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.getsignal(signal.SIGTERM)

    def on_sigterm(*_: object) -> None:
        signal.signal(signal.SIGTERM, usual)
        got_at = time.monotonic()
        while not flags.warned_since(got_at - _TOGETHER):
            if time.monotonic() > got_at + _TOGETHER:
                signal.raise_signal(signal.SIGTERM)
                return
            time.sleep(0.01)

    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is on_sigterm:
            signal.signal(signal.SIGTERM, usual)
