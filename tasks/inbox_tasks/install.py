"""Adds the inbox to a Celery app."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from celery import Celery

from inbox_beat.bell import Bell
from inbox_beat.ticks import add_ticks
from inbox_core import Database, Inbox, InvalidSetting
from inbox_tasks.accept import add_accept_task
from inbox_tasks.boot import add_boot_step
from inbox_tasks.drain import Drains
from inbox_tasks.routing import Routing


@dataclass(frozen=True)
class Tasks:
    """What `install` added."""

    db: Database
    inbox: Inbox
    accept: Any
    accept_many: Any
    drain: Any


def install(
    app: Celery,
    inbox: Inbox,
    *,
    queue: str = "inbox",
    consumers: Mapping[str, str] | None = None,
    unordered_keys: bool = False,
) -> Tasks:
    """Add our tasks, queue, beat entries and boot step, and change nothing else.

    `consumers` gives consumers queues of their own, which only workers that name them take.
    `unordered_keys` lets the accept tasks take keyed messages, whose order a broker can't keep.
    """
    if installed(app) is not None:
        raise InvalidSetting("install() has already been called for this app")
    if not isinstance(inbox, Inbox):
        raise InvalidSetting(f"install() needs an Inbox, not {type(inbox).__name__}")
    routing = Routing(inbox, queue, {} if consumers is None else consumers)
    bell = Bell(app)
    drains = Drains(app, bell, inbox.db, routing)
    add_ticks(app, bell, queue, inbox.db, routing.lane_names, drains.ring_for)
    add_boot_step(app, drains)
    tasks = app.celery_inbox = Tasks(
        db=inbox.db,
        inbox=inbox,
        accept=add_accept_task(app, inbox, many=False, unordered_keys=unordered_keys),
        accept_many=add_accept_task(app, inbox, many=True, unordered_keys=unordered_keys),
        drain=drains.task,
    )
    return tasks


def installed(app: Celery) -> Tasks | None:
    return getattr(app, "celery_inbox", None)
