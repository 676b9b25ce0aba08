"""Runs due work in this process, with no broker."""

from collections.abc import Sequence

from inbox_core.inbox.inbox import Inbox
from inbox_core.lifecycle.drain import Drain
from inbox_core.lifecycle.lane import Lane
from inbox_core.lifecycle.observers import Observers
from inbox_core.lifecycle.reaper import reap
from inbox_core.lifecycle.supervisor import supervise
from inbox_core.outbox.outbox import Outbox


def drain(*boxes: Inbox | Outbox) -> int:
    """Handle and publish all that is due as a worker would, and return the number of attempts.

    It stops at the first error of a handler or a destination, records it, and raises it.
    """
    attempts = 0
    while made := sum(map(_drain_one, boxes)):
        attempts += made
        if len(boxes) == 1:
            break
    return attempts


def _drain_one(box: Inbox | Outbox) -> int:
    lanes: Sequence[Lane]
    if isinstance(box, Inbox):
        box.check_handlers()
        lanes = list(box.consumers.values())
    else:
        lanes = list(box.relays.values())
    reap(box.db)
    errors: list[BaseException] = []
    run = Drain(box.db, lanes, stopping=lambda: bool(errors), on_error=errors.append)
    supervise(run)
    Observers.of(box.db).wait()
    if errors:
        raise errors[0]
    return run.attempts
