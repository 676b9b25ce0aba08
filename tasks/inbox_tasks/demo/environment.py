"""Keeps the caller's variables from pointing any of the demo's processes at another server."""

import os

# What libpq and Celery read in this process. Celery prefers these even to an explicit broker.
_REDIRECTING = ("PG", "CELERY_", "DJANGO_SETTINGS_MODULE")
_OURS = "CELERY_INBOX_"
# Children get only what Python needs to start, since the `celery` command reads many more.
_INHERITED = ("PATH", "HOME", "LANG", "LC_", "PYTHON", "LD_", "DYLD_", _OURS)


def point_at(database_url: str, broker_url: str) -> None:
    """Change this process's own environment, before it imports the shop."""
    for name in list(os.environ):
        if name.startswith(_REDIRECTING) and not name.startswith(_OURS):
            del os.environ[name]
    os.environ["CELERY_INBOX_DEMO_DATABASE_URL"] = database_url
    os.environ["CELERY_INBOX_DEMO_BROKER_URL"] = broker_url


def for_children() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
