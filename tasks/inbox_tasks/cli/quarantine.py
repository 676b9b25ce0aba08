"""`quarantine`: the messages that were refused with no caller to tell."""

import sys
from codecs import BOM_UTF8
from typing import Any, BinaryIO

import click

from inbox_core.admin.records import Quarantined
from inbox_tasks.cli import options
from inbox_tasks.cli.exits import Command
from inbox_tasks.cli.output import answer, fields, quote, say, say_json
from inbox_tasks.cli.records import print_page
from inbox_tasks.cli.scope import Scope, tenanted
from inbox_tasks.cli.text import brief

quarantine = click.Group("quarantine", help="See, resubmit or drop refused messages.")
quarantine.command_class = Command


@quarantine.command("list")
@options.paging
@tenanted
def list_(scope: Scope, json: bool, **paging: Any) -> None:
    """List them, newest first."""
    page = scope.quarantine.quarantined(**paging)
    if json:
        say_json({"items": [_outline(it) for it in page], "next": page.next})
    else:
        print_page(page, lambda it: _outline(it) | {"error": brief(it.error)})


@quarantine.command()
@options.id
@click.option("--raw", is_flag=True, help="Only the body's exact bytes, to a file or a pipe.")
@tenanted
def show(scope: Scope, json: bool, id: int, raw: bool) -> None:
    """Show one, with its body."""
    if raw and (json or sys.stdout.isatty()):
        raise click.UsageError("--raw writes bytes as they came: redirect it, without --json")
    refused = scope.quarantine.get_quarantined(id)
    body = refused.body or b""
    text = body.decode(errors="backslashreplace")
    if raw:
        click.echo(body, nl=False)
    elif json:
        say_json(_outline(refused) | {"body": text})
    else:
        fields(_outline(refused))
        say()
        say("Body")
        quote(text)


@quarantine.command()
@options.id
@click.argument("file", type=click.File("rb"), required=False)
@options.audit
@tenanted
def resubmit(scope: Scope, json: bool, id: int, file: BinaryIO | None, **by: Any) -> None:
    """Accept its body, or the corrected message in FILE."""
    corrected = None if file is None else file.read().removeprefix(BOM_UTF8)
    receipt = scope.quarantine.resubmit(id, corrected, **by)
    result = {"id": receipt.id, "duplicate": receipt.duplicate, "status": receipt.status}
    verb = "Already accepted" if receipt.duplicate else "Accepted"
    answer(json, result, f"{verb} as {receipt.id}, which is {receipt.status}.")


@quarantine.command()
@options.id
@options.audit
@tenanted
def drop(scope: Scope, json: bool, id: int, **by: Any) -> None:
    """Delete one for good."""
    scope.quarantine.drop(id, **by)
    answer(json, {"dropped": id}, f"Dropped {id} from the quarantine.")


def _outline(refused: Quarantined) -> dict[str, object]:
    return {name: value for name, value in vars(refused).items() if name != "body"}
