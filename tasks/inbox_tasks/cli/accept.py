"""`accept`: stores the messages in a file."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import click

from inbox_core import BatchError, Inbox, InboxError, Message, Receipt, Unavailable
from inbox_core.content.entry import chunks
from inbox_tasks.cli import options
from inbox_tasks.cli.documents import FORM, Item, read_items
from inbox_tasks.cli.exits import Command, Exit, leave
from inbox_tasks.cli.output import progress, say, say_json, warn
from inbox_tasks.cli.scope import Scope


@click.command(cls=Command)
@click.argument("file", type=click.File("rb"))
@options.json
def accept(file: BinaryIO, json: bool) -> None:
    """Store the messages in FILE: JSON Lines or an array.

    FILE may be - for standard input. Running it again stores nothing twice.
    """
    inbox, readable = Scope.of().inbox, False
    totals = Counter(accepted=0, duplicates=0, refused=0)
    try:
        for item, result in _results(inbox, file):
            readable = readable or isinstance(item.content, Message)
            if isinstance(result, Receipt):
                totals["duplicates" if result.duplicate else "accepted"] += 1
                continue
            totals["refused"] += 1
            if json:
                say_json({item.unit: item.number, "code": result.code, "error": str(result)}, 0)
            else:
                warn(f"{item.unit} {item.number}: {result}")
    finally:
        if json:
            say_json(totals, 0)
        else:
            say(", ".join(f"{name}: {number:,}" for name, number in totals.items()))
    if totals["refused"]:
        if not readable:
            warn(f"Error: nothing in it is a message: {FORM}")
        leave(Exit.REFUSED)


def _results(inbox: Inbox, file: BinaryIO) -> Iterator[tuple[Item, Receipt | InboxError]]:
    with progress("Accept", _size(file)) as advance:
        for chunk in chunks(read_items(file), lambda item: item.size):
            try:
                results = _store(inbox, chunk)
            except Unavailable as error:
                raise _stop(chunk[0], error) from None
            yield from zip(chunk, results, strict=True)
            # Going on could store a key's later messages ahead of one that must be sent again.
            for item, result in zip(chunk, results, strict=True):
                if isinstance(result, InboxError) and result.retryable:
                    raise _stop(item, result)
            advance(sum(item.size for item in chunk))


def _store(inbox: Inbox, chunk: list[Item]) -> list[Receipt | InboxError]:
    try:
        results = inbox.accept_many(it.content for it in chunk if isinstance(it.content, Message))
    except BatchError as batch:
        results = batch.results
    stored = iter(results)
    return [next(stored) if isinstance(it.content, Message) else it.content for it in chunk]


def _stop(item: Item, error: InboxError) -> Unavailable:
    return Unavailable(
        f"stopped at {item.unit} {item.number}: {error}. Running it again stores nothing twice"
    )


def _size(file: BinaryIO) -> int | None:
    with suppress(OSError):
        return os.fstat(file.fileno()).st_size or None
    return None
