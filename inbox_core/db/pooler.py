"""Notices PgBouncer and its kind, which may give each transaction another server connection."""

import select
from typing import Any

import psycopg

_KEY = "celery-inbox is behind a pooler"
_TIMEOUT = 10.0


def notice_pooler(driver: psycopg.Connection[Any], notes: dict[Any, Any]) -> bool:
    """Whether the connection is behind one. If so, it stops preparing statements.

    It asks once, and keeps the answer in `notes`, which must last as long as the connection.
    """
    if _KEY not in notes:
        # A pooler makes up the process id that it announces.
        notes[_KEY] = _real_pid(driver) != b"%d" % driver.pgconn.backend_pid
        if notes[_KEY]:
            driver.prepare_threshold = None
    return bool(notes[_KEY])


def _real_pid(driver: psycopg.Connection[Any]) -> bytes | None:
    """Bounded, since a pooler with no free server lets a client in and then keeps it waiting."""
    pgconn, poller, results = driver.pgconn, select.poll(), []
    with driver.lock:
        poller.register(pgconn.socket, select.POLLIN)
        pgconn.send_query(b"SELECT pg_backend_pid()")
        while True:
            while pgconn.is_busy():
                if not poller.poll(1000 * _TIMEOUT):
                    pgconn.finish()
                    raise psycopg.OperationalError(f"no answer within {_TIMEOUT:g} s")
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                break
            results.append(result)
    if not results[0].ntuples:
        raise psycopg.OperationalError(results[0].get_error_message())
    return results[0].get_value(0, 0)
