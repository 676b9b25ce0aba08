"""Lets the synchronous code run in an asyncio transaction, as SQLAlchemy's own does: in a greenlet.

Nothing here imports greenlet before it is needed, since it is an extra.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import psycopg
from psycopg.rows import tuple_row
from sqlalchemy.util.concurrency import await_, greenlet_spawn, in_greenlet

from inbox_core.db.executor import Row, Statement, in_schema
from inbox_core.db.transaction import Joined, Transaction, address_of
from inbox_core.errors import InvalidSetting

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

T = TypeVar("T")
AsyncTransaction: TypeAlias = (
    "AsyncSession | async_scoped_session[Any] | AsyncConnection | psycopg.AsyncConnection[Any]"
)


async def within(tx: object, schema: str, function: Callable[[Transaction], T]) -> T:
    """Call `function` with `tx` in its synchronous form, whose statements yield to the loop."""
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

    if isinstance(tx, async_scoped_session):
        tx = tx()
    if isinstance(tx, AsyncSession):
        return await tx.run_sync(function)
    if isinstance(tx, AsyncConnection):
        return await tx.run_sync(function)
    if isinstance(tx, psycopg.AsyncConnection):
        return await greenlet_spawn(function, _AsyncPsycopg(tx, schema))
    raise InvalidSetting(
        f"tx must be an AsyncSession or an AsyncConnection, not {type(tx).__name__}"
    )


def off_the_loop(function: Callable[[], T]) -> T:
    """Call a function that blocks. Under `within`, that takes a thread."""
    if "greenlet" in sys.modules and in_greenlet():
        return await_(asyncio.to_thread(function))
    return function()


class _AsyncPsycopg(Joined):
    def __init__(self, connection: psycopg.AsyncConnection[Any], schema: str) -> None:
        self.driver = connection
        self.address = address_of(connection)
        self._schema = schema

    def run(self, statement: Statement, *parameters: object) -> list[Row]:
        cursor = psycopg.AsyncCursor(self.driver, row_factory=tuple_row)
        await_(cursor.execute(in_schema(statement, self._schema), parameters, prepare=False))
        return await_(cursor.fetchall())
