"""`consume`: reads the app's sources into the inbox."""

import logging
import signal
import time
from contextlib import suppress

import click

from inbox_core import Unavailable
from inbox_core.ingress.brokers import consuming
from inbox_core.log import logger
from inbox_tasks.cli.exits import Command
from inbox_tasks.cli.scope import Scope, installation

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@click.command(cls=Command)
@click.argument("names", nargs=-1)
def consume(names: tuple[str, ...]) -> None:
    """Read the app's sources, or those named, into the inbox.

    SIGTERM or Ctrl-C finishes the batches in hand. A second one stops at once.
    """
    inbox, sources = Scope.of().inbox, installation().sources
    if not sources:
        raise click.UsageError("the app has no sources: pass sources=[...] to install()")
    for name in set(names) - sources.keys():
        raise click.UsageError(f"there is no source {name}; there are {', '.join(sources)}")
    with suppress(Unavailable):  # The sources wait for a database that is away.
        inbox.db.check()
    logging.basicConfig(format="[%(asctime)s: %(levelname)s] %(message)s")
    logger.setLevel(logger.level or logging.INFO)

    stopping = False

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    with consuming(inbox, *(sources[name] for name in names or sources)):
        while not stopping:  # Not an Event: setting one from a signal handler can deadlock.
            time.sleep(0.1)
        logger.info("stopping")
