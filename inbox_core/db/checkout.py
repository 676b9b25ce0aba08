"""Takes a connection from a pool, passing over those that have been lost."""

import select
import time
from typing import Any, cast

import psycopg
import sqlalchemy as sa

from inbox_core.errors import Unavailable

_FIRST_USED = "celery-inbox first used it at"
_silence_at = 0.0


def note_silence() -> None:
    """A connection has gone silent. Those pooled before now may all have, at a time-out each."""
    global _silence_at
    _silence_at = time.monotonic()


def checkout(pool: sa.Pool) -> sa.PoolProxiedConnection:
    try:
        while True:
            pooled = pool.connect()
            driver = cast(psycopg.Connection[Any], pooled.driver_connection)
            is_trusted = pooled.info.setdefault(_FIRST_USED, time.monotonic()) >= _silence_at
            if is_trusted and not _hung_up(driver):
                return pooled
            pooled.invalidate()
    except sa.exc.TimeoutError as error:
        raise Unavailable(
            "the database is unavailable: every pooled connection is in use"
        ) from error
    except (psycopg.OperationalError, sa.exc.OperationalError) as error:
        cause = str(getattr(error, "orig", error)).splitlines()[0]
        raise Unavailable(f"the database is unavailable: {cause}") from error


def _hung_up(driver: psycopg.Connection[Any]) -> bool:
    """An idle connection has something to read only if the server ended it. Costs no round trip."""
    if driver.closed:
        return True
    poller = select.poll()
    poller.register(driver.pgconn.socket, select.POLLIN)
    return bool(poller.poll(0))
