"""Runs due work in this process, with no broker."""

from inbox_core.inbox.inbox import Inbox
from inbox_core.lifecycle.drain import Drain
from inbox_core.lifecycle.reaper import reap
from inbox_core.lifecycle.supervisor import supervise


def drain(inbox: Inbox) -> int:
    """Handle every due message as a worker would, and return the number of attempts made.

    It stops at a handler's first error, records it, and raises it.
    """
    inbox.check_handlers()
    with inbox.db.connect() as link:
        reap(link)
    errors: list[BaseException] = []
    run = Drain(
        inbox.db,
        list(inbox.consumers.values()),
        stopping=lambda: bool(errors),
        on_error=errors.append,
    )
    supervise(run)
    if errors:
        raise errors[0]
    return run.attempts
