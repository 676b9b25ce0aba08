"""A call's arguments as a payload, in Celery's JSON. This format is stored data."""

import base64
import json
import pickle
from collections.abc import Iterable, Mapping
from typing import Any

from kombu.utils import json as celery_json

from inbox_core import InvalidMessage


def to_payload(args: Iterable[Any], kwargs: Mapping[str, Any], *, exact: bool) -> bytes:
    """`exact` refuses what JSON would change, such as a tuple that pickle had kept as one."""
    call = {"args": list(args), "kwargs": dict(kwargs)}
    try:
        return _dumps(call, exact=exact).encode()
    except Exception as error:  # A registered type's encoder may raise anything.
        raise InvalidMessage(f"the arguments can't be stored as JSON: {error!s:.200}") from None


def from_payload(payload: bytes) -> tuple[list[Any], dict[str, Any]]:
    call = celery_json.loads(payload)
    return call["args"], call["kwargs"]


def preserved(value: object) -> str:
    """JSON for a person to recover it from. Nothing here ever unpickles it."""
    try:
        return _dumps(value, exact=True)
    except Exception:
        pickled = base64.b64encode(pickle.dumps(value)).decode()
        return json.dumps({"repr": repr(value), "pickle": pickled})


def _dumps(value: object, *, exact: bool) -> str:
    document: str = celery_json.dumps(value)
    read_back = celery_json.loads(document)
    if exact:
        _compare(value, read_back)
    return document


def _compare(given: Any, read_back: Any) -> None:
    """By type, since a registered class need not define equality."""
    if type(given) is not type(read_back):
        raise TypeError(f"a {type(given).__name__} would arrive as a {type(read_back).__name__}")
    if isinstance(given, dict):
        _compare([*given, *given.values()], [*read_back, *read_back.values()])
    elif isinstance(given, list):
        for pair in zip(given, read_back, strict=True):
            _compare(*pair)
