"""Runs the inbox on Celery."""

from inbox_tasks.install import Tasks, install

__all__ = ["Tasks", "install"]
