"""A consumer: the lane whose work is calling handlers."""

import inspect
from collections.abc import Callable

import sqlalchemy as sa

from inbox_core.db.executor import Statement
from inbox_core.errors import InvalidSetting, UnknownType
from inbox_core.inbox.context import Claimed, Context
from inbox_core.inbox.handlers import Handler, Handlers
from inbox_core.inbox.session import HandlerSession
from inbox_core.inbox.transaction import HandlerTransaction, Transactions
from inbox_core.lifecycle.claim import Claim, Job, id_array, logger
from inbox_core.lifecycle.failure import loggable
from inbox_core.lifecycle.lane import Lane
from inbox_core.lifecycle.policy import Policy

_CLAIMED = Statement("SELECT * FROM {schema}.claimed_messages(%s::bigint[])")


def lane_of(consumer: str) -> str:
    return f"inbox:{consumer}"


class Consumer(Lane):
    def __init__(
        self,
        consumer: str,
        lease: float,
        policy: Policy,
        sessions: Callable[[sa.Connection], HandlerSession],
    ) -> None:
        super().__init__(lane_of(consumer), lease)
        self.consumer = consumer
        self.handlers = Handlers()
        self._policy = policy
        self._sessions = sessions

    @property
    def longest_timeout(self) -> float:
        return max(handler.policy.timeout for handler in self.handlers)

    def work(self, claim: Claim) -> None:
        rows = {row[0]: Claimed(*row) for row in claim.run(_CLAIMED, id_array(claim.ids))}
        if len(rows) < len(claim.ids):
            return  # We stalled past the lease, and others have finished some of them.
        transactions = Transactions(claim, self._sessions)
        for id in claim.ids:
            message = rows.pop(id)
            handler = self.handlers.find(message.type, message.version, message.source)
            policy = handler.policy if handler else self._policy
            job = Job(id, message.attempt, message.waited, message.type, policy)
            if not claim.start([job]):
                return
            try:
                self._handle(handler, message, transactions, has_next=bool(rows))
            except BaseException as error:
                claim.failed(job, error)
            else:
                claim.completed([job])

    def _handle(
        self, handler: Handler | None, message: Claimed, transactions: Transactions, has_next: bool
    ) -> None:
        if handler is None:
            raise UnknownType(
                f"consumer {self.consumer!r} has no handler for type {message.type!r},"
                f" version {message.version}, from {message.source!r}"
            )
        payload = handler.read(message.payload)
        transaction = HandlerTransaction(transactions)
        try:
            result = handler.function(payload, Context(self.consumer, message, transaction))
            if result is not None and (inspect.isawaitable(result) or inspect.isgenerator(result)):
                raise InvalidSetting(f"handler {handler.name} returned before it had run")
            transaction.complete(message.id, then_begin=has_next)
        except Exception as error:
            if not transaction.committed:
                raise
            logger.error("%d is completed, but a listener raised\n%s", message.id, loggable(error))
        finally:
            transaction.close()
