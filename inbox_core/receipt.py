"""Proof that something is stored."""

from dataclasses import dataclass

from inbox_core.status import Status


@dataclass(frozen=True, slots=True)
class Receipt:
    """Every copy of a message gets the same `id`."""

    id: int
    duplicate: bool
    status: Status
