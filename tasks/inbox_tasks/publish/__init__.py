"""The way out through Celery: tasks as destinations, and `enqueue`."""
