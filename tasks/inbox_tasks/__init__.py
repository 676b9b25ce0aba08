"""Runs the inbox and the outbox on Celery."""

from inbox_tasks.destination import CeleryTask
from inbox_tasks.install import Tasks, install

__all__ = ["CeleryTask", "Tasks", "install"]
