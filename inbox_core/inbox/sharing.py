"""Accepts for an event loop: the calls that arrive during one commit share the next."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import NamedTuple

from inbox_core.content.entry import chunks
from inbox_core.errors import Contended, InboxError
from inbox_core.inbox.accept import Result
from inbox_core.inbox.entry import Entry

_THREADS = 4
# A commit that takes longer no longer holds up the next.
_SLOW_COMMIT = 0.05


class _Request(NamedTuple):
    entries: list[Entry]
    # None means that it must try again alone.
    results: asyncio.Future[list[Result] | None]

    def size(self) -> int:
        return sum(entry.size for entry in self.entries)


class SharedCommits:
    """For one inbox on one event loop. A lone request is written at once."""

    def __init__(self, store: Callable[[list[Entry], float | None], list[Result]]) -> None:
        self._store = store
        self._waiting: deque[_Request] = deque()
        self._last_size = 0
        self._writer: asyncio.Task[None] | None = None
        self._commits: set[asyncio.Future[list[Result]]] = set()
        self._shared = ThreadPoolExecutor(_THREADS, "inbox-accept")
        self._alone = ThreadPoolExecutor(_THREADS, "inbox-accept-alone")

    async def store(self, entries: list[Entry], patience: float | None = None) -> list[Result]:
        loop = asyncio.get_running_loop()
        request = _Request(entries, loop.create_future())
        self._waiting.append(request)
        self._writer = self._writer or loop.create_task(self._write())
        results = await request.results
        if results is None:
            return await loop.run_in_executor(self._alone, self._store, entries, patience)
        # A batch never waits for a held identity: its request does, by itself.
        if held := [at for at, it in enumerate(results) if isinstance(it, Contended)]:
            again = [entries[at] for at in held]
            retried = await loop.run_in_executor(self._alone, self._store, again, patience)
            for at, result in zip(held, retried, strict=True):
                results[at] = result
        return results

    async def _write(self) -> None:
        try:
            while self._waiting:
                if len(self._commits) == _THREADS:
                    await asyncio.wait(self._commits, return_when=asyncio.FIRST_COMPLETED)
                elif batch := self._take():
                    entries = [entry for request in batch for entry in request.entries]
                    commit = asyncio.get_running_loop().run_in_executor(
                        self._shared, self._store, entries, 0
                    )
                    self._commits.add(commit)
                    commit.add_done_callback(partial(self._answer, batch))
                    await asyncio.wait([commit], timeout=_SLOW_COMMIT)
        finally:
            self._writer = None

    def _take(self) -> list[_Request]:
        # Senders wait for their replies, so batches would alternate between one and all the rest.
        # Evened out, the loop reads one half while the database writes the other.
        share = (self._last_size + len(self._waiting) + 1) // 2
        self._last_size = len(next(chunks(islice(self._waiting, share), _Request.size)))
        taken = [self._waiting.popleft() for _ in range(self._last_size)]
        return [request for request in taken if not request.results.cancelled()]

    def _answer(self, batch: list[_Request], commit: asyncio.Future[list[Result]]) -> None:
        self._commits.remove(commit)
        error = commit.exception()
        results = iter(() if error else commit.result())
        for request in batch:
            own = list(islice(results, len(request.entries)))
            if request.results.cancelled():
                continue
            if isinstance(error, InboxError):
                request.results.set_result([error])
            else:  # Any other error may be one message's doing.
                request.results.set_result(None if error else own)
