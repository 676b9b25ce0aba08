"""What a worker's main process tells its pool, through memory that forked children share."""

import mmap
import time

_STOPPING, _CROWDED_AT, _WARNED_AT = range(3)
_CROWDED_FOR = 2.0


class Flags:
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        """New memory, which only processes forked from now on share."""
        self._cells = memoryview(mmap.mmap(-1, 24)).cast("d")

    def stop(self) -> None:
        self._cells[_STOPPING] = 1.0

    def stopping(self) -> bool:
        """Whether a shutdown has begun. Celery doesn't tell pool children."""
        return self._cells[_STOPPING] != 0

    def note_warm_signal(self) -> None:
        self._cells[_WARNED_AT] = time.monotonic()

    def warned_since(self, moment: float) -> bool:
        """Whether the main process has since been signalled to shut down warmly."""
        return self._cells[_WARNED_AT] >= moment

    def note_other_task(self) -> None:
        self._cells[_CROWDED_AT] = time.monotonic()

    def crowded(self) -> bool:
        """Whether other tasks have been arriving, and may be waiting for a slot."""
        return time.monotonic() - self._cells[_CROWDED_AT] < _CROWDED_FOR
