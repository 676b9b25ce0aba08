"""The accept tasks: a message travels through the broker, and is acknowledged once stored."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NoReturn

from celery import Celery
from celery.exceptions import Reject, Retry

from inbox_beat.bell import queue_named
from inbox_beat.quiet import QUIET_TASK, keep_out_of_log
from inbox_core import Inbox, InvalidMessage, Message
from inbox_core.content.payload import encode_payload
from inbox_core.inbox.quarantine import accept_or_quarantine
from inbox_core.inbox.wire import from_document, to_document
from inbox_core.lifecycle.failure import loggable
from inbox_tasks.opaque import HIDDEN

logger = logging.getLogger("celery_inbox")

# RabbitMQ takes 16 MiB, and escaping can make a document three times its size.
_COMPRESS_FROM = 1024 * 1024
_PART_CHARACTERS = 4 * 1024 * 1024
_PAUSE = 1.0
_SHORTEST_PAUSE = 0.02

_OPTIONS = QUIET_TASK | {
    "acks_late": True,
    "acks_on_timeout": False,
    "ignore_result": None,  # The app's choice: `.get()` mustn't return before the accept.
    "reject_on_worker_lost": True,
    "retry_on_worker_lost": False,
    "Strategy": "inbox_tasks.opaque:strategy",
    "Request": "inbox_tasks.opaque:OpaqueRequest",
}


def add_accept_task(app: Celery, inbox: Inbox, *, many: bool, unordered_keys: bool) -> Any:
    name = "inbox.accept_many" if many else "inbox.accept"
    settings = {"inbox": inbox, "many": many, "unordered_keys": unordered_keys}

    def accept(task: _AcceptTask, *args: Any, **kwargs: Any) -> None:
        task.store(task.documents(args, kwargs))

    keep_out_of_log(name)
    base = type("AcceptTask", (_AcceptTask, app.Task), settings)
    return app.task(accept, name=name, base=base, bind=True, **_OPTIONS)


class _AcceptTask:
    """Mixed into the application's own base class."""

    inbox: ClassVar[Inbox]
    many: ClassVar[bool]
    unordered_keys: ClassVar[bool]
    app: Any
    name: str
    request: Any
    signature_from_request: Any
    _warned_at = 0.0

    def signature(self, args: Any = None, kwargs: Any = None, *more: Any, **options: Any) -> Any:
        """A signature may be serialised before it is sent, so it can't hold a Message."""
        if args or kwargs:
            documents = self.documents(args or (), kwargs or {})
            args, kwargs = [documents if self.many else documents[0]], {}
        return super().signature(args, kwargs, *more, **options)  # type: ignore[misc]

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Checks every Message before it sends any. A large batch goes as several tasks."""
        first, *others = _parts(self.documents(args or (), kwargs or {}))
        if not others:
            return self._send(first, options)
        if any(options.get(name) for name in ("task_id", "link", "chain", "chord", "group_id")):
            raise InvalidMessage("a batch with a task id or in a workflow must be under 4 MiB")
        return self.app.ResultSet([self._send(part, options) for part in (first, *others)])

    def documents(self, args: Iterable[Any], kwargs: dict[str, Any]) -> list[str]:
        given = [*args, *kwargs.values()]
        if len(given) != 1:
            return [self._document(given)]  # Which is refused, whole.
        is_batch = isinstance(given[0], Iterable) and not isinstance(given[0], str | dict)
        return list(map(self._document, given[0] if self.many and is_batch else given))

    def store(self, documents: list[str]) -> None:
        bodies = [document.encode(errors="surrogatepass") for document in documents]
        try:
            accept_or_quarantine(self.inbox, self.name, bodies, self._message)
        except Exception as error:
            if self.request.called_directly or self.request.is_eager:
                raise
            self._put_back(documents, error)

    def _put_back(self, documents: list[str], error: Exception) -> NoReturn:
        """As a confirmed copy: quorum queues drop a message that is requeued 20 times."""
        if time.monotonic() - self._warned_at >= _PAUSE:
            self._warned_at = time.monotonic()
            reason = error if getattr(error, "retryable", False) else loggable(error)
            logger.warning("%s will try again: %s", self.name, reason)
        try:
            with self.app.connection_for_write(transport_options={"confirm_publish": True}) as own:
                options = self.signature_from_request().options
                # Pause, but less in a long queue, where the app's other tasks wait behind these.
                name = options.get("queue")
                waiting = (
                    name and queue_named(self.app, name)(own.default_channel).queue_declare()[1]
                )
                time.sleep(max(_PAUSE / (1 + (waiting or 0)), _SHORTEST_PAUSE))
                self._send(documents, options | {"connection": own, "confirm_timeout": 5})
        except Exception:
            time.sleep(_PAUSE)
            raise Reject("the database is unavailable", requeue=True) from None
        raise Retry("the database is unavailable")

    def _send(self, documents: list[str], options: dict[str, Any]) -> Any:
        options = options | {"argsrepr": HIDDEN, "kwargsrepr": "{}"}
        if sum(map(len, documents)) >= _COMPRESS_FROM:
            options["compression"] = "zlib"
        argument = documents if self.many else documents[0]
        return super().apply_async([argument], {}, **options)  # type: ignore[misc]

    def _document(self, item: Any) -> str:
        """Anything but a Message may come from a workflow, with no caller: the worker judges it."""
        if isinstance(item, Message):
            document = to_document(item)
            self._refuse_key(item)
            return document
        try:
            return item if isinstance(item, str) else encode_payload(item).document.decode()
        except InvalidMessage:
            if isinstance(item, list) and any(isinstance(it, Message) for it in item):
                raise InvalidMessage("accept takes one Message, and accept_many one list") from None
            return repr(item)

    def _message(self, body: bytes) -> Message:
        message = from_document(body)
        self._refuse_key(message)
        return message

    def _refuse_key(self, message: Message) -> None:
        if message.key is not None and not self.unordered_keys:
            raise InvalidMessage(
                "key can't keep its order through a broker: call inbox.accept directly, or pass"
                " unordered_keys=True to install() if one at a time is enough"
            )


def _parts(documents: list[str]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for document in documents:
        if part and size + len(document) > _PART_CHARACTERS:
            yield part
            part, size = [], 0
        part.append(document)
        size += len(document)
    yield part
