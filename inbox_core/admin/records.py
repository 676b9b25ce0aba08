"""What an operator sees of a message or a delivery."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from inbox_core.status import Status

T = TypeVar("T")


@dataclass(frozen=True)
class FailedAttempt:
    attempt: int
    at: datetime
    error_class: str
    error: str = field(repr=False)
    traceback: str = field(repr=False)


@dataclass(frozen=True)
class Change:
    """Something that an operator did. `subject` names what it was done to, if not to a record."""

    at: datetime
    action: str
    actor: str
    reason: str
    subject: str | None = None


@dataclass(frozen=True, kw_only=True)
class Record:
    """`error_class` and `error` are from its latest trouble. `revision` grows as its state does.

    In a list, a record has no `document`, `headers`, `failures` or `changes`: `get` has those.
    """

    id: int
    revision: int
    status: Status
    attempts: int
    tenant: str | None
    type: str
    version: int
    key: str | None
    created_at: datetime
    due_at: datetime | None
    finished_at: datetime | None
    replay_of: int | None
    purged: bool
    error_class: str | None
    error: str | None = field(repr=False)
    document: str | None = field(repr=False, default=None)
    headers: dict[str, str] = field(repr=False, default_factory=dict)
    failures: tuple[FailedAttempt, ...] = field(repr=False, default=())
    changes: tuple[Change, ...] = field(repr=False, default=())

    @property
    def payload(self) -> Any:
        return None if self.document is None else json.loads(self.document)


@dataclass(frozen=True, kw_only=True)
class MessageRecord(Record):
    message_id: str
    source: str
    consumer: str


@dataclass(frozen=True, kw_only=True)
class DeliveryRecord(Record):
    """`receipt_id` and `causation_id` name the message whose handler emitted the event."""

    event_id: str
    destination: str
    correlation_id: str
    causation_id: str | None
    receipt_id: int | None


@dataclass(frozen=True)
class Quarantined:
    """A body that was refused, exactly as it arrived. In a list, only its `size` is known.

    `key` is the key that waits for it. `envelope` is JSON: what a broker gave beside the body.
    """

    id: int
    at: datetime
    origin: str
    tenant: str | None
    code: str
    error: str = field(repr=False)
    size: int
    body: bytes | None = field(repr=False)
    key: str | None = None
    envelope: str | None = field(repr=False, default=None)


@dataclass(frozen=True)
class Page(Generic[T]):
    """Newest first. Pass `next` as `before=` for the page after; None means there is none."""

    items: list[T]
    next: int | None

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> T:
        return self.items[index]
