"""What an operator sees of a message."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from inbox_core.status import Status


@dataclass(frozen=True)
class FailedAttempt:
    attempt: int
    at: datetime
    error_class: str
    error: str = field(repr=False)
    traceback: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Record:
    """`error_class` and `error` say why it waits or is dead. `failures` is its whole history."""

    id: int
    status: Status
    attempts: int
    tenant: str | None
    type: str
    version: int
    key: str | None
    created_at: datetime
    due_at: datetime | None
    finished_at: datetime | None
    error_class: str | None
    error: str | None = field(repr=False)
    failures: tuple[FailedAttempt, ...] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    document: str = field(repr=False)

    @property
    def payload(self) -> Any:
        return json.loads(self.document)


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
    """A body that was refused, exactly as it arrived."""

    id: int
    at: datetime
    origin: str
    code: str
    error: str = field(repr=False)
    body: bytes = field(repr=False)
