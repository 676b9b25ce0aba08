"""Reads a stored document as the type that a handler asks for."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from inbox_core.errors import InvalidPayload

Reader = Callable[[str], Any]

_REASONS_SHOWN = 10


def reader_for(annotation: Any) -> Reader:
    """`Any` gives what `json.loads` does, `bytes` the document, and the rest go to pydantic."""
    if annotation is Any:
        return json.loads
    if annotation is bytes:
        return str.encode
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    adapter.rebuild(raise_errors=True)
    has_decimals = "'type': 'decimal'" in repr(adapter.core_schema)

    def read(document: str) -> Any:
        try:
            if has_decimals:
                return _with_exact_decimals(adapter, document)
            return adapter.validate_json(document)
        except ValidationError as error:
            reasons = "; ".join(
                f"{'.'.join(map(str, ('payload', *it['loc'])))}: {it['type']}"
                for it in error.errors(include_input=False)[:_REASONS_SHOWN]
            )
            raise InvalidPayload(f"doesn't fit {error.title}: {reasons}") from error

    return read


class _Digits(float):
    """A float that prints as it was written, which is how pydantic makes a Decimal of it."""

    text: str

    def __str__(self) -> str:
        return self.text


def _with_exact_decimals(adapter: TypeAdapter[Any], document: str) -> Any:
    """pydantic's JSON parser rounds every number to a float, even on its way to a Decimal."""
    rounded = False

    def number(text: str) -> float:
        nonlocal rounded
        if repr(nearest := float(text)) == text:
            return nearest
        rounded = True
        exact = _Digits(nearest)
        exact.text = text
        return exact

    value = json.loads(document, parse_float=number)
    if not rounded:
        return adapter.validate_json(document)
    # Strict types take strings for dates and UUIDs only from JSON, so JSON gives their verdict.
    try:
        return adapter.validate_python(value)
    except ValidationError:
        adapter.validate_json(document)
        return adapter.validate_python(value, strict=False)
