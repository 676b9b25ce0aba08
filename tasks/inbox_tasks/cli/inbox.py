"""The subcommands of `celery -A app inbox`."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import click
import psycopg

from inbox_core import InboxError
from inbox_core.db.schema import VERSION
from inbox_tasks.boot import explained
from inbox_tasks.install import Tasks, installed


class _Commands(click.Group):
    """Flower and Tornado are slow to import, so `flower` loads only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, "flower"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name != "flower":
            return super().get_command(ctx, cmd_name)
        flower: click.Command = import_module("inbox_tasks.flower.command").flower
        return flower


commands = _Commands()


@contextmanager
def _installation() -> Iterator[Tasks]:
    """Finds what `install` added to the app, and reports ordinary mistakes without a traceback."""
    app = click.get_current_context().obj.app
    app.loader.import_default_modules()
    if (tasks := installed(app)) is None:
        raise click.UsageError("name an app that calls inbox_tasks.install: celery -A shop inbox")
    try:
        yield tasks
    except InboxError as error:
        raise click.ClickException(explained(error)) from None
    except psycopg.Error as error:
        raise click.ClickException(error.diag.message_primary or str(error)) from None


@commands.command()
@click.option("--sql", is_flag=True, help="Print the SQL instead of running it.")
def migrate(sql: bool) -> None:
    """Create or upgrade the schema."""
    with _installation() as tasks:
        for db in tasks.databases:
            if sql:
                click.echo(db.migration_sql(), nl=False)
            else:
                db.migrate()
                click.echo(f"Schema {db.schema} is at version {VERSION}.")
