"""Puts a tick on beat's schedule."""

from collections.abc import Callable
from typing import Any

from celery import Celery, signals
from celery.canvas import Signature

from inbox_beat.bell import MOST_TICKS, Bell
from inbox_beat.quiet import QUIET_TASK, keep_out_of_log
from inbox_core import InboxError
from inbox_core.log import logger


def add_tick(
    app: Celery, bell: Bell, queue: str, name: str, action: Callable[[], None], every: float = 1
) -> Any:
    """Register `action` as a task that beat sends every so many seconds."""

    def tick() -> None:
        try:
            action()
        except InboxError as error:
            logger.warning("%s will try again: %s", name, error)

    def send(*_: Any, **__: Any) -> None:
        bell.ring(name, queue, unless_waiting=MOST_TICKS)

    def keep_on_schedule(sender: Any, **_: Any) -> None:
        """A `beat_schedule` that is assigned after `install` replaces ours."""
        if sender.app is app and name not in sender.scheduler.schedule:
            entry = {"task": name, "schedule": every, "options": {"queue": queue}}
            sender.scheduler.update_from_dict({name: entry})

    keep_out_of_log(name)
    app.add_periodic_task(every, Signature(name, app=app), name=name, queue=queue)
    signals.beat_init.connect(keep_on_schedule, weak=False)
    return app.task(tick, name=name, apply_async=send, **QUIET_TASK)
