"""A message once it is checked, in the form that the database takes."""

import msgspec

from inbox_core.content.names import MAX_ID_BYTES, checked, headers_document
from inbox_core.content.payload import encode_payload
from inbox_core.errors import InvalidMessage
from inbox_core.inbox.message import Message
from inbox_core.options import count, seconds


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    message_id: str
    source: str
    consumer: str
    tenant: str
    type: str
    version: int
    fingerprint: str
    payload: str
    key: str | None = None
    delay: float | None = None
    headers: str | None = None


def entry_for(message: Message) -> Entry:
    """Raises `InvalidMessage`, naming the field and the cause."""
    if not isinstance(message, Message):
        raise InvalidMessage(f"expected a Message, not {type(message).__name__}")
    entry = Entry(
        checked("id", message.id, MAX_ID_BYTES),
        checked("source", message.source),
        checked("consumer", message.consumer),
        "" if message.tenant is None else checked("tenant", message.tenant),
        checked("type", message.type),
        count("version", message.version, error=InvalidMessage),
        fingerprint="",
        payload="",
    )
    if message.key is not None:
        entry.key = checked("key", message.key, MAX_ID_BYTES)
    if message.delay is not None:
        entry.delay = seconds("delay", message.delay, error=InvalidMessage) or None
    if message.headers != {}:
        entry.headers = headers_document(message.headers)
    payload = encode_payload(message.payload)
    entry.fingerprint = payload.fingerprint(entry.type, entry.version).hex()
    entry.payload = payload.document.decode()
    return entry
