"""A signature as Celery serialises it, and the signatures inside it. This is stored data."""

from collections.abc import Iterator, Mapping
from typing import Any

Canvas = dict[str, Any]


def members_of(canvas: Mapping[str, Any]) -> list[Canvas]:
    kind = canvas.get("subtask_type")
    if kind not in ("chain", "group", "chord"):
        return []
    members = canvas["kwargs"]["header" if kind == "chord" else "tasks"]
    return [members] if isinstance(members, dict) else list(members)


def first_members(canvas: Canvas) -> list[Canvas]:
    """Those that are sent at once."""
    return members_of(canvas)[: 1 if canvas.get("subtask_type") == "chain" else None]


def flattened(members: list[Canvas]) -> Iterator[Canvas]:
    """Celery sends a group's inner groups as part of it."""
    for member in members:
        if member.get("subtask_type") == "group":
            yield from flattened(members_of(member))
        else:
            yield member
