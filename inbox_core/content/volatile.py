"""The fields of a payload that a sender changes between copies, and that aren't compared."""

from collections.abc import Sequence
from typing import Any

from inbox_core.content.names import checked
from inbox_core.errors import InboxError, InvalidMessage

Paths = Sequence[Sequence[str]]


def field_paths(names: object, error: type[InboxError] = InvalidMessage) -> Paths:
    if not isinstance(names, list | tuple):
        raise error(f"volatile must be a list of field names, not {type(names).__name__}")
    return [checked("a name in volatile", name, error=error).split(".") for name in names]


def leave_out(value: Any, paths: Paths) -> None:
    for *parents, name in paths:
        holder = value
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.pop(name, None)
