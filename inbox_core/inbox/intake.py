"""What replay and the quarantine need of an inbox."""

from collections.abc import Callable

import sqlalchemy as sa

from inbox_core.db.database import Database
from inbox_core.errors import InvalidMessage
from inbox_core.inbox.backlog import Backlog
from inbox_core.inbox.message import Message
from inbox_core.inbox.wire import from_document
from inbox_core.receipt import Receipt


class AdminIntake:
    def __init__(
        self, db: Database, backlog: Backlog, accept: Callable[[Message, sa.Connection], Receipt]
    ) -> None:
        self._db, self._backlog, self._accept = db, backlog, accept

    def has_room(self, consumer: str) -> bool:
        is_limited = self._backlog.last_id(consumer) is not None
        return not is_limited or self._backlog.recount(self._db, consumer) > 0

    def resubmit(self, tx: sa.Connection, message: Message | bytes, tenant: str | None) -> Receipt:
        if isinstance(message, bytes):
            message = from_document(message)
        if tenant not in (None, getattr(message, "tenant", None) or ""):
            raise InvalidMessage("the message is for another tenant than this view's")
        return self._accept(message, tx)
