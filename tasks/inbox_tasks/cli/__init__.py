"""The command lines: `celery -A app inbox` and `celery-inbox`."""
