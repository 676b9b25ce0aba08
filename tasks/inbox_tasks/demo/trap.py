"""Holds a handler between its write and its commit, so that a kill is sure to land there."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg

_LOCK_PRODUCT = "SELECT FROM products WHERE name = %s FOR UPDATE"
# Only a transaction that has written to a table holds this lock on it.
_BLOCKED_WRITER = """
    SELECT FROM pg_locks
    WHERE relation = 'invoices'::regclass AND mode = 'RowExclusiveLock'
      AND pg_backend_pid() = ANY (pg_blocking_pids(pid))
"""


@contextmanager
def trap(url: str, product: str) -> Iterator[Callable[[], bool]]:
    """Lock the product's row. Yields a test for a handler that has written and now waits for it."""
    db: psycopg.Connection[Any]
    with closing(psycopg.connect(url)) as db:
        db.execute(_LOCK_PRODUCT, [product])
        yield lambda: db.execute(_BLOCKED_WRITER).rowcount > 0
