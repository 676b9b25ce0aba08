"""Notices PgBouncer and its kind, which may give each transaction another server connection."""

from typing import Any

import psycopg

_KEY = "celery-inbox is behind a pooler"


def notice_pooler(driver: psycopg.Connection[Any], notes: dict[Any, Any]) -> bool:
    """Whether the connection is behind one. If so, it stops preparing statements.

    It asks once, and keeps the answer in `notes`, which must last as long as the connection.
    """
    if _KEY not in notes:
        # A pooler makes up the process id that it announces.
        with driver.lock:
            result = driver.pgconn.exec_(b"SELECT pg_backend_pid()")
        if not result.ntuples:
            raise psycopg.OperationalError(result.get_error_message())
        notes[_KEY] = result.get_value(0, 0) != b"%d" % driver.pgconn.backend_pid
        if notes[_KEY]:
            driver.prepare_threshold = None
    return bool(notes[_KEY])
