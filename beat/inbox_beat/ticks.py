"""What beat has the workers do each second. Each is safe to run twice."""

from collections.abc import Callable, Sequence

from celery import Celery

from inbox_beat.bell import Bell
from inbox_beat.schedule import add_tick
from inbox_core import Database
from inbox_core.lifecycle import reaper
from inbox_core.lifecycle.lane import due_in


def add_reaper(app: Celery, bell: Bell, queue: str, databases: Sequence[Database]) -> None:
    def reap() -> None:
        for db in databases:
            reaper.reap(db.reserve)

    add_tick(app, bell, queue, "inbox.reap", reap)


def add_sweep(
    app: Celery,
    bell: Bell,
    queue: str,
    db: Database,
    lanes: Callable[[], Sequence[str]],
    ring: Callable[[list[str]], None],
) -> None:
    def sweep() -> None:
        """Ring for anything due, in case its wake-up was lost."""
        ring([lane for lane, seconds in due_in(db.reserve, lanes()).items() if seconds == 0])

    add_tick(app, bell, queue, "inbox.sweep", sweep)
