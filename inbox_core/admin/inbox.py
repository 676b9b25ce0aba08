"""The inbox's records and its quarantine."""

from inbox_core.admin.records import MessageRecord, Quarantined
from inbox_core.admin.view import Admin, View
from inbox_core.db.executor import Statement
from inbox_core.lifecycle.names import CONSUMERS
from inbox_core.options import count

_QUARANTINED = Statement("""
    SELECT id, at, origin, code, error, body FROM {schema}.quarantine
    WHERE id > %s AND tenant IS NOT DISTINCT FROM coalesce(%s, tenant)
    ORDER BY id LIMIT %s
""")


class InboxView(View[MessageRecord]):
    _record = MessageRecord
    _box = """
        SELECT id, tenant, type, version, key, accepted_at AS created_at, headers, payload,
               json_build_object('message_id', message_id, 'source', source, 'consumer', consumer)
                   AS own
        FROM {schema}.receipts
    """

    def quarantined(self, *, after: int = 0, limit: int = 100) -> list[Quarantined]:
        """Refused bodies, oldest first. Those too broken to name a tenant are in `all_tenants`."""
        rows = self._db.run(_QUARANTINED, after, self._tenant, count("limit", limit))
        return [Quarantined(*row) for row in rows]


class InboxAdmin(Admin[InboxView]):
    _lanes = CONSUMERS

    def _view(self, tenant: str | None) -> InboxView:
        return InboxView(self._db, tenant)
