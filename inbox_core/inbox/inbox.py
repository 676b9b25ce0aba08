"""The inbox, as applications use it."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TypeVar, cast

from sqlalchemy.orm import sessionmaker

from inbox_core.admin.inbox import InboxAdmin
from inbox_core.content.entry import chunks
from inbox_core.content.names import checked
from inbox_core.content.patterns import checked_pattern
from inbox_core.db.database import Database, Source
from inbox_core.db.executor import Executor
from inbox_core.db.transaction import Transaction
from inbox_core.errors import BatchError, InboxError, InvalidSetting
from inbox_core.inbox.accept import PatientStore, Result, store
from inbox_core.inbox.consumer import Consumer
from inbox_core.inbox.entry import Entry, entry_for, entry_or_error
from inbox_core.inbox.handlers import Handler
from inbox_core.inbox.message import DEFAULT_CONSUMER, Message, Receipt
from inbox_core.inbox.session import session_factory
from inbox_core.lifecycle.policy import Policy
from inbox_core.options import Duration, count, seconds

F = TypeVar("F", bound=Callable[..., object])


class Inbox:
    """Accepts messages at least once, and commits their handlers' effects exactly once."""

    def __init__(
        self,
        db: Database | Source,
        *,
        lease: Duration = 15,
        timeout: Duration = 60,
        max_attempts: int = 15,
        retry_base: Duration = 1,
        retry_max: Duration = 600,
        unknown_grace: Duration = 600,
        session: sessionmaker[Any] | None = None,
    ) -> None:
        self.db = Database.of(db)
        self.admin = InboxAdmin(self.db)
        self.consumers: dict[str, Consumer] = {}
        self._lease = seconds("lease", lease, least=0.2)
        self._policy = Policy().overridden(
            timeout=timeout,
            max_attempts=max_attempts,
            retry_base=retry_base,
            retry_max=retry_max,
            unknown_grace=unknown_grace,
        )
        self._sessions = session_factory(session)

    def handler(
        self,
        type: str,
        *,
        consumer: str = DEFAULT_CONSUMER,
        version: int = 1,
        source: str | None = None,
        timeout: Duration | None = None,
        max_attempts: int | None = None,
        retry_base: Duration | None = None,
        retry_max: Duration | None = None,
    ) -> Callable[[F], F]:
        """Register `def f(payload, ctx)` for a type, `"prefix.*"` or `"*"`."""
        pattern = checked_pattern(type)
        consumer = checked("consumer", consumer, error=InvalidSetting)
        version = count("version", version)
        source = source if source is None else checked("source", source, error=InvalidSetting)
        policy = self._policy.overridden(
            timeout=timeout, max_attempts=max_attempts, retry_base=retry_base, retry_max=retry_max
        )

        def register(function: F) -> F:
            handler = Handler(function, policy)
            if consumer not in self.consumers:
                lane = Consumer(consumer, self._lease, self._policy, self._sessions)
                self.consumers[consumer] = lane
            self.consumers[consumer].handlers.add(pattern, version, source, handler)
            return function

        return register

    def accept(self, message: Message, tx: Transaction | None = None) -> Receipt:
        """Store a message. It is committed on return or, with `tx`, when that commits."""
        entries = [entry_for(message)]
        if tx is None:
            with self.db.connect() as link:
                [result] = PatientStore()(link, entries)
        else:
            [result] = store(self.db.join(tx), entries)
        if isinstance(result, InboxError):
            raise result
        return result

    def accept_many(
        self, messages: Iterable[Message], tx: Transaction | None = None
    ) -> list[Receipt]:
        """Store every good message, then raise `BatchError` if any was refused."""
        results: list[Result] = []
        put: Callable[[Executor, list[Entry]], list[Result]]
        put = PatientStore() if tx is None else store
        for chunk in chunks(map(entry_or_error, messages), lambda it: getattr(it, "size", 0)):
            stored: list[Result] = []
            if entries := [item for item in chunk if type(item) is Entry]:
                with ExitStack() as held:
                    on = held.enter_context(self.db.connect()) if tx is None else self.db.join(tx)
                    stored = put(on, entries)[::-1]
            results += [item if isinstance(item, InboxError) else stored.pop() for item in chunk]
        if any(type(result) is not Receipt for result in results):
            raise BatchError(results)
        return cast(list[Receipt], results)

    def check_handlers(self) -> None:
        """Raise `InvalidSetting` if a handler's payload annotation can't be used."""
        for consumer in self.consumers.values():
            for handler in consumer.handlers:
                handler.read  # noqa: B018
