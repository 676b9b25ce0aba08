"""The database that the inbox lives in."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from psycopg import IsolationLevel

from inbox_core.db import schema as schemas
from inbox_core.db.engines import capacity, engine_from
from inbox_core.db.executor import Executor, Row, Statement
from inbox_core.db.link import Link
from inbox_core.db.transaction import Address, Transaction, joined
from inbox_core.errors import InvalidSetting

Source = str | sa.URL | sa.Engine | Callable[[], str | sa.URL | sa.Engine]

_MIGRATION_TIMEOUT = 24 * 3600
_WHICH = Statement("SELECT extract(epoch FROM pg_postmaster_start_time()), current_database()")
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


class Database:
    """A PostgreSQL database and our schema in it. Safe to use across threads and forks.

    `source` is a URL, an Engine, or a callable that gives either on first use.
    """

    _spare_pool: sa.Pool | None
    _seats: threading.Semaphore | None

    def __init__(self, source: Source, schema: str = "inbox") -> None:
        self.schema = schemas.checked_name(schema)
        self._source = source
        self._engine = None if callable(source) else engine_from(source)
        self._checked = False
        self._addresses: set[Address] = set()
        self.reserve: Executor = _Reserve(self)
        self._start_process()
        _databases.add(self)

    @classmethod
    def of(cls, db: "Database | Source") -> "Database":
        return db if isinstance(db, Database) else cls(db)

    def __repr__(self) -> str:
        url = self._engine and self._engine.url.set(query={})
        return f"Database({url or '...'}, schema={self.schema!r})"

    @property
    def engine(self) -> sa.Engine:
        if self._pid != os.getpid():  # Some servers fork without telling Python.
            self._after_fork()
        if self._engine is None:
            with self._lock:
                if self._engine is None and callable(self._source):
                    self._engine = engine_from(self._source())
        assert self._engine is not None
        return self._engine

    def migrate(self) -> None:
        """Create or upgrade the schema. Safe to run twice, or from several processes at once."""
        with Link(self.engine.pool, self.schema) as link:
            link.run(Statement(self.migration_sql()), timeout=_MIGRATION_TIMEOUT)
            self._check(link)

    def migration_sql(self) -> str:
        """What `migrate` runs."""
        return schemas.migration_script(self.schema)

    def check(self) -> None:
        """Raise `SchemaMismatch` unless the schema is this release's."""
        self._checked = False
        self.connect(reserve=True).close()

    def connect(self, *, reserve: bool = False) -> Link:
        """A connection from the Engine's pool, or from a reserve that nothing else uses."""
        link = Link(self._spare() if reserve else self.engine.pool, self.schema)
        if not self._checked:
            try:
                self._check(link)
            except BaseException:
                link.close()
                raise
        return link

    def run(self, statement: Statement, *parameters: object) -> list[Row]:
        """Run one statement and commit it."""
        with self.connect() as link:
            return link.run(statement, *parameters)

    @contextmanager
    def begin(self) -> Iterator[sa.Connection]:
        """A transaction, even on an Engine in autocommit mode."""
        self.connect().close()  # Raises our own errors if the database is away or out of date.
        with self.engine.connect() as tx:
            tx.execution_options(isolation_level="READ COMMITTED")
            with tx.begin():
                yield tx

    def join(self, tx: Transaction) -> Executor:
        """Run statements in the caller's transaction."""
        executor, address = joined(tx, self.schema)
        if address not in self._addresses:
            url = self.engine.url
            is_ours = address == (url.host, url.port or 5432, url.database)
            if not is_ours and executor.run(_WHICH) != self.reserve.run(_WHICH):
                raise InvalidSetting(
                    f"tx is in another database than {self!r}, where nothing would look for this"
                )
            schemas.check_version(executor, self.schema)
            self._addresses.add(address)
        return executor

    @property
    def seats(self) -> threading.Semaphore:
        """One for each drain that may run at once in this process.

        One pooled connection is left over, so that handlers that want a second can't deadlock.
        """
        engine = self.engine
        with self._lock:
            if self._seats is None:
                self._seats = threading.Semaphore(max(1, capacity(engine) - 1))
            return self._seats

    def _spare(self) -> sa.Pool:
        engine = self.engine
        with self._lock:
            if self._spare_pool is None:
                self._spare_pool = engine.pool.recreate()
            return self._spare_pool

    def _check(self, link: Link) -> None:
        [(default,)] = link.run(Statement("SHOW default_transaction_isolation"))
        chosen = link.driver.isolation_level or IsolationLevel.READ_COMMITTED
        for level in default, chosen.name.lower().replace("_", " "):
            if level != "read committed":
                raise InvalidSetting(
                    f"the connection's isolation level is {level}, under which a handler's"
                    " transaction can't see its lease being renewed: give the inbox an Engine, a"
                    " role or a URL whose level is read committed"
                )
        schemas.check_version(link, self.schema)
        self._checked = True

    def _start_process(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._spare_pool = None
        self._seats = None

    def _after_fork(self) -> None:
        """Forget the parent's connections without closing them: they are still its own."""
        self._start_process()
        if self._engine is not None:
            self._engine.dispose(close=False)


class _Reserve:
    """Runs each statement on a connection borrowed from the reserve."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def run(self, statement: Statement, *parameters: object) -> list[Row]:
        with self._db.connect(reserve=True) as link:
            return link.run(statement, *parameters)


def _after_fork() -> None:
    for database in _databases:
        database._after_fork()


os.register_at_fork(after_in_child=_after_fork)
