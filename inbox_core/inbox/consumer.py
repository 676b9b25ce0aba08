"""A consumer: the lane whose work is calling handlers."""

from collections.abc import Callable

import sqlalchemy as sa

from inbox_core.db.executor import Statement
from inbox_core.errors import UnknownType
from inbox_core.inbox.context import Claimed, Context, handling
from inbox_core.inbox.handlers import Handler, Handlers
from inbox_core.inbox.session import HandlerSession
from inbox_core.inbox.transaction import HandlerTransaction, Transactions
from inbox_core.lifecycle.callables import refuse_unrun
from inbox_core.lifecycle.claim import Claim, Job, logger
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
        messages = list(map(Claimed._make, claim.load(_CLAIMED)))
        transactions = Transactions(claim, self._sessions)
        for message in messages:
            handler = self.handlers.find(message.type, message.version, message.source)
            policy = handler.policy if handler else self._policy
            job = Job(message.id, message.attempt, message.waited, message.type, policy)
            if not claim.start([job]):
                return
            try:
                self._handle(handler, message, transactions, has_next=message is not messages[-1])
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
            context = Context(self.consumer, message, transaction)
            handling.set(context)
            refuse_unrun(handler.function(payload, context), handler.name)
            transaction.complete(message.id, then_begin=has_next)
        except Exception as error:
            if not transaction.committed:
                raise
            logger.error("%d is completed, but a listener raised\n%s", message.id, loggable(error))
        finally:
            handling.set(None)
            transaction.close()
