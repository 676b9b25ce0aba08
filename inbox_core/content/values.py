"""Turns a Python value into plain JSON values, or says where and why it can't."""

import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from msgspec import Raw
from pydantic import BaseModel

from inbox_core.content.models import LossyModel, dump_model
from inbox_core.errors import InvalidMessage

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 128
MAX_DIGITS = 4300  # What Python's own `int` will read or print.
LONG_INTEGER = 10**21

TOO_LARGE = f"payload is larger than {MAX_BYTES // 2**20} MiB"
TOO_DEEP = f"payload is more than {MAX_DEPTH} levels deep, or contains a cycle"
_TOO_MANY_DIGITS = 10**MAX_DIGITS


class _Refused(Exception):
    """Gathers the path to a bad value on its way up."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.path: list[object] = []


class PlainJson:
    """`value` is a copy made only of JSON's own types.

    The size is counted on the way, so that a small object that mentions one part over and over is
    refused before it is written out.
    """

    __slots__ = ("_room", "has_only_short_integers", "value")

    def __init__(self, source: object) -> None:
        self._room = MAX_BYTES
        self.has_only_short_integers = True
        try:
            self.value = self._copy(source, 0)
        except _Refused as refused:
            path = "".join(f"[{step!r:.60}]" for step in reversed(refused.path))
            raise InvalidMessage(f"payload{path} {refused.cause}") from None
        if self._room < 0:
            raise InvalidMessage(TOO_LARGE)

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self._room -= len(value) + 2
        elif kind is dict or kind is list:
            return self._container(value, depth + 1)
        elif kind is int:
            self._room -= 1
            if not -LONG_INTEGER < value < LONG_INTEGER:
                self._long_integer(value)
        elif kind is float:
            if not math.isfinite(value):
                raise _Refused("is NaN or Infinity, which JSON can't hold")
            self._room -= 3
            self.has_only_short_integers = False
        elif value is None or kind is bool or kind is Raw:
            self._room -= 1
        else:
            return self._copy(_simplified(value), depth)
        return value

    def _container(self, source: dict[Any, Any] | list[Any], depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InvalidMessage(TOO_DEEP)
        self._room -= len(source) + 1
        if self._room < 0:
            raise InvalidMessage(TOO_LARGE)
        step: Any = None
        copy: Any
        try:
            if isinstance(source, list):
                copy = source.copy()
                for step, item in enumerate(source):
                    copy[step] = self._copy(item, depth)
            else:
                copy = {}
                for step, item in source.items():
                    key = step if type(step) is str else _key(step)
                    self._room -= len(key) + 3
                    copy[key] = self._copy(item, depth)
        except _Refused as refused:
            refused.path.append(step)
            raise
        if self._room < 0:
            raise InvalidMessage(TOO_LARGE)
        return copy

    def _long_integer(self, value: int) -> None:
        if abs(value) >= _TOO_MANY_DIGITS:
            raise _Refused(f"has more than {MAX_DIGITS} digits")
        self._room -= value.bit_length() // 4
        self.has_only_short_integers = False


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise _Refused(f"has a key of type {type(key).__name__}; JSON keys are strings")
    return str.__str__(key)


def _simplified(value: object) -> object:
    """The JSON counterpart of a value that isn't exactly one of JSON's types."""
    match value:
        case Enum():
            return value.value
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float():
            return float(value)
        case Mapping():
            return dict(value)
        case list() | tuple():
            return list(value)
        case Decimal() if not value.is_finite():
            raise _Refused("is NaN or Infinity, which JSON can't hold")
        case Decimal() | UUID():
            return str(value)
        case date() | time():
            return value.isoformat()
        case BaseModel():
            try:
                return dump_model(value)
            except LossyModel as error:
                raise _Refused(str(error)) from None
    raise _Refused(f"is a {type(value).__name__}, which JSON can't hold")
