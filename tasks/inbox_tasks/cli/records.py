"""`list` and `show`."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from msgspec import Raw

from inbox_core import Status
from inbox_core.admin.records import Page, Record
from inbox_tasks.cli import options
from inbox_tasks.cli.exits import Command
from inbox_tasks.cli.output import as_json, fields, quote, say, say_json, table, warn
from inbox_tasks.cli.scope import Scope, scoped
from inbox_tasks.cli.text import brief, printable, redacted

T = TypeVar("T")

_DETAILS = ("document", "headers", "failures", "changes")


@click.command("list", cls=Command)
@options.status(*Status)
@options.filters
@options.paging
@scoped
def list_(scope: Scope, json: bool, **selection: Any) -> None:
    """List messages or deliveries, newest first."""
    page: Page[Any] = scope.view.list(**selection)
    if json:
        say_json({"items": [_outline(it) for it in page], "next": page.next})
    else:
        print_page(page, lambda record: _row(scope, record))


@click.command(cls=Command)
@options.id
@scoped
def show(scope: Scope, json: bool, id: int) -> None:
    """Show one record's payload, failures and audit trail."""
    record = scope.view.get(id)
    payload = None if record.document is None else Raw(record.document)
    if json:
        details = {name: getattr(record, name) for name in _DETAILS if name != "document"}
        say_json(_outline(record) | {"payload": payload} | details)
        return
    fields(
        _outline(record) | {"purged": record.purged or None, "error": brief(record.error) or None}
    )
    for title, value in ("Payload", payload), ("Headers", record.headers or None):
        if value is not None:
            say()
            say(title)
            quote(as_json(value))
    _print_history(record)
    if record.status == Status.DEAD:
        say()
        say(f"To run it again: {scope.command('requeue', id, '--revision', record.revision)}")


def print_page(page: Page[T], row: Callable[[T], dict[str, object]]) -> None:
    if not page:
        say("Nothing matches.")
        return
    table([row(it) for it in page])
    if page.next is not None:
        warn(f"There are more: add --before {page.next}")


def _outline(record: Record) -> dict[str, object]:
    return {name: value for name, value in vars(record).items() if name not in _DETAILS}


def _row(scope: Scope, record: Record) -> dict[str, object]:
    own_id = "message_id" if scope.name == "inbox" else "event_id"
    return {
        "id": record.id,
        "status": record.status,
        scope.lane: getattr(record, scope.lane),
        "type": record.type,
        own_id.replace("_", " "): brief(getattr(record, own_id), 40),
        "tenant": record.tenant,
        "attempts": record.attempts,
        "stored": record.created_at,
        "error": ": ".join(filter(None, [record.error_class, brief(record.error, 60)])),
    }


def _print_history(record: Record) -> None:
    if record.failures:
        say()
        table(
            [
                {"attempt": it.attempt, "failed": it.at, "class": it.error_class}
                | {"error": brief(it.error)}
                for it in record.failures
            ]
        )
        latest = record.failures[-1]
        if text := latest.traceback or latest.error:
            say()
            say(f"The failure at {printable(latest.at)}")
            quote(redacted(text))
    if record.changes:
        say()
        table(
            [
                {"changed": it.at, "action": it.action, "actor": it.actor, "reason": it.reason}
                for it in record.changes
            ]
        )
