"""Looks after the connections that Django opens in our threads, where no request ever ends.

It does nothing, and imports nothing, in an application that doesn't use Django.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def django_connections() -> list[Any]:
    """This thread's."""
    module = sys.modules.get("django.db")
    if module is None or not sys.modules["django.conf"].settings.configured:
        return []
    return list(module.connections.all(initialized_only=True))


@contextmanager
def tending_django_connections() -> Iterator[None]:
    """As Django does round a request: close those that are broken or past `CONN_MAX_AGE`."""
    _close_old()
    try:
        yield
    finally:
        _close_old()


def _close_old() -> None:
    for connection in django_connections():
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
