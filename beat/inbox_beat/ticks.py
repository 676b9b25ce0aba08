"""What beat has the workers do each second. Each is safe to run twice."""

from collections.abc import Callable, Sequence

from celery import Celery

from inbox_beat.bell import Bell
from inbox_beat.schedule import add_tick
from inbox_core import Database
from inbox_core.lifecycle import reaper
from inbox_core.lifecycle.lane import due_in


def add_ticks(
    app: Celery,
    bell: Bell,
    queue: str,
    db: Database,
    lanes: Callable[[], Sequence[str]],
    ring: Callable[[list[str]], None],
) -> None:
    def reap() -> None:
        with db.connect(reserve=True) as link:
            reaper.reap(link)

    def sweep() -> None:
        """Ring for anything due, in case its wake-up was lost."""
        with db.connect(reserve=True) as link:
            waits = due_in(link, lanes())
        ring([lane for lane, seconds in waits.items() if seconds == 0])

    add_tick(app, bell, queue, "inbox.reap", reap)
    add_tick(app, bell, queue, "inbox.sweep", sweep)
