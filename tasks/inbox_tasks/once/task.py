"""The Celery half of a once task: checks a call, and accepts it as a message when it arrives."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NoReturn

from celery import uuid
from celery.exceptions import Ignore

from inbox_core import InvalidMessage, InvalidSetting, Message
from inbox_core.content.names import Identifier, as_text, checked
from inbox_core.inbox.accept import only_receipt
from inbox_core.inbox.context import handling
from inbox_core.inbox.entry import entry_for
from inbox_core.inbox.wire import from_document, to_document
from inbox_core.log import logger
from inbox_core.options import LONGEST
from inbox_tasks.accept.intake import Intake
from inbox_tasks.accept.storing import StoringTask
from inbox_tasks.once.arguments import preserved, to_payload
from inbox_tasks.once.options import refusal
from inbox_tasks.once.receiving import UNREADABLE
from inbox_tasks.once.result import NoResult
from inbox_tasks.once.workflows import Workflows, cannot_be_followed

SOURCE = "celery"  # Part of each call's identity, so this is stored data.
_TENANT = "event_tenant"  # As a `CeleryTask` destination sends it.


class OnceTask(StoringTask):
    function: ClassVar[Callable[..., object]]
    intake: ClassVar[Intake]
    consumer: ClassVar[str]
    workflows: ClassVar[Workflows]
    backend: Any
    serializer: str
    __header__: Any

    def message(
        self,
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        task_id: str | None = None,
        tenant: Identifier | None = None,
    ) -> Message:
        """The message that this call becomes, for `inbox.accept`."""
        args, kwargs = tuple(args), kwargs or {}
        self.__header__(*args, **kwargs)
        return self._message(task_id, args, kwargs, exact=self.serializer != "json", tenant=tenant)

    def check_call(self, args: Any, kwargs: Any, options: Mapping[str, Any]) -> None:
        for name in "time_limit", "soft_time_limit":
            if options.get(name) is not None:
                raise refusal(name)
        # An earlier step's result has no caller to tell, so it is left for the quarantine.
        if not options.get("parent_id") and not options.get("group_id"):
            exact = (options.get("serializer") or self.serializer) != "json"
            entry_for(self._message(options.get("task_id"), args or (), kwargs or {}, exact=exact))

    def carry_tenant(self, options: dict[str, Any]) -> None:
        """Put the `tenant` option, or else the running handler's tenant, in a header."""
        context, headers = handling.get(), options.get("headers") or {}
        tenant = options.pop("tenant", None)
        if tenant is None:
            tenant = _tenant(headers) or (context and context.tenant)
        if tenant is not None:
            options["headers"] = {**headers, _TENANT: checked("tenant", as_text(tenant))}

    def apply_async(
        self, args: Any = None, kwargs: Any = None, task_id: Any = None, *more: Any, **options: Any
    ) -> Any:
        options["ignore_result"] = True
        plain = {name: value for name, value in options.items() if name != "tenant"}
        self.carry_tenant(options)
        if not more and self.intake.suits(self, args or (), kwargs, plain):
            message = self.message(args or (), kwargs, task_id, _tenant(options.get("headers")))
            if self.intake.send(to_document(message), plain):
                return self.AsyncResult(message.id)
        self.check_call(args, kwargs, options | {"task_id": task_id})
        return super().apply_async(args, kwargs, task_id, *more, **options)  # type: ignore[misc]

    def apply(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Always raises the function's error, since there is no result to hold it."""
        self.workflows.check({"task": self.name, "options": options})
        self.carry_tenant(options)
        done = super().apply(args, kwargs, **options | {"throw": True})  # type: ignore[misc]
        return self.AsyncResult(done.id)

    def AsyncResult(self, task_id: str, **options: Any) -> NoResult:
        return NoResult(task_id, backend=self.backend, app=self.app, **options)

    def map(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidSetting(
            f"{self.name} is a once task, so each call needs a task id of its own: use a group"
        )

    starmap = chunks = map

    def receive(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        request = self.request
        if request.called_directly:
            raise InvalidSetting(
                f"{self.name} is a once task, and a direct call has no task id or transaction: use"
                " .delay(...), or .function(ctx, ...) to run it as part of another handler"
            )
        if request.is_eager:
            self._run_eagerly(self.message(args, kwargs, request.id, _tenant(request.headers)))
        elif request.get(UNREADABLE):
            self._store(args[0], InvalidMessage("Celery can't decode the message"))
        else:
            self._store_call(args, kwargs)

    def _run_eagerly(self, message: Message) -> None:
        from inbox_core.testing import drain  # A worker has no use for it.

        only_receipt(self.inbox.store([entry_for(message)]))  # As `.delay()`, it joins no block.
        if handling.get() is None:  # Otherwise the drain that is running will come to it.
            drain(self.inbox, timeout=LONGEST)

    def _store_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        request = self.request
        followers = {
            it: steps for it in ("callbacks", "chain", "chord") if (steps := request.get(it))
        }
        try:
            headers = {"workflow": preserved(followers)} if followers else None
            tenant = _tenant(request.headers)
            message = self._message(
                request.id, args, kwargs, exact=True, headers=headers, tenant=tenant
            )
            document = to_document(message)
            error = InvalidMessage(cannot_be_followed(self.name)) if followers else None
        except InvalidMessage as refused:
            call = {"id": request.id, "task": self.name, "args": [*args], "kwargs": kwargs}
            document, error = preserved(call | followers), refused
        self._store(document, error)
        if error is not None:
            # Fails the rest of its workflow. Raising wouldn't tell those who wait for a result.
            self.backend.mark_as_failure(request.id, error, request=request)
            raise Ignore
        if request.errbacks:
            logger.warning("%s is a once task, so its link_error will never be called", self.name)

    def _store(self, document: str, error: InvalidMessage | None) -> None:
        def read(body: bytes) -> Message:
            if error is not None:
                raise error
            return from_document(body)

        def resend(options: dict[str, Any]) -> None:
            self.app.send_task(self.name, self.request.args, self.request.kwargs, **options)

        self.store([document], read, resend)

    def _message(
        self, id: str | None, args: Any, kwargs: Any, *, exact: bool, **options: Any
    ) -> Message:
        payload = to_payload(args, kwargs, exact=exact)
        return Message(id or uuid(), SOURCE, self.name, payload, consumer=self.consumer, **options)


def _tenant(headers: Mapping[str, Any] | None) -> Any:
    return (headers or {}).get(_TENANT)
