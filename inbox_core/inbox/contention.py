"""Notices that shared transactions are fighting over the same rows."""

import time

from psycopg import errors

from inbox_core.lifecycle.failure import chain

_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 30.0


class Contention:
    """Stops sharing for a while, and for longer each time that it comes straight back."""

    def __init__(self) -> None:
        self._until = 0.0
        self._pause = 0.0

    @property
    def is_recent(self) -> bool:
        return time.monotonic() < self._until

    def note(self) -> None:
        came_back = time.monotonic() < self._until + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE) if came_back else _FIRST_PAUSE
        self._until = time.monotonic() + self._pause


def is_contention(error: BaseException) -> bool:
    return any(
        isinstance(it, errors.LockNotAvailable | errors.DeadlockDetected) for it in chain(error)
    )
