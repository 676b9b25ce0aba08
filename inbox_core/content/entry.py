"""What a message and an event have in common, checked and in the form that the database takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import msgspec

import inbox_core.tracing as tracing
from inbox_core.content.names import MAX_ID_BYTES, checked, headers_document
from inbox_core.content.payload import encode_payload
from inbox_core.content.volatile import Paths
from inbox_core.errors import InvalidMessage
from inbox_core.options import count, seconds

T = TypeVar("T")

_CHUNK_ITEMS = 1000
_CHUNK_BYTES = 4 * 1024 * 1024


class Content(msgspec.Struct, kw_only=True, omit_defaults=True):
    # No default is a valid value, except None, so these are always sent.
    tenant: str = "\0"
    type: str = ""
    version: int = 0
    fingerprint: str = ""
    payload: str = ""
    key: str | None = None
    delay: float | None = None
    headers: str | None = None

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.headers or "")


def fill(content: Content, source: Any, volatile: Paths = ()) -> None:
    """From a Message or an Event. Raises `InvalidMessage`, naming the field and the cause."""
    content.tenant = "" if source.tenant is None else checked("tenant", source.tenant)
    content.type = checked("type", source.type)
    content.version = count("version", source.version, error=InvalidMessage)
    if source.key is not None:
        content.key = checked("key", source.key, MAX_ID_BYTES)
    if source.delay is not None:
        content.delay = seconds("delay", source.delay, error=InvalidMessage) or None
    if source.headers != {}:
        content.headers = headers_document(source.headers)
    if tracing.current.is_on and "traceparent" not in source.headers:
        content.headers = headers_document({**source.headers, **tracing.current.headers()})
    payload = encode_payload(source.payload, volatile)
    content.fingerprint = payload.fingerprint(content.type, content.version).hex()
    content.payload = payload.document.decode()


def chunks(
    items: Iterable[T], size_of: Callable[[T], int], first: int = _CHUNK_ITEMS
) -> Iterator[list[T]]:
    """A statement's worth at a time, so that any number of items fit in memory.

    After a short `first`, each is twice as long.
    """
    chunk: list[T] = []
    size, length = 0, first
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) == length or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size, length = [], 0, min(2 * length, _CHUNK_ITEMS)
    if chunk:
        yield chunk
