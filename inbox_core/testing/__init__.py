"""For applications' own tests."""

from inbox_core.testing.databases import clear, redirect
from inbox_core.testing.draining import drain
from inbox_core.testing.events import emitted
from inbox_core.testing.lending import lend
from inbox_core.testing.stuck import Stuck
from inbox_core.testing.waiting import wait_for

__all__ = ["Stuck", "clear", "drain", "emitted", "lend", "redirect", "wait_for"]
