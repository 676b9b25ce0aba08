"""Celery tasks as destinations, sent with the broker's confirmation."""

import uuid
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from celery import Celery
from kombu.utils import json as celery_json

from inbox_core import Event, InvalidSetting, PermanentError
from inbox_core.outbox.destination import BatchDestination
from inbox_core.outbox.destinations.publisher import Publisher
from inbox_tasks.accept.opaque import HIDDEN

_TASK_IDS = uuid.UUID("6f1d0c52-5b0e-4d0a-9a55-7c1f6c1b8e21")
_confirming: ContextVar[tuple[Celery, Any] | None] = ContextVar("confirming", default=None)


class SendsTasks(BatchDestination):
    """Sends each event's signature through a producer that waits for confirms."""

    app: Celery | None = None
    _publisher: Publisher | None = None

    def signature(self, app: Celery, event: Event) -> Any:
        raise NotImplementedError

    def publish_many(self, events: Sequence[Event]) -> list[BaseException | None]:
        if (app := self.app) is None:
            raise InvalidSetting(
                "CeleryTask has no app: pass its Outbox to install(), or give app="
            )
        if self._publisher is None:
            _lend_producer(app)
            self._publisher = Publisher(app.connection_for_write)
        if app.conf.task_always_eager:
            return [self._run_eagerly(app, event) for event in events]
        return self._publisher.publish([partial(self._send, app, event) for event in events])

    def _send(self, app: Celery, event: Event, producer: Any) -> None:
        token = _confirming.set((app, producer))
        try:
            self.signature(app, event).apply_async()
        finally:
            _confirming.reset(token)

    def _run_eagerly(self, app: Celery, event: Event) -> Exception | None:
        try:
            self.signature(app, event).apply_async()
        except Exception as error:
            return error
        return None


class CeleryTask(SendsTasks):
    """Calls the task with the payload as its argument. `options` are `apply_async`'s."""

    def __init__(self, task: Any, *, name: str = "", app: Celery | None = None, **options: Any):
        if waits := {"countdown", "eta", "task_id"} & set(options):
            raise InvalidSetting(f"CeleryTask takes no {waits.pop()}: emit with delay= or id=")
        self.task: str = task if isinstance(task, str) else task.name
        self.name = name or f"task:{self.task}"
        self.app = app
        self.options = options

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CeleryTask) and self._definition() == other._definition()

    def __repr__(self) -> str:
        return f"CeleryTask({self.task!r})"

    def signature(self, app: Celery, event: Event) -> Any:
        if b"__type__" in event.body and not _survives_celerys_json(event.payload):
            raise PermanentError("Celery's JSON would read the payload's __type__ key as an object")
        headers = {**self.options.get("headers", {}), **event.metadata()}
        options = {
            "argsrepr": HIDDEN,
            **self.options,
            "task_id": str(uuid.uuid5(_TASK_IDS, repr((self.name, event.tenant, event.id)))),
            "headers": headers | {"event_headers": dict(event.headers)},
        }
        return app.signature(self.task, args=[event.payload], options=options)

    def _definition(self) -> tuple[object, ...]:
        return self.task, self.name, self.app, self.options


def _survives_celerys_json(payload: object) -> bool:
    try:
        return bool(celery_json.loads(celery_json.dumps(payload)) == payload)
    except Exception:
        return False


def _lend_producer(app: Celery) -> None:
    """Chains and chords drop the `producer` that they are given, and take one from the pool.

    So, in the relay's own context only, the app answers that request with the confirming producer.
    """
    if "producer_or_acquire" in vars(app):
        return
    acquire = app.producer_or_acquire

    def producer_or_acquire(producer: Any = None) -> Any:
        lent = _confirming.get()
        return acquire(lent[1] if lent and lent[0] is app else producer)

    app.producer_or_acquire = producer_or_acquire
