"""Shows how far the run is, while watching for a process that died or stalled."""

import shutil
import sys
import time
from collections.abc import Callable

import click

from inbox_tasks.demo.cluster import Cluster

_STALL_SECONDS = 45
_PLAIN_LINE_SECONDS = 2
_ERASE_LINE = "\r\x1b[K"
_COUNTS = """
    SELECT (SELECT count(*) FROM sent),
           (SELECT count(*) FROM inbox.receipts WHERE consumer = 'default'),
           (SELECT count(*) FROM invoices)
"""


class Progress:
    """Keeps one live line on a terminal, and prints a plain one now and then elsewhere."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._live = sys.stdout.isatty()
        self._line = ""
        self._printed_at = self._moved_at = time.monotonic()

    def say(self, text: str) -> None:
        self.erase()
        click.echo(text)

    def erase(self) -> None:
        if self._live:
            click.echo(_ERASE_LINE, nl=False)

    def update(self) -> None:
        self._cluster.check()
        [(sent, accepted, billed)] = self._cluster.db.execute(_COUNTS)
        queued = self._cluster.queued()
        line = (
            f"  {sent:,} sent, {queued:,} in the broker, {accepted:,} accepted, {billed:,} billed"
        )
        now = time.monotonic()
        if self._live:
            # A line that wrapped couldn't be erased.
            click.echo(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], nl=False)
        elif line != self._line and now - self._printed_at >= _PLAIN_LINE_SECONDS:
            click.echo(line)
            self._printed_at = now
        if line != self._line:
            self._line, self._moved_at = line, now

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Waits for as long as the numbers move."""
        self._moved_at = time.monotonic()
        while not condition():
            self.update()
            if time.monotonic() - self._moved_at > _STALL_SECONDS:
                raise self._cluster.stalled(what)
            time.sleep(0.1)
        self.update()
