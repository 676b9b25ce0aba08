"""Runs the inbox and the outbox on Celery."""

from inbox_tasks.install import Tasks, install
from inbox_tasks.publish.destination import CeleryTask

__all__ = ["CeleryTask", "Tasks", "install"]
