"""Messages or deliveries: the list, one in full, and changing one."""

import uuid
from collections import Counter
from typing import Any

from inbox_core.admin.stats import Stats
from inbox_core.status import Status
from inbox_tasks.flower.pages.page import Page, Refusal


class Records(Page):
    section = "messages"

    async def get(self) -> None:
        box, before = self.box, self.before()
        fields = (box.identity, box.lane, "type", "key", "tenant", "error_class")
        query: dict[str, Any] = {it: self.given(it) for it in (*fields, "status") if self.given(it)}
        if self.given("receipt_id"):
            query["receipt_id"] = self.number("receipt_id")

        def read() -> dict[str, object]:
            filters, admin = dict(query), box.owner.admin
            view = admin.tenant(filters.pop("tenant")) if "tenant" in filters else box.records
            return {"page": view.list(before=before, **filters), "counts": self._counts(query)}

        found = await self.call(read)
        self.show("records", query=query, fields=fields, statuses=Status, before=before, **found)

    def _counts(self, query: dict[str, Any]) -> Counter[Status] | None:
        """Only where the totals have them: counting a filter's matches could read millions."""
        if not query.keys() <= {"status", self.box.lane}:
            return None
        lanes, name = self.box.records.stats().lanes, query.get(self.box.lane)
        return Stats([lane for lane in lanes if name in (None, lane.name)]).counts


class Record(Page):
    section = "messages"

    async def get(self, id: str) -> None:
        number, emitted = self.number("id", id), None
        record = await self.call(lambda: self.box.records.get(number))
        inbox, outbox = map(self.application.boxes.get, ("inbox", "outbox"))
        # Ids from two schemas have nothing to do with each other.
        is_joined = inbox is not None and _place(inbox.owner.db) == _place(outbox.owner.db)
        if self.box is inbox and is_joined:
            emitted = await self.call(lambda: outbox.records.list(receipt_id=number))
        self.show(
            "record", record=record, emitted=emitted, is_joined=is_joined, request_id=uuid.uuid4()
        )


def _place(db: Any) -> object:
    url = db.engine.url
    return url.host, url.port, url.database, db.schema


class Payload(Page):
    section = "messages"

    async def get(self, id: str) -> None:
        number = self.number("id", id)
        record = await self.call(lambda: self.box.records.get(number))
        if record.document is None:
            raise Refusal(404, "the payload has been purged")
        self.download(f"{self.box.noun}-{number}.json", record.document.encode())


class Change(Page):
    section = "messages"

    async def post(self, id: str, action: str) -> None:
        number, change = self.number("id", id), getattr(self.box.records, action)
        arguments: dict[str, object] = {"revision": self.number("revision"), **self.by()}
        if action == "replay":
            arguments |= {name: self.given(name) for name in ("request_id", self.box.lane)}
        result = await self.call(lambda: change(number, **arguments))
        notice = {"requeue": "Requeued.", "discard": "Discarded.", "replay": "This is the replay."}
        self.done(notice[action], self.link("messages", result.id))
