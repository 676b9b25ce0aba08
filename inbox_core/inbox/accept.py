"""Stores messages, and tells new ones from duplicates and conflicts."""

import time
from typing import Any

import msgspec

from inbox_core.db.executor import Executor, Statement
from inbox_core.errors import Contended, IdentityConflict, InboxError
from inbox_core.inbox.entry import Entry
from inbox_core.inbox.message import Receipt
from inbox_core.status import Status

Result = Receipt | InboxError

# How long one call waits, in all, for other transactions that hold its identities.
_PATIENCE = 5.0

_ACCEPT = Statement("SELECT {schema}.accept(%s::jsonb, %s)")
_encode = msgspec.json.Encoder().encode


def store(
    executor: Executor, entries: list[Entry], lock_timeout: str | None = None
) -> list[Result]:
    [(answers,)] = executor.run(_ACCEPT, _encode(entries).decode(), lock_timeout)
    return list(map(_result, entries, msgspec.json.decode(answers)))


class PatientStore:
    """Commits entries, working round any whose identity an open transaction holds."""

    def __init__(self) -> None:
        self._waited = 0.0
        self._held_keys: set[tuple[str, str, str | None]] = set()

    def __call__(self, executor: Executor, entries: list[Entry]) -> list[Result]:
        is_single = len(entries) == 1
        try:
            self._keep_order(entries)
            return self._store(executor, entries, _PATIENCE if is_single else 0.2)
        except Contended as error:
            if is_single:
                if (entry := entries[0]).key is not None:
                    self._held_keys.add((entry.consumer, entry.tenant, entry.key))
                return [error]
        half = len(entries) // 2
        return self(executor, entries[:half]) + self(executor, entries[half:])

    def _keep_order(self, entries: list[Entry]) -> None:
        if self._held_keys and any(
            (e.consumer, e.tenant, e.key) in self._held_keys for e in entries
        ):
            raise Contended("another open transaction holds an earlier message of the same key")

    def _store(self, executor: Executor, entries: list[Entry], seconds: float) -> list[Result]:
        began_at = time.monotonic()
        seconds = max(min(seconds, _PATIENCE - self._waited), 0.01)
        try:
            return store(executor, entries, f"{seconds * 1000:.0f}")
        except Contended:
            self._waited += time.monotonic() - began_at
            raise


def _result(entry: Entry, answer: Any) -> Result:
    if type(answer) is int:
        return Receipt(answer, False, Status.PENDING if entry.key is None else Status.QUEUED)
    id, status, same_content = answer
    if same_content:
        return Receipt(id, True, Status(status))
    return IdentityConflict(
        f"message {entry.message_id!r} from {entry.source!r} was accepted before, as receipt {id},"
        " with another type, version or payload"
    )
