"""A test's open transaction, lent to the database: what we commit, the test can still roll back."""

import psycopg
import sqlalchemy as sa
from psycopg.pq import TransactionStatus

from inbox_core.db.executor import Statement
from inbox_core.db.link import Link
from inbox_core.db.transaction import Joined
from inbox_core.errors import InvalidSetting

_OPEN = Statement("SELECT true")


class Loan:
    def __init__(self, tx: Joined, schema: str) -> None:
        driver = tx.driver
        if not isinstance(driver, psycopg.Connection):
            raise InvalidSetting(
                "handlers can run only in a synchronous psycopg transaction: for any other, let"
                " the test commit, in a database of its own"
            )
        if driver.info.transaction_status == TransactionStatus.IDLE:
            tx.run(_OPEN)  # Libraries put BEGIN off until the first statement.
        self._pooled = sa.StaticPool(lambda: driver, reset_on_return=None).connect()  # type: ignore[arg-type]
        self._schema = schema

    def link(self) -> Link:
        return _LentLink(self._pooled, self._schema)


class _LentLink(Link):
    """Its transactions are savepoints."""

    BEGIN = "SAVEPOINT celery_inbox_loan;"
    # As a commit would, it checks the deferred constraints; but they stay deferred for the test.
    COMMIT = (
        "SAVEPOINT celery_inbox_check; SET CONSTRAINTS ALL IMMEDIATE;"
        "ROLLBACK TO celery_inbox_check; RELEASE celery_inbox_loan;"
    )
    CHAIN = COMMIT + BEGIN

    _is_open = False

    @property
    def idle(self) -> bool:
        return not self.broken and not self._is_open

    def begin(self, script: bytes = b"") -> None:
        self._is_open = True
        self.send(self.BEGIN.encode() + script)

    def commit(self, last: bytes = b"", then: bytes | None = None) -> None:
        super().commit(last, then)
        self._is_open = then is not None

    def hand_over(self) -> None:
        """The connection's settings are the test's."""

    def close(self) -> None:
        self.rollback()
        self._cursor.close()

    _prepare = hand_over

    def _roll_back(self) -> None:
        self.send(b"ROLLBACK TO celery_inbox_loan; RELEASE celery_inbox_loan;")
        self._is_open = False
