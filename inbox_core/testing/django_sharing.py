"""Shows a Django `TestCase`'s uncommitted rows to the thread that handlers run in."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from inbox_core.db.django_connections import django_connections
from inbox_core.inbox.stray_writes import guard_connection


def connections_in_test_case() -> list[Any]:
    """Those of this thread's that a `TestCase` will roll back."""
    return [
        connection
        for connection in django_connections()
        if any(block._from_testcase for block in connection.atomic_blocks)
    ]


@contextmanager
def using(shared: list[Any]) -> Iterator[None]:
    """Make another thread's connections this one's, while that thread waits."""
    with ExitStack() as stack:
        for connection in shared:
            connections, alias = sys.modules["django.db"].connections, connection.alias
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
            stack.callback(connections.__setitem__, alias, connections[alias])
            connections[alias] = connection
            guard_connection(connection)  # What a worker would refuse mustn't pass a test.
        yield
