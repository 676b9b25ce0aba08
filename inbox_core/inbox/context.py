"""What a handler gets beside its payload."""

import json
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cached_property

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from inbox_core.inbox.message import Message
from inbox_core.inbox.transaction import HandlerTransaction


class Claimed(msgspec.Struct, frozen=True, gc=False):
    """A row of the `claimed_messages` function."""

    id: int
    attempt: int
    waited: float
    troubled: bool
    message_id: str
    source: str
    tenant: str | None
    type: str
    version: int
    key: str | None
    headers: str | None
    payload: str


class Context:
    """Writes through `session` or `connection` commit with the completion.

    A batch handler has `messages` and `fail`; any other has `message`, `attempt` and `receipt_id`.
    """

    def __init__(
        self,
        consumer: str,
        claimed: Sequence[Claimed],
        transaction: HandlerTransaction,
        is_batch: bool,
    ) -> None:
        self.failures: dict[int, BaseException] = {}
        self._consumer = consumer
        self._claimed = claimed
        self._transaction = transaction
        self._is_batch = is_batch

    @property
    def session(self) -> Session:
        return self._transaction.session

    @property
    def connection(self) -> sa.Connection:
        return self._transaction.connection

    @property
    def tenant(self) -> str | None:
        """A batch never mixes tenants."""
        return self._claimed[0].tenant

    @property
    def cause(self) -> Claimed | None:
        """The message from which emitted events descend. In a batch, there is no telling."""
        return None if self._is_batch else self._claimed[0]

    @property
    def message(self) -> Message:
        """The message, with its payload as plain JSON values."""
        self._only()
        return self.messages[0]

    @property
    def attempt(self) -> int:
        """1 the first time, and again after a requeue."""
        return self._only().attempt

    @property
    def receipt_id(self) -> int:
        return self._only().id

    @cached_property
    def messages(self) -> list[Message]:
        """Parallel to a batch's payloads."""
        return [
            Message(
                claimed.message_id,
                claimed.source,
                claimed.type,
                json.loads(claimed.payload),
                consumer=self._consumer,
                tenant=claimed.tenant,
                version=claimed.version,
                key=claimed.key,
                headers=json.loads(claimed.headers) if claimed.headers else None,
            )
            for claimed in self._claimed
        ]

    def fail(self, index: int, error: BaseException) -> None:
        """Fail one item as if it alone had raised. The batch rolls back, and runs without it."""
        if not isinstance(error, BaseException):
            raise TypeError(f"fail takes an index and an exception, not {type(error).__name__}")
        self.failures[self._claimed[index].id] = error

    def _only(self) -> Claimed:
        if self.cause is None:
            raise TypeError("a batch handler has many messages: use ctx.messages")
        return self.cause


# The context of the handler that is running, from which the events that it emits descend.
handling: ContextVar[Context | None] = ContextVar("handling", default=None)
