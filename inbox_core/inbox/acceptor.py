"""What replay and the quarantine need of an inbox."""

from collections.abc import Callable
from dataclasses import replace

from inbox_core.admin.inbox import Released
from inbox_core.db.database import Database
from inbox_core.db.executor import Executor
from inbox_core.errors import InvalidMessage
from inbox_core.inbox.accept import Acceptance, only_receipt
from inbox_core.inbox.backlog import Backlog
from inbox_core.inbox.entry import entry_for
from inbox_core.inbox.message import Message
from inbox_core.inbox.wire import from_document
from inbox_core.receipt import Receipt


class AdminAcceptor:
    def __init__(self, db: Database, backlog: Backlog) -> None:
        self._db, self._backlog = db, backlog
        self.mappings: dict[str, Callable[[bytes, str], Message]] = {}

    def has_room(self, consumer: str) -> bool:
        is_limited = self._backlog.last_id(consumer) is not None
        return not is_limited or self._backlog.recount(self._db, consumer) > 0

    def resubmit(
        self,
        executor: Executor,
        released: Released,
        message: Message | bytes | None,
        tenant: str | None,
    ) -> Receipt:
        if message is None:
            message = self._mapped(released)
        else:
            if isinstance(message, bytes):
                message = from_document(message)
            if isinstance(message, Message) and message.key is None:
                message = replace(message, key=released.key)
        if tenant not in (None, getattr(message, "tenant", None) or ""):
            raise InvalidMessage("the message is for another tenant than this view's")
        # With a place, no limit applies: the backlog may be full of the messages that wait for it.
        backlog = self._backlog if released.place is None else Backlog(None)
        return only_receipt(
            Acceptance(backlog, commits=False).store(executor, [entry_for(message)])
        )

    def _mapped(self, released: Released) -> Message:
        if released.envelope is None:
            return from_document(released.body)
        if released.origin not in self.mappings:
            raise InvalidMessage(
                f"this app has no source named {released.origin!r} to read the body: pass it to"
                " install(), or give a corrected message"
            )
        return self.mappings[released.origin](released.body, released.envelope)
