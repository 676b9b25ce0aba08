"""A pooled connection that we drive ourselves: one round trip a statement, and bounded waits."""

import select
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, cast

import psycopg
import sqlalchemy as sa
from psycopg import errors
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.rows import tuple_row

from inbox_core.db.executor import Row, Statement, in_schema
from inbox_core.db.pooler import notice_pooler
from inbox_core.db.schema import MIGRATE_COMMAND
from inbox_core.db.watchdog import hang_up, watchdog
from inbox_core.errors import Contended, SchemaMismatch, Unavailable

TIMEOUT = 10.0

_FIRST_USED = "celery-inbox first used it at"
# When a connection last went silent. Those pooled before then may all be, at a time-out each.
_silence_at = 0.0


class Link:
    """An `Executor` whose statements each commit at once."""

    def __init__(self, pooled: sa.PoolProxiedConnection, schema: str) -> None:
        self.schema = schema
        self.pooled = pooled
        self.driver = cast(psycopg.Connection[Any], self.pooled.driver_connection)
        self._restore = self.driver.autocommit, self.driver.read_only
        self._cursor = psycopg.Cursor(self.driver, row_factory=tuple_row)
        self.adapters = self._cursor.adapters
        self.is_behind_pooler = False
        self.backend = self.driver.pgconn.backend_pid
        self._ending = threading.RLock()
        self._cut = self._closed = False

    @classmethod
    def from_pool(cls, pool: sa.Pool, schema: str) -> Self:
        return cls(_checkout(pool), schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def broken(self) -> bool:
        return self._cut or self.driver.closed

    @property
    def idle(self) -> bool:
        """Whether it works and has no transaction open."""
        return not self._cut and self.driver.pgconn.transaction_status == TransactionStatus.IDLE

    @property
    def is_waiting(self) -> bool:
        """Whether a statement has been sent and its answer not yet read."""
        return not self._cut and self.driver.pgconn.transaction_status == TransactionStatus.ACTIVE

    @property
    def aborted(self) -> bool:
        return self.driver.pgconn.transaction_status == TransactionStatus.INERROR

    def run(self, statement: Statement, *parameters: object, timeout: float = TIMEOUT) -> list[Row]:
        with self._bounded(timeout):
            self._prepare()
            self._cursor.execute(in_schema(statement, self.schema), parameters or None)
            return self._cursor.fetchall() if self._cursor.rownumber is not None else []

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Inside it, what is `run` commits together."""
        with self._bounded(TIMEOUT):
            self._prepare()
            self.begin()
        yield
        with self._bounded(TIMEOUT):
            self.commit()

    def begin(self, script: bytes = b"") -> None:
        """Open a transaction, and `send` the script in it."""
        self.send(b"BEGIN READ WRITE;" + script)

    def commit(self, last: bytes = b"", then: bytes | None = None) -> None:
        """`send` the last script and commit. With `then`, open the next transaction with that."""
        self.send(last + (b"COMMIT;" if then is None else b"COMMIT AND CHAIN;" + then))

    def hand_over(self) -> None:
        """Before a handler gets the driver: any transaction that it opens itself is read-only."""
        self.driver.autocommit, self.driver.read_only = False, True

    def send(self, script: bytes) -> None:
        """Run several statements in one round trip, below psycopg's handling of transactions.

        Only `cut` ends the wait, so the caller must be under a time-out.
        """
        with self.driver.lock:
            result = self.driver.pgconn.exec_(script)
        if result.status == ExecStatus.FATAL_ERROR:
            if self.driver.closed:
                raise psycopg.OperationalError(result.get_error_message())
            raise errors.error_from_result(result)

    def rollback(self) -> None:
        """End any open transaction, if need be by cutting the connection."""
        if not self.idle and not self.broken:
            watchdog.set(self.give_up, TIMEOUT)
            try:
                self._roll_back()
            except psycopg.Error:
                self.cut()
            finally:
                watchdog.clear(self.give_up)

    def cut(self) -> None:
        """From any thread: fail what is waiting on the connection, and everything after it."""
        with self._ending:
            if self._closed:
                return
            self._cut = True
            hang_up(self.driver)

    def give_up(self) -> None:
        """`cut` a connection that doesn't answer, and stop trusting those that wait in pools."""
        global _silence_at
        _silence_at = time.monotonic()
        self.cut()

    def abandon(self) -> None:
        """From any thread: cut it and free its place in the pool, though its owner is stuck."""
        with self._ending:
            if self._closed:
                return
            self._cut = True
            with suppress(psycopg.Error):  # A server sees a closed socket only between statements.
                self.driver.cancel_safe(timeout=1)
            self.cut()
            if self.pooled.is_valid:
                self.pooled.detach()

    def close(self) -> None:
        self.rollback()
        with self._ending:
            self._closed = True
        if not self.idle:
            if self.pooled.is_valid:
                self.pooled.invalidate()
            return
        self._cursor.close()
        autocommit, read_only = self._restore
        if self.driver.autocommit != autocommit:
            self.driver.autocommit = autocommit
        if self.driver.read_only != read_only:
            self.driver.read_only = read_only
        self.pooled.close()

    def _roll_back(self) -> None:
        self.driver.rollback()

    def _prepare(self) -> None:
        self.is_behind_pooler = notice_pooler(self.driver, self.pooled.info)
        if not self.driver.autocommit:
            self.driver.autocommit = True

    @contextmanager
    def _bounded(self, timeout: float) -> Iterator[None]:
        watchdog.set(self.give_up, timeout)
        try:
            yield
        except (errors.LockNotAvailable, errors.DeadlockDetected) as error:
            raise Contended("another open transaction holds the same message") from error
        except (psycopg.OperationalError, errors.ReadOnlySqlTransaction) as error:
            cause = f"no answer within {timeout:g} s" if self._cut else str(error).splitlines()[0]
            raise Unavailable(f"the database is unavailable: {cause}") from error
        except (errors.InvalidSchemaName, errors.UndefinedTable) as error:
            raise SchemaMismatch(
                f"schema {self.schema} is missing or damaged: run `{MIGRATE_COMMAND}`"
            ) from error
        finally:
            watchdog.clear(self.give_up)


def _checkout(pool: sa.Pool) -> sa.PoolProxiedConnection:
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
