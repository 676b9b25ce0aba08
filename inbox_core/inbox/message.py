"""A message: something that happened elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from inbox_core.content.names import Identifier, as_text
from inbox_core.options import Duration

DEFAULT_CONSUMER = "default"


@dataclass(frozen=True, init=False)
class Message:
    """Something that happened elsewhere. It is checked when it is accepted.

    Its identity is (tenant, source, consumer, id), and its content is (type, version, payload).
    `volatile` names the payload's fields that may differ between copies.
    """

    id: str
    source: str
    type: str
    payload: Any = field(repr=False)
    consumer: str
    tenant: str | None
    version: int
    key: str | None
    delay: Duration | None
    headers: Mapping[str, str] = field(repr=False)
    volatile: Sequence[str]

    def __init__(
        self,
        id: Identifier,
        source: str,
        type: str,
        payload: Any,
        *,
        consumer: str = DEFAULT_CONSUMER,
        tenant: Identifier | None = None,
        version: int = 1,
        key: Identifier | None = None,
        delay: Duration | None = None,
        headers: Mapping[str, str] | None = None,
        volatile: Sequence[str] = (),
    ) -> None:
        vars(self).update(
            id=as_text(id),
            source=source,
            type=type,
            payload=payload,
            consumer=consumer,
            tenant=tenant if tenant is None else as_text(tenant),
            version=version,
            key=key if key is None else as_text(key),
            delay=delay,
            headers={} if headers is None else headers,
            volatile=volatile,
        )
