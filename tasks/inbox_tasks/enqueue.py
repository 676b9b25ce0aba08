"""`tasks.enqueue`: a signature that is sent only if its transaction commits."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from celery import Celery, uuid
from celery.canvas import Signature
from celery.local import PromiseProxy
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.utils import json as celery_json

from inbox_core import Event, InvalidMessage, Outbox
from inbox_core.db.transaction import Transaction
from inbox_tasks.destination import SendsTasks

# A signature as Celery serialises it. This is stored data.
Canvas = dict[str, Any]


class Enqueue(SendsTasks):
    """The destination whose events are signatures."""

    name = "enqueue"
    app: Celery

    def __init__(self, app: Celery, outbox: Outbox) -> None:
        self.app = app
        self._outbox = outbox
        outbox.add_destination(self)

    def __call__(self, tx: Transaction, signature: Signature) -> Any:
        """Returns the result that `signature.delay()` would. The signature isn't changed."""
        if not isinstance(signature, Signature):
            raise InvalidMessage(
                f"enqueue takes a signature, as in task.s(...), not {type(signature).__name__}"
            )
        try:
            canvas = celery_json.loads(celery_json.dumps(signature))
        except (TypeError, ValueError) as error:
            raise InvalidMessage(f"the signature isn't JSON: {error}") from None
        result = self._settle_ids(canvas)
        self._outbox.emit_to(tx, self.name, map(self._event, _apart(canvas)))
        return result

    def signature(self, app: Celery, event: Event) -> Any:
        return app.signature(celery_json.loads(event.body))

    def _event(self, canvas: Canvas) -> Event:
        delay = self._take_delay(canvas)
        return Event(canvas["task"], celery_json.dumps(canvas).encode(), delay=delay or None)

    def _settle_ids(self, canvas: Canvas) -> Any:
        """Like `freeze`, which would connect to the result backend inside the transaction."""
        kind, options = canvas.get("subtask_type"), canvas["options"]
        results = [self._settle_ids(member) for member in _members(canvas)]
        if kind == "chord":
            results.append(self._settle_ids(canvas["kwargs"]["body"]))
        if kind in ("chain", "chord") and results:
            return self.app.AsyncResult(id) if (id := options.get("task_id")) else results[-1]
        id = options["task_id"] = options.get("task_id") or uuid()
        if kind == "group":
            return PromiseProxy(self.app.GroupResult, (id, results))
        options.setdefault("reply_to", self.app.thread_oid)
        if isinstance(expires := options.get("expires"), int | float):
            options["expires"] = self.app.now() + timedelta(seconds=expires)
        return self.app.AsyncResult(id)

    def _take_delay(self, canvas: Canvas) -> float:
        """Remove and return the wait before the first message is sent."""
        options = canvas["options"]
        countdown, eta = options.pop("countdown", None), options.pop("eta", None)
        own = countdown or (self._seconds_until(eta) if eta else 0)
        first = _members(canvas)[: 1 if canvas.get("subtask_type") == "chain" else None]
        delays = [self._take_delay(member) for member in first]
        shared = min(delays, default=0)
        for member, delay in zip(first, delays, strict=True):
            if delay - shared > 0.01:  # One message can't wait for two times.
                member["options"]["countdown"] = delay - shared
        return max(own or shared, 0)

    def _seconds_until(self, eta: datetime | str) -> float:
        moment = maybe_make_aware(maybe_iso8601(eta), tz=self.app.timezone)
        return float((moment - self.app.now()).total_seconds())


def _members(canvas: Canvas) -> list[Canvas]:
    kind = canvas.get("subtask_type")
    if kind not in ("chain", "group", "chord"):
        return []
    members = canvas["kwargs"]["header" if kind == "chord" else "tasks"]
    return [members] if isinstance(members, dict) else list(members)


def _apart(canvas: Canvas) -> Iterator[Canvas]:
    """A plain group's members are delivered one by one, each with its own wait and retries."""
    options = canvas["options"]
    if canvas.get("subtask_type") != "group" or canvas["args"] or set(options) != {"task_id"}:
        yield canvas
        return
    for index, member in enumerate(_members(canvas)):
        member["options"].update(group_id=options["task_id"], group_index=index)
        yield member
