"""Turns ordinary mistakes into one line and an exit code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NoReturn

import click
import psycopg
import sqlalchemy as sa

from inbox_core import InboxError, InvalidSetting, NotFound, SchemaMismatch
from inbox_tasks.cli.output import warn
from inbox_tasks.cli.text import printable
from inbox_tasks.worker.boot import explained


class Exit(IntEnum):
    REFUSED = 1
    USAGE = 2
    NOT_FOUND = 3
    TRY_AGAIN = 4
    SCHEMA = 5
    INTERRUPTED = 130
    CLOSED_PIPE = 141


_CODES = {InvalidSetting: Exit.USAGE, NotFound: Exit.NOT_FOUND, SchemaMismatch: Exit.SCHEMA}


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reported():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reported():
            return super().invoke(ctx)


def leave(code: Exit) -> NoReturn:
    raise click.exceptions.Exit(int(code))


def report(error: Exception) -> Exit:
    """Print the error, and return the code that it deserves."""
    warn(f"Error: {cause_of(error)}")
    if isinstance(error, psycopg.OperationalError) or getattr(error, "retryable", False):
        return Exit.TRY_AGAIN
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), Exit.REFUSED)


def cause_of(error: Exception) -> str:
    if isinstance(error, psycopg.Error):
        return error.diag.message_primary or str(error).partition("\n")[0]
    return explained(error) if isinstance(error, InboxError) else str(error)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except click.ClickException as error:
        vars(error)["message"] = printable(error.message)  # It may quote an argument.
        raise
    except BrokenPipeError:
        # Or Python complains as it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        leave(Exit.CLOSED_PIPE)
    except KeyboardInterrupt:
        warn("Interrupted. What was already changed stays changed.")
        leave(Exit.INTERRUPTED)
    except sa.exc.DBAPIError as error:
        leave(report(error.orig if isinstance(error.orig, Exception) else error))
    except (InboxError, psycopg.Error, OSError) as error:
        leave(report(error))
