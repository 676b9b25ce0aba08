"""Sorts a claim's messages into those that may share a transaction, and calls their handlers."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import msgspec

import inbox_core.tracing as tracing
from inbox_core.errors import InvalidPayload, UnknownType
from inbox_core.inbox.context import Claimed, Context, handling
from inbox_core.inbox.handlers import Handler
from inbox_core.inbox.transaction import HandlerTransaction, Transactions
from inbox_core.lifecycle.callables import refuse_unrun
from inbox_core.lifecycle.claim import Job, logger
from inbox_core.lifecycle.failure import loggable

Failures = dict[int, BaseException]

_NO_SPAN = nullcontext()


class Call(msgspec.Struct, frozen=True, gc=False):
    job: Job
    message: Claimed
    handler: Handler | None


def units(calls: Iterable[Call]) -> list[list[Call]]:
    """Each unit has one handler and one tenant. Running them in turn keeps every key's order."""
    found: list[list[Call]] = []
    filling: dict[tuple[Handler | None, str | None], int] = {}
    latest_of_key: dict[object, int] = {}
    for call in calls:
        job, message, handler = call.job, call.message, call.handler
        at = filling.get((handler, message.tenant), -1)
        is_full = at < 0 or handler is None or len(found[at]) == handler.size
        if is_full or (job.key and latest_of_key.get(job.key, at) > at):
            at = filling[handler, message.tenant] = len(found)
            found.append([])
        found[at].append(call)
        if job.key:
            latest_of_key[job.key] = at
    return found


def invoke(
    consumer: str,
    calls: Sequence[Call],
    transactions: Transactions,
    keep: Callable[[bool], None],
) -> Failures:
    """Call the handler once, and `keep` its writes. If single items fail, nothing is kept.

    `keep` is told whether the application's listeners are waiting to hear of a commit.
    """
    first, handler = calls[0].message, calls[0].handler
    if handler is None:
        raise UnknownType(
            f"consumer {consumer!r} has no handler for type {first.type!r},"
            f" version {first.version}, from {first.source!r}"
        )
    messages, read = [call.message for call in calls], handler.read
    payloads, failures = [], Failures()
    for message in messages:
        try:
            payloads.append(read(message.payload))
        except InvalidPayload as error:
            failures[message.id] = error
    if failures:
        return failures

    transaction = HandlerTransaction(transactions)
    context = Context(consumer, messages, transaction, handler.is_batch)
    handling.set(context)
    try:
        with _span(consumer, messages):
            argument = payloads if handler.is_batch else payloads[0]
            refuse_unrun(handler.function(argument, context), handler.name)
            if not context.failures:
                transaction.commit(keep)
    except Exception as error:
        if not transaction.committed:
            raise
        logger.error("%d is completed, but a listener raised\n%s", first.id, loggable(error))
    finally:
        handling.set(None)
        transaction.close()
    return context.failures


def _span(consumer: str, messages: Sequence[Claimed]) -> AbstractContextManager[object]:
    if not tracing.current.is_on:
        return _NO_SPAN
    headers = [json.loads(message.headers or "{}") for message in messages]
    return tracing.current.span("handle", consumer, messages[0].type, headers)
