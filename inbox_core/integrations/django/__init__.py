"""The inbox and the outbox on a Django database. Also the app whose migration makes the schema."""

from inbox_core.integrations.django.boxes import DjangoInbox, DjangoOutbox

__all__ = ["DjangoInbox", "DjangoOutbox"]
