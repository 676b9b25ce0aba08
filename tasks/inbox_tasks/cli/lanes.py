"""`replay`, `pause` and `resume`: the commands that name a consumer or a destination."""

import uuid
from typing import Any

import click

from inbox_core import Inbox, NotFound
from inbox_tasks.cli import options
from inbox_tasks.cli.exits import Command
from inbox_tasks.cli.output import answer
from inbox_tasks.cli.scope import Scope, outbox_option, scoped

_switch = options.together(click.argument("name"), options.audit, outbox_option, options.json)


@click.command(cls=Command)
@options.id
@click.option("--to", metavar="NAME", help="Another consumer or destination.")
@click.option("--request-id", help="Repeating it adds nothing.  [default: a new one]")
@options.revision
@options.audit
@scoped
def replay(
    scope: Scope, json: bool, id: int, to: str | None, request_id: str | None, **rest: Any
) -> None:
    """Run a finished record again, as a new one."""
    request_id = uuid.uuid4().hex if request_id is None else request_id
    if to is not None:
        rest[scope.lane] = _known(scope, to)
    receipt = scope.view.replay(id, request_id, **rest)
    result = {"id": receipt.id, "duplicate": receipt.duplicate, "status": receipt.status}
    verb = "Already replayed" if receipt.duplicate else "Replayed"
    line = f"{verb} {id} as {receipt.id}, which is {receipt.status}."
    answer(json, result | {"replay_of": id, "request_id": request_id}, line)


@click.command(cls=Command)
@_switch
def pause(name: str, outbox: bool, json: bool, **by: Any) -> None:
    """Stop a consumer or a destination, for all tenants."""
    scope = Scope.of(outbox)
    scope.box.admin.pause(_known(scope, name), **by)
    line = f"Paused {name}. To undo it: {scope.command('resume', name)}"
    answer(json, {scope.lane: name, "paused": True}, line)


@click.command(cls=Command)
@_switch
def resume(name: str, outbox: bool, json: bool, **by: Any) -> None:
    """Start a paused consumer or destination again."""
    scope = Scope.of(outbox)
    scope.box.admin.resume(_known(scope, name), **by)
    answer(json, {scope.lane: name, "paused": False}, f"Resumed {name}.")


def _known(scope: Scope, name: str) -> str:
    """The admin takes any name, so a typo would seem to have worked."""
    box = scope.box
    names = set(box.consumers if isinstance(box, Inbox) else box.relays)
    if name not in names:
        names.update(lane.name for lane in box.admin.all_tenants().stats().lanes)
    if name not in names:
        known = ", ".join(sorted(names)) or "none"
        raise NotFound(f"there is no {scope.lane} {name!r}; the {scope.name} has {known}")
    return name
