"""The outbox's records: one for each delivery of an event to a destination."""

from inbox_core.admin.records import DeliveryRecord
from inbox_core.admin.view import Admin, View
from inbox_core.content.names import MAX_ID_BYTES, Identifier, as_text, checked
from inbox_core.db.executor import Statement
from inbox_core.errors import NotFound
from inbox_core.lifecycle.names import DESTINATIONS

_OF_EVENT = Statement("""
    SELECT deliveries.id FROM {schema}.events JOIN {schema}.deliveries ON event = events.id
    WHERE event_id = %s AND tenant = coalesce(%s, tenant)
    ORDER BY deliveries.id
""")


class OutboxView(View[DeliveryRecord]):
    _record = DeliveryRecord
    _box = """
        SELECT deliveries.id, tenant, type, version, key, occurred_at AS created_at, headers,
               payload,
               json_build_object(
                   'event_id', event_id, 'destination', destination, 'receipt_id', receipt_id,
                   'correlation_id', correlation_id, 'causation_id', causation_id
               ) AS own
        FROM {schema}.deliveries JOIN {schema}.events ON event = events.id
    """

    def deliveries(self, event_id: Identifier) -> list[DeliveryRecord]:
        """An event's deliveries, one for each destination."""
        name = checked("event_id", as_text(event_id), MAX_ID_BYTES, NotFound)
        return [self.get(id) for (id,) in self._db.run(_OF_EVENT, name, self._tenant)]


class OutboxAdmin(Admin[OutboxView]):
    _lanes = DESTINATIONS

    def _view(self, tenant: str | None) -> OutboxView:
        return OutboxView(self._db, tenant)
