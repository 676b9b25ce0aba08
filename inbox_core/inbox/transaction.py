"""The transaction that a handler is given: it commits with the completion, or not at all.

Three guards keep it so. SQLAlchemy gets a stand-in connection that doesn't pass on a commit. A held
cursor raises if a COMMIT gets through as SQL or from the driver. And any transaction that the
driver opens after ours has ended is read-only.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import sqlalchemy as sa
from psycopg import errors

from inbox_core.errors import BrokenTransaction
from inbox_core.inbox.session import HandlerSession
from inbox_core.lifecycle.claim import Claim, Job, id_array

# The name lets the reaper find this backend and end it.
_GUARD = """SET LOCAL application_name = 'celery-inbox {token}';
DECLARE celery_inbox_guard NO SCROLL CURSOR WITH HOLD FOR SELECT "{schema}".refuse_commit();"""
_COMPLETE = """CLOSE celery_inbox_guard;
CALL "{schema}".finish('{token}', '%s', 'completed');"""
# A shared transaction holds many messages' locks, so it gives way long before a deadlock is found.
_SHARED = b"SET LOCAL lock_timeout = 50;"
_SAVEPOINT = b"SAVEPOINT celery_inbox;"
_KEEP = b"RELEASE celery_inbox;" + _SAVEPOINT
_UNDO = b"ROLLBACK TO celery_inbox;"

_ENDED = "the handler {}, so none of its writes are kept"


class Transactions:
    """A claim's transactions. Each begins in the round trip that commits the one before."""

    def __init__(self, claim: Claim, sessions: Callable[[sa.Connection], HandlerSession]) -> None:
        assert claim.link is not None
        self.link = claim.link
        self._claim = claim
        self.engine = claim.db.engine
        self.sessions = sessions
        names = {"token": claim.token, "schema": claim.db.schema}
        self._guard = _GUARD.format_map(names).encode()
        self._complete = _COMPLETE.format_map(names).encode()

    def begin(self, *, shared: bool = False, savepoint: bool = False) -> None:
        script = _SHARED * shared + _SAVEPOINT * savepoint
        if self.link.idle:
            driver = self.link.driver
            driver.autocommit, driver.read_only = False, True
            script = b"BEGIN READ WRITE;" + self._guard + script
        if script:
            self.link.send(script)

    def keep(self) -> None:
        """Keep the writes since the last savepoint, and set another."""
        self.link.send(_KEEP)

    def undo(self) -> None:
        self.link.send(_UNDO)

    def rollback(self) -> None:
        self.link.rollback()

    def complete(self, jobs: Sequence[Job], has_listeners: bool = False) -> None:
        script = self._complete % id_array(job.id for job in jobs).encode()
        # Listeners mustn't run inside the next message's transaction.
        goes_on = not has_listeners and self._claim.has_more_than(len(jobs))
        script += b"COMMIT AND CHAIN;" + self._guard if goes_on else b"COMMIT;"
        try:
            self.link.send(script)
        except errors.InvalidCursorName:
            raise BrokenTransaction(_ENDED.format("ended its transaction")) from None


class HandlerTransaction:
    """One attempt's Connection and Session, each made only if the handler asks for it."""

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._stand_in = _StandIn(transactions.link.pooled)
        self._session: HandlerSession | None = None

    @cached_property
    def connection(self) -> sa.Connection:
        # A Connection that reconnected by itself would write outside the transaction.
        pooled = cast(sa.PoolProxiedConnection, self._stand_in)
        connection = _Connection(self._transactions.engine, pooled, _allow_revalidate=False)
        connection.owner = weakref.proxy(self)
        connection.begin()
        return connection

    @property
    def session(self) -> HandlerSession:
        if self._session is None:
            self._session = self._transactions.sessions(self.connection)
        return self._session

    def commit(self, keep: Callable[[bool], None]) -> None:
        """Call `keep` as SQLAlchemy's commit, so that the application's listeners see it so."""
        self._stand_in.check()
        if self._transactions.link.aborted:
            raise BrokenTransaction(
                "the handler swallowed a database error, which aborted its transaction:"
                " wrap a statement that may fail in begin_nested()"
            )
        session = self._session
        self._stand_in.on_commit = lambda: keep(bool(session and session.dispatch.after_commit))
        if self._session is not None:
            self._session.really_commit()
        elif "connection" in vars(self):
            self.connection.commit()
        else:
            self._stand_in.commit()
        if not self.committed:
            raise BrokenTransaction(_ENDED.format("ended its transaction"))

    @property
    def committed(self) -> bool:
        return self._stand_in.committed

    def close(self) -> None:
        """Make what the handler was given useless, in case it has kept it."""
        try:
            if self._session is not None:
                if not self.committed:
                    self._session.rollback()
                self._session.really_close()
        finally:
            self._stand_in.close()


class _Connection(sa.Connection):
    owner: HandlerTransaction

    def begin_nested(self) -> Any:
        """Through the session, or a rollback could take what that flushes in the meantime."""
        session = self.owner.session
        return super().begin_nested() if session.is_nesting else session.begin_nested()


class _StandIn:
    """What SQLAlchemy takes for its pooled connection."""

    def __init__(self, pooled: sa.PoolProxiedConnection) -> None:
        self._pooled = pooled
        self._ended_by: str | None = None
        self.on_commit: Callable[[], None] | None = None
        self.committed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pooled, name)

    def check(self) -> None:
        if self.committed:
            raise BrokenTransaction("the handler's transaction is over")
        if self._ended_by is not None:
            raise BrokenTransaction(_ENDED.format(self._ended_by))

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        self.check()
        return self._pooled.cursor(*args, **kwargs)

    def commit(self) -> None:
        if self.on_commit is None:
            self._end("tried to commit its connection")
        self.check()
        assert self.on_commit is not None
        self.on_commit()
        self.committed = True

    def rollback(self) -> None:
        self._end("rolled back")

    def close(self, transaction_reset: bool = False) -> None:
        self._end("closed its connection, or its session without a commit")

    _close_special = detach = close

    def _end(self, how: str) -> None:
        self._ended_by = self._ended_by or how
