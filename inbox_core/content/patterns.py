"""Patterns over types: `order.paid`, `order.*` and `*`."""

from collections.abc import Iterator

from inbox_core.content.names import checked
from inbox_core.errors import InvalidSetting


def checked_pattern(pattern: object) -> str:
    text = checked("type", pattern, error=InvalidSetting)
    if text != "*" and "*" in text.removesuffix(".*"):
        raise InvalidSetting(f"{text!r} would match nothing: * must be the whole of the last part")
    return text


def patterns_matching(type: str) -> Iterator[str]:
    """From the most specific to the least."""
    yield type
    while "." in type:
        type = type.rpartition(".")[0]
        yield f"{type}.*"
    yield "*"
