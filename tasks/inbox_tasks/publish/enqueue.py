"""`tasks.enqueue`: a signature that is sent only if its transaction commits."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from celery import Celery, uuid
from celery.canvas import Signature, chunks
from celery.local import PromiseProxy
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu.utils import json as celery_json

from inbox_core import Event, InvalidMessage, Outbox
from inbox_core.db.transaction import Transaction
from inbox_tasks.once.workflows import Workflows
from inbox_tasks.publish.canvas import Canvas, first_members, flattened, members_of
from inbox_tasks.publish.destination import SendsTasks


class Enqueue(SendsTasks):
    """The destination whose events are signatures."""

    name = "enqueue"
    app: Celery

    def __init__(self, app: Celery, outbox: Outbox, workflows: Workflows) -> None:
        self.app = app
        self._workflows = workflows
        self._outbox = outbox
        outbox.add_destination(self)

    def __call__(self, tx: Transaction | Signature, signature: Signature | None = None) -> Any:
        """Returns the result of the signature's last step. The signature isn't changed.

        With a Django box, `tx` is left out.
        """
        if signature is None:
            tx, signature = None, tx
        if not isinstance(signature, Signature):
            raise InvalidMessage(
                f"enqueue takes a signature, as in task.s(...), not {type(signature).__name__}"
            )
        if isinstance(signature, chunks):
            signature = signature.group().set(**signature.options)
        try:
            canvas = celery_json.loads(celery_json.dumps(signature))
        except (TypeError, ValueError) as error:
            raise InvalidMessage(f"the signature isn't JSON: {error}") from None
        self._workflows.check(canvas)
        self._check_arguments(canvas)
        result = self._settle_ids(canvas)
        self._outbox.emit_to(tx, self.name, map(self._event, _apart(canvas)))
        return result

    def signature(self, app: Celery, event: Event) -> Any:
        return app.signature(celery_json.loads(event.body))

    def _event(self, canvas: Canvas) -> Event:
        delay = self._take_delay(canvas)
        return Event(canvas["task"], celery_json.dumps(canvas).encode(), delay=delay or None)

    def _check_arguments(self, canvas: Canvas) -> None:
        """Raise the error that `.delay()` would, while there is a caller to tell."""
        if not canvas.get("subtask_type"):
            task = self.app.tasks.get(canvas["task"])
            if task is not None and task.typing and hasattr(task, "__header__"):
                task.__header__(*canvas["args"], **canvas["kwargs"])
            if once := self._workflows.tasks.get(canvas["task"]):
                once.check_call(canvas["args"], canvas["kwargs"], canvas["options"])
        elif not canvas["args"]:
            for member in first_members(canvas):
                self._check_arguments(member)

    def _settle_ids(self, canvas: Canvas) -> Any:
        """Like `freeze`, which would connect to the result backend inside the transaction."""
        kind, options, members = canvas.get("subtask_type"), canvas["options"], members_of(canvas)
        steps = [*members, canvas["kwargs"]["body"]] if kind == "chord" else members
        if kind in ("chain", "chord") and steps:
            if id := options.get("task_id"):
                steps[-1]["options"]["task_id"] = id
            return list(map(self._settle_ids, steps))[-1]
        id = options["task_id"] = options.get("task_id") or uuid()
        if kind == "group":
            canvas["kwargs"]["tasks"] = members = list(flattened(members))
            return PromiseProxy(self.app.GroupResult, (id, list(map(self._settle_ids, members))))
        options.setdefault("reply_to", self.app.thread_oid)
        if isinstance(expires := options.get("expires"), int | float):
            options["expires"] = self.app.now() + timedelta(seconds=expires)
        if once := self._workflows.tasks.get(canvas["task"]):
            once.carry_tenant(options)
        return (once or self.app).AsyncResult(id)

    def _take_delay(self, canvas: Canvas) -> float:
        """Remove and return the wait before the first message is sent."""
        options = canvas["options"]
        countdown, eta = options.pop("countdown", None), options.pop("eta", None)
        own = countdown or (self._seconds_until(eta) if eta else 0)
        first = first_members(canvas)
        delays = [self._take_delay(member) for member in first]
        shared = min(delays, default=0)
        for member, delay in zip(first, delays, strict=True):
            if delay - shared > 0.01:  # One message can't wait for two times.
                member["options"]["countdown"] = delay - shared
        return max(own or shared, 0)

    def _seconds_until(self, eta: datetime | str) -> float:
        moment = maybe_make_aware(maybe_iso8601(eta), tz=self.app.timezone)
        return float((moment - self.app.now()).total_seconds())


def _apart(canvas: Canvas) -> Iterator[Canvas]:
    """A plain group's members are delivered one by one, each with its own wait and retries."""
    options = canvas["options"]
    if canvas.get("subtask_type") != "group" or canvas["args"] or set(options) != {"task_id"}:
        yield canvas
        return
    for index, member in enumerate(members_of(canvas)):
        member["options"].update(group_id=options["task_id"], group_index=index)
        yield member
