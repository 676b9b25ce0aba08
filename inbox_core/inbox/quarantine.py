"""Accepts documents that have no caller to tell, and keeps the refused ones whole."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from inbox_core.content.names import checked
from inbox_core.db.executor import Statement
from inbox_core.errors import BatchError, InboxError, InvalidMessage
from inbox_core.inbox.message import Message
from inbox_core.lifecycle.claim import logger
from inbox_core.lifecycle.failure import Failure

if TYPE_CHECKING:
    from inbox_core.inbox.inbox import Inbox

_QUARANTINE = Statement("""
    INSERT INTO {schema}.quarantine (origin, tenant, code, error, digest, body)
    SELECT origin, %s, %s, %s, sha256(convert_to(origin, 'UTF8') || sha256(body)), body
    FROM (VALUES (%s::text, %s::bytea)) AS refused (origin, body)
    ON CONFLICT (digest) DO NOTHING
    RETURNING id
""")


def accept_or_quarantine(
    inbox: "Inbox", origin: str, bodies: Sequence[bytes], read: Callable[[bytes], Message]
) -> None:
    """Once this returns, the bodies may be acknowledged. If it raises, offer them all again."""
    readable: list[tuple[bytes, Message]] = []
    for body in bodies:
        try:
            readable.append((body, read(body)))
        except InvalidMessage as error:
            _quarantine(inbox, origin, body, None, error)
    try:
        inbox.accept_many(message for _, message in readable)
    except BatchError as batch:
        for at, refusal in batch.errors.items():
            if not refusal.retryable:
                body, message = readable[at]
                _quarantine(inbox, origin, body, _tenant_of(message), refusal)
        if batch.retryable:
            raise


def _tenant_of(message: Message) -> str | None:
    try:
        return "" if message.tenant is None else checked("tenant", message.tenant)
    except InvalidMessage:
        return None


def _quarantine(
    inbox: "Inbox", origin: str, body: bytes, tenant: str | None, error: InboxError
) -> None:
    reason = Failure.of(error).error
    for (id,) in inbox.db.run(_QUARANTINE, tenant, error.code, reason, origin, body):
        logger.error("a message from %s is in the quarantine as %d: %s", origin, id, error.code)
