"""A test's open transaction, lent to the database: what we commit, the test can still roll back."""

import threading

import psycopg
import sqlalchemy as sa
from psycopg import sql
from psycopg.pq import TransactionStatus

from inbox_core.db.executor import Row, Statement
from inbox_core.db.link import TIMEOUT, Bounded, Link
from inbox_core.db.transaction import Joined
from inbox_core.errors import InvalidSetting, Unavailable

SYNCHRONOUS_ONLY = (
    "handlers can run only in a synchronous psycopg transaction: for any other, let the test"
    " commit, in a database of its own"
)

# What SET LOCAL changes outlives a released savepoint. We set the first two, and handlers the rest.
_SETTINGS = ("application_name", "lock_timeout", "statement_timeout", "search_path", "role")

_OPEN = Statement("SELECT true")
_READ_SETTINGS = Statement("SELECT name, current_setting(name, true) FROM unnest(%s::text[]) name")
# As a commit would, it checks the deferred constraints; but they stay deferred for the test.
_CHECK = b"""SAVEPOINT celery_inbox_check; SET CONSTRAINTS ALL IMMEDIATE;
ROLLBACK TO celery_inbox_check;"""
_SAVEPOINT = b"SAVEPOINT celery_inbox_loan;"
_RELEASE = b"RELEASE celery_inbox_loan;"
_UNDO = b"ROLLBACK TO celery_inbox_loan;" + _RELEASE


class Loan:
    """`settings` names those that are put back wherever a commit would have ended them."""

    def __init__(self, tx: Joined, schema: str) -> None:
        driver = tx.driver
        if not isinstance(driver, psycopg.Connection):
            raise InvalidSetting(SYNCHRONOUS_ONLY)
        if driver.info.transaction_status == TransactionStatus.IDLE:
            tx.run(_OPEN)  # Libraries put BEGIN off until the first statement.
        self.settings = set(_SETTINGS)
        self.turn = threading.RLock()
        self._driver = driver
        self._pooled = sa.StaticPool(lambda: driver, reset_on_return=None).connect()  # type: ignore[arg-type]
        self._schema = schema

    def link(self) -> Link:
        if self._driver.closed or self._pooled.is_detached:
            raise Unavailable("the test's connection is closed, and its transaction is lost")
        status = self._driver.info.transaction_status
        if status == TransactionStatus.IDLE:
            raise InvalidSetting(
                "the lent transaction has ended: lend a Connection, and let the test commit only"
                ' through a Session(connection, join_transaction_mode="create_savepoint")'
            )
        if status == TransactionStatus.INERROR:
            raise InvalidSetting("an earlier database error has aborted the lent transaction")
        return _LentLink(self, self._pooled, self._schema)


class _LentLink(Link):
    """Its transactions are savepoints."""

    def __init__(self, loan: Loan, pooled: sa.PoolProxiedConnection, schema: str) -> None:
        super().__init__(pooled, schema)
        self._loan = loan
        self._is_open = False
        self._put_back = b""

    @property
    def idle(self) -> bool:
        return not self.broken and not self._is_open

    def run(self, statement: Statement, *parameters: object, timeout: float = TIMEOUT) -> list[Row]:
        """A statement that would have committed by itself can't abort the test's transaction."""
        if not self.idle:
            return super().run(statement, *parameters, timeout=timeout)
        with self._loan.turn:  # Two threads' savepoints would release each other.
            try:
                with Bounded(self, timeout):
                    self.begin()
                rows = super().run(statement, *parameters, timeout=timeout)
                with Bounded(self, timeout):
                    self.send(self._put_back + _RELEASE)
                self._is_open = False
                return rows
            finally:
                self.rollback()

    def begin(self, script: bytes = b"") -> None:
        settings = self.cursor.execute(_READ_SETTINGS, [list(self._loan.settings)]).fetchall()
        self._put_back = b"".join(
            sql.SQL("SELECT set_config({}, {}, true);").format(*it).as_bytes(self.driver)
            for it in settings
        )
        self._is_open = True
        self.send(_SAVEPOINT + script)

    def commit(self, last: bytes = b"", then: bytes | None = None) -> None:
        following = b"" if then is None else _SAVEPOINT + then
        self.send(last + _CHECK + self._put_back + _RELEASE + following)
        self._is_open = then is not None

    def hand_over(self) -> None:
        """The connection's settings are the test's."""

    def close(self) -> None:
        self.rollback()

    _prepare = hand_over

    def _roll_back(self) -> None:
        self.send(_UNDO)
        self._is_open = False
