"""The Celery app and the boxes. Django's apps aren't loaded yet, so it imports no models."""

import os

from celery import Celery

from inbox_core.integrations.django import DjangoInbox, DjangoOutbox
from inbox_tasks import CeleryTask, install

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()

inbox = DjangoInbox()
outbox = DjangoOutbox(routes={"invoice.created": [CeleryTask("billing.tasks.send_invoice")]})
tasks = install(app, inbox, outbox)
