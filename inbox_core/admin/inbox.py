"""The inbox's records and its quarantine."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from inbox_core.admin.admin import Admin
from inbox_core.admin.audit import By
from inbox_core.admin.filters import Box
from inbox_core.admin.reader import checked_id, page_size, page_start
from inbox_core.admin.records import MessageRecord, Page, Quarantined
from inbox_core.admin.view import View
from inbox_core.content.names import Identifier
from inbox_core.db.database import Database
from inbox_core.db.executor import Executor, Statement
from inbox_core.errors import NotFound
from inbox_core.lifecycle.names import CONSUMERS
from inbox_core.receipt import Receipt
from inbox_core.status import Status

_IN_SCOPE = "tenant IS NOT DISTINCT FROM coalesce(%s, tenant)"
_QUARANTINED = Statement(f"""
    SELECT id, at, origin, nullif(tenant, ''), code, error, length(body),
           CASE WHEN whole THEN body END, (SELECT key FROM {{schema}}.work WHERE work.id = place),
           CASE WHEN whole THEN envelope END
    FROM {{schema}}.quarantine, (VALUES (%s::boolean)) AS options (whole)
    WHERE id <= %s AND {_IN_SCOPE} ORDER BY id DESC LIMIT %s
""")
_COUNT = Statement(f"SELECT count(*) FROM {{schema}}.quarantine WHERE {_IN_SCOPE}")
_RELEASE = Statement(f"""
    WITH gone AS (
        DELETE FROM {{schema}}.quarantine WHERE id = %s AND {_IN_SCOPE} RETURNING *
    ), noted AS (
        INSERT INTO {{schema}}.changes (subject, action, actor, reason)
        SELECT '{CONSUMERS}quarantined ' || id, %s, %s, %s FROM gone
    )
    SELECT origin, body, envelope, place, (SELECT key FROM {{schema}}.work WHERE work.id = place)
    FROM gone
""")
_LEAD_KEY = Statement("SELECT {schema}.lead_key(%s, %s)")
_FREE_PLACE = Statement("SELECT {schema}.free_place(%s, %s)")


class Released(NamedTuple):
    origin: str
    body: bytes
    envelope: str | None
    place: int | None
    key: str | None


class Acceptor(Protocol):
    """What the admin needs of the inbox above it."""

    mappings: dict[str, Callable[[bytes, str], Any]]

    def has_room(self, consumer: str) -> bool: ...

    def resubmit(
        self, executor: Executor, released: Released, message: Any, tenant: str | None
    ) -> Receipt: ...


class InboxView(View[MessageRecord]):
    _record = MessageRecord
    _box = Box(
        prefix=CONSUMERS,
        rows="""
            SELECT *, accepted_at AS created_at, json_build_object(
                'message_id', message_id, 'source', source, 'consumer', consumer
            ) AS own
            FROM {schema}.receipts
        """,
        name="consumer",
        filters=("source", "message_id"),
        indexed=("message_id",),
    )

    def __init__(self, db: Database, tenant: str | None, acceptor: Acceptor) -> None:
        super().__init__(db, tenant)
        self._acceptor = acceptor

    def replay(
        self,
        id: int,
        request_id: Identifier,
        *,
        consumer: str | None = None,
        revision: int | None = None,
        actor: str | None = None,
        reason: str = "",
    ) -> Receipt:
        """Handle a finished message again, as a new one. Repeating `request_id` adds nothing."""
        by = By.of(actor, reason)
        return self._replay(id, request_id, consumer, revision, by, self._acceptor.has_room)

    def quarantined(self, *, before: int | None = None, limit: int = 50) -> Page[Quarantined]:
        """Those too broken to name a tenant show only in `all_tenants`."""
        bounds = (page_start(before) - 1, self._tenant, page_size(limit) + 1)
        items = [Quarantined(*row) for row in self._db.run(_QUARANTINED, False, *bounds)]
        return Page(items[:limit], items[limit - 1].id if len(items) > limit else None)

    def count_quarantined(self) -> int:
        return int(self._db.run(_COUNT, self._tenant)[0][0])

    def get_quarantined(self, id: int) -> Quarantined:
        """With its body."""
        for row in self._db.run(_QUARANTINED, True, checked_id(id), self._tenant, 1):
            if row[0] == id:
                return Quarantined(*row)
        raise NotFound(f"this view has nothing in the quarantine as {id}")

    def resubmit(
        self, id: int, message: Any = None, *, actor: str | None = None, reason: str = ""
    ) -> Receipt:
        """Accept a quarantined body, or in its place a corrected Message or document in bytes.

        It takes the turn that the body had in its key. If it is refused too, the error is raised
        and the body stays.
        """
        with self._db.begin() as executor:
            released = self._release(executor, id, "resubmit", By.of(actor, reason))
            receipt = self._acceptor.resubmit(executor, released, message, self._tenant)
            # A duplicate's id may have been handed out, so it changes only as a last resort.
            if receipt.duplicate and executor.run(_LEAD_KEY, released.place, receipt.id)[0][0]:
                receipt = Receipt(receipt.id, True, Status.PENDING)
            [(moved_to,)] = executor.run(_FREE_PLACE, released.place, receipt.id)
            return Receipt(moved_to or receipt.id, receipt.duplicate, receipt.status)

    def drop(self, id: int, *, actor: str | None = None, reason: str = "") -> None:
        """Delete a quarantined body for good. Its key moves on."""
        with self._db.begin() as executor:
            released = self._release(executor, id, "drop", By.of(actor, reason))
            executor.run(_FREE_PLACE, released.place, None)

    def _release(self, executor: Executor, id: int, action: str, by: By) -> Released:
        for row in executor.run(_RELEASE, checked_id(id), self._tenant, action, *by):
            return Released(*row)
        raise NotFound(f"this view has nothing in the quarantine as {id}")


class InboxAdmin(Admin[InboxView]):
    _prefix = CONSUMERS

    def __init__(self, db: Database, acceptor: Acceptor) -> None:
        super().__init__(db)
        self._acceptor = acceptor

    def resubmit_with(self, origin: str, mapping: Callable[[bytes, str], Any]) -> None:
        """Say how a body and an envelope that were quarantined from `origin` become a Message."""
        self._acceptor.mappings[origin] = mapping

    def _view(self, tenant: str | None) -> InboxView:
        return InboxView(self._db, tenant, self._acceptor)
