"""The worker's boot step: takes our queue, checks the set-up, and runs the listener."""

import logging
from typing import Any

import click
from celery import Celery, bootsteps, signals
from celery.utils.text import str_to_list

from inbox_beat.bell import queue_named
from inbox_core import InboxError, InvalidSetting, Unavailable
from inbox_core.lifecycle.listener import Listener
from inbox_tasks.drain import Drains
from inbox_tasks.flags import Flags
from inbox_tasks.ringer import Ringer

logger = logging.getLogger("celery_inbox")

# Celery's hard limit is the last resort against a handler that hangs while holding the GIL.
_HARD_LIMIT_MARGIN = 30


def add_boot_step(app: Celery, drains: Drains) -> None:
    app.steps["worker"].add(type("Inbox", (_Step,), {"drains": drains}))
    signals.celeryd_init.connect(_remember_queue_options, dispatch_uid=__name__)


def explained(error: InboxError) -> str:
    """The error's text, with the application's real name in any command that it suggests."""
    context = click.get_current_context(silent=True)
    name = context and context.find_root().params.get("app")
    return str(error).replace("<your app>", name) if isinstance(name, str) else str(error)


def _remember_queue_options(instance: Any, options: dict[str, Any], **_: Any) -> None:
    """Boot steps aren't told of -Q and -X."""
    instance.inbox_queue_options = options.get("queues"), options.get("exclude_queues")


class _Step(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.components:Pool",)
    drains: Drains

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        self._listener: Listener | None = None
        self._flags = self.drains.flags = Flags()
        try:
            queues = self._take_queue(worker)
            self._check(queues)
        except InboxError as error:
            raise SystemExit(f"celery-inbox can't start: {explained(error)}") from None
        self._lanes = self.drains.routing.lanes(queues)
        longest = max((lane.longest_timeout for lane in self._lanes), default=0)
        task = worker.app.tasks[self.drains.task.name]
        task.time_limit = task.soft_time_limit = longest + _HARD_LIMIT_MARGIN

    def start(self, worker: Any) -> None:
        slots = getattr(worker, "max_concurrency", None) or worker.pool.limit
        self._ringer = Ringer(self.drains, slots)
        signals.task_received.connect(self._on_received)
        signals.worker_shutting_down.connect(self._on_shutdown)
        if self._lanes:
            self._listener = Listener(self.drains.db, self._lanes, self._ringer.on_due)
            self._listener.start()

    def close(self, worker: Any) -> None:
        self._flags.stop()
        if self._listener is not None:
            self._listener.stop()

    stop = terminate = close

    def _on_received(self, request: Any, **_: Any) -> None:
        self._ringer.on_received(request)

    def _on_shutdown(self, **_: Any) -> None:
        self._flags.stop()

    def _take_queue(self, worker: Any) -> set[str]:
        app, ours = worker.app, self.drains.routing.queue
        if ours == app.conf.task_default_queue:
            raise InvalidSetting(
                f"{ours!r} is the app's default queue, where doorbells would wait behind every"
                " task: give install() another queue"
            )
        only, without = getattr(worker, "inbox_queue_options", (None, None))
        if not only and ours not in (str_to_list(without) or ()):
            app.amqp.queues.select_add(queue_named(app, ours))
        queues = set(app.amqp.queues.consume_from)
        if ours not in queues:
            logger.warning(
                "this worker leaves out the queue %r: unless another worker takes it, the messages"
                " of consumers that have no queue of their own are never handled",
                ours,
            )
        return queues

    def _check(self, queues: set[str]) -> None:
        self.drains.routing.check(queues)
        try:
            self.drains.db.check()
        except Unavailable as error:
            logger.warning("the schema will be checked later, since %s", error)
