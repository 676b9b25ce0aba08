"""A consumer's handlers, and which of them a message goes to."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from inbox_core.content.patterns import patterns_matching
from inbox_core.content.reader import Reader, reader_for
from inbox_core.errors import InvalidSetting
from inbox_core.lifecycle.callables import check_callable, name_of
from inbox_core.lifecycle.policy import Policy


@dataclass
class Handler:
    function: Callable[..., object]
    policy: Policy

    def __post_init__(self) -> None:
        check_callable(self.function, "payload", "ctx")
        self.name = name_of(self.function)

    @functools.cached_property
    def read(self) -> Reader:
        """Made on first use, since the annotation may name a class defined further down."""
        annotation = next(iter(inspect.signature(self.function).parameters.values())).annotation
        if annotation is inspect.Parameter.empty:
            return reader_for(Any)
        try:
            return reader_for(self._resolved(annotation))
        except Exception as error:
            raise InvalidSetting(
                f"handler {self.name} has a payload annotation that can't be used: {error}"
            ) from error

    def _resolved(self, annotation: object) -> Any:
        """Only the payload's annotation: the others may be imported just for type checkers."""
        function = inspect.unwrap(getattr(self.function, "func", self.function))
        names = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
        holder = type("Holder", (), {"__annotations__": {"payload": annotation}})
        return typing.get_type_hints(holder, names, {}, include_extras=True)["payload"]


class Handlers:
    """The most specific type wins. For equal types, a named source beats any source."""

    def __init__(self) -> None:
        self._by_route: dict[tuple[str, int, str | None], Handler] = {}

    def __iter__(self) -> typing.Iterator[Handler]:
        return iter(self._by_route.values())

    def add(self, pattern: str, version: int, source: str | None, handler: Handler) -> None:
        if taken := self._by_route.get((pattern, version, source)):
            raise InvalidSetting(
                f"{handler.name} and {taken.name} both handle {pattern!r} version {version}:"
                " remove one, or give it another consumer"
            )
        self._by_route[pattern, version, source] = handler

    def find(self, type: str, version: int, source: str) -> Handler | None:
        get = self._by_route.get
        for pattern in patterns_matching(type):
            if handler := get((pattern, version, source)) or get((pattern, version, None)):
                return handler
        return None
