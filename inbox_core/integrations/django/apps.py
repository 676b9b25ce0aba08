"""Gives the app a label of its own: the default would be "django"."""

from django.apps import AppConfig


class InboxConfig(AppConfig):  # type: ignore[misc]
    name = "inbox_core.integrations.django"
    label = "celery_inbox"
    verbose_name = "celery-inbox"
