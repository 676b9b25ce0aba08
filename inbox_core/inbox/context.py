"""What a handler gets beside its payload."""

import json
from contextvars import ContextVar
from functools import cached_property
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from inbox_core.inbox.message import Message
from inbox_core.inbox.transaction import HandlerTransaction


class Claimed(NamedTuple):
    """A row of the `claimed_messages` function."""

    id: int
    attempt: int
    waited: float
    message_id: str
    source: str
    tenant: str | None
    type: str
    version: int
    key: str | None
    headers: str | None
    payload: str


class Context:
    """Writes through `session` or `connection` commit with the message's completion."""

    def __init__(self, consumer: str, claimed: Claimed, transaction: HandlerTransaction) -> None:
        self._consumer = consumer
        self.claimed = claimed
        self._transaction = transaction

    @property
    def session(self) -> Session:
        return self._transaction.session

    @property
    def connection(self) -> sa.Connection:
        return self._transaction.connection

    @property
    def attempt(self) -> int:
        """1 the first time, and again after a requeue."""
        return self.claimed.attempt

    @property
    def receipt_id(self) -> int:
        return self.claimed.id

    @cached_property
    def message(self) -> Message:
        """The message, with its payload as plain JSON values."""
        claimed = self.claimed
        return Message(
            claimed.message_id,
            claimed.source,
            claimed.type,
            json.loads(claimed.payload),
            consumer=self._consumer,
            tenant=claimed.tenant,
            version=claimed.version,
            key=claimed.key,
            headers=json.loads(claimed.headers or "{}"),
        )


# The context of the handler that is running, from which the events that it emits descend.
handling: ContextVar[Context | None] = ContextVar("handling", default=None)
