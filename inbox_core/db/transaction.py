"""Runs our statements inside a caller's transaction, of whichever library."""

from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from sqlalchemy.orm import Session, scoped_session

from inbox_core.db.executor import Executor, Row, Statement, in_schema
from inbox_core.errors import InvalidSetting

Transaction = Session | scoped_session[Any] | sa.Connection | psycopg.Connection[Any]
Address = tuple[str | None, int, str | None]


def joined(tx: Transaction, schema: str) -> tuple[Executor, Address]:
    """Database errors reach the caller as that library's own: the transaction is the caller's."""
    if isinstance(tx, Session | scoped_session):
        tx = tx.connection()
    executor: Executor
    driver: Any
    if isinstance(tx, sa.Connection):
        executor, driver = _SqlAlchemy(tx, schema), tx.connection.driver_connection
    elif isinstance(tx, psycopg.Connection):
        executor, driver = _Psycopg(tx, schema), tx
    else:
        raise InvalidSetting(
            f"tx must be a Session, a Connection or a psycopg connection, not {type(tx).__name__}"
        )
    _refuse_autocommit(driver)
    info = driver.info
    return executor, (info.host, info.port, info.dbname)


def _refuse_autocommit(connection: Any) -> None:
    if connection.autocommit and connection.info.transaction_status == TransactionStatus.IDLE:
        raise InvalidSetting(
            "tx is in autocommit mode, so there is no transaction to join and a rollback would"
            " undo nothing: open a transaction first"
        )


class _SqlAlchemy:
    def __init__(self, connection: sa.Connection, schema: str) -> None:
        self._connection = connection
        self._schema = schema

    def run(self, statement: Statement, *parameters: object) -> list[Row]:
        try:
            result = self._connection.exec_driver_sql(
                in_schema(statement, self._schema), parameters
            )
        except sa.exc.StatementError as error:
            error.hide_parameters = True
            raise
        return [tuple(row) for row in result]


class _Psycopg:
    def __init__(self, connection: psycopg.Connection[Any], schema: str) -> None:
        self._connection = connection
        self._schema = schema

    def run(self, statement: Statement, *parameters: object) -> list[Row]:
        # The caller's own cursor and row factories may speak another dialect.
        with psycopg.Cursor(self._connection, row_factory=tuple_row) as cursor:
            return cursor.execute(in_schema(statement, self._schema), parameters).fetchall()
