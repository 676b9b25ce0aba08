"""`celery inbox`. Every Celery command loads this, so the subcommands load only when called."""

from importlib import import_module

import click


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return self._real().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._real().get_command(ctx, cmd_name)

    def _real(self) -> click.Group:
        group: click.Group = import_module("inbox_tasks.cli.inbox").commands
        return group


inbox = _LazyGroup("inbox", help="Manage the transactional inbox.")
