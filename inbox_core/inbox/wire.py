"""A message as one JSON document, for carrying through a broker. This format is stored data."""

import msgspec
from msgspec import Raw

from inbox_core.errors import InvalidMessage
from inbox_core.inbox.entry import entry_for
from inbox_core.inbox.message import DEFAULT_CONSUMER, Message


class _Document(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    id: str | int
    source: str
    type: str
    payload: Raw
    consumer: str = DEFAULT_CONSUMER
    tenant: str | int | None = None
    version: int = 1
    key: str | int | None = None
    delay: float | None = None
    headers: dict[str, str] | None = None
    volatile: tuple[str, ...] = ()


_decode = msgspec.json.Decoder(_Document).decode


def to_document(message: Message) -> str:
    """Raises `InvalidMessage` as accepting it would."""
    entry = entry_for(message)
    document = _Document(
        id=entry.message_id,
        source=entry.source,
        type=entry.type,
        payload=Raw(entry.payload.encode()),
        consumer=entry.consumer,
        tenant=entry.tenant or None,
        version=entry.version,
        key=entry.key,
        delay=entry.delay,
        headers=(entry.headers and msgspec.json.decode(entry.headers)) or None,
        volatile=tuple(message.volatile),
    )
    return msgspec.json.encode(document).decode()


def from_document(document: bytes) -> Message:
    """The payload stays as bytes, so that it keeps every digit."""
    try:
        fields = msgspec.structs.asdict(_decode(document))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidMessage(f"the message can't be read: {error!s:.300}") from None
    fields["payload"] = bytes(fields["payload"])
    return Message(**fields)
