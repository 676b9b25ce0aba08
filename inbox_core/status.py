"""The states that a message passes through."""

from enum import StrEnum


class Status(StrEnum):
    """Where a message stands. `completed` and `discarded` are final."""

    QUEUED = "queued"
    PENDING = "pending"
    PROCESSING = "processing"
    RETRYABLE = "retryable"
    COMPLETED = "completed"
    DEAD = "dead"
    DISCARDED = "discarded"
