"""A view of one box's records that can't reach outside its tenant."""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from inbox_core.admin.records import FailedAttempt, Record
from inbox_core.content.names import Identifier, as_text, checked
from inbox_core.db.database import Database
from inbox_core.db.executor import Statement
from inbox_core.errors import InvalidSetting, NotFound, StateConflict
from inbox_core.status import Status

R = TypeVar("R", bound=Record)
V = TypeVar("V")

# `{box}` is the box's own table, with its own columns as a JSON object named `own`.
_GET = """
    SELECT coalesce(work.status, outcomes.status)::text, coalesce(work.attempts, outcomes.attempts),
           nullif(box.tenant, ''), box.type, box.version, box.key, box.created_at, work.due_at,
           outcomes.finished_at, work.error_class, coalesce(work.error, lanes.error),
           box.headers, box.payload, box.own
    FROM ({box}) AS box
    LEFT JOIN {schema}.work USING (id)
    LEFT JOIN {schema}.outcomes USING (id)
    LEFT JOIN {schema}.lanes ON lanes.lane = work.lane
    WHERE id = %s AND box.tenant = coalesce(%s, box.tenant)
"""
_FIELDS = (
    *("status", "attempts", "tenant", "type", "version", "key", "created_at", "due_at"),
    *("finished_at", "error_class", "error", "headers", "document", "own"),
)
_FAILURES = Statement("""
    SELECT attempt, at, error_class, error, traceback
    FROM {schema}.failures WHERE work_id = %s ORDER BY id
""")
_SET_PAUSED = Statement("SELECT {schema}.set_paused(%s, %s)")
_REQUEUE = Statement("SELECT {schema}.requeue(%s)")
_DISCARD = Statement("SELECT {schema}.discard(%s)")


class View(Generic[R]):
    """`tenant` is a name, "" for untenanted records, or None for all."""

    _record: type[R]
    _box: ClassVar[str]

    def __init__(self, db: Database, tenant: str | None) -> None:
        self._db = db
        self._tenant = tenant

    def get(self, id: int) -> R:
        """The record with this id. Raises `NotFound`, for another tenant's too."""
        if isinstance(id, bool) or not isinstance(id, int):
            raise NotFound(f"a record's id is a receipt's or a delivery's number, not {id!r:.60}")
        with self._db.connect() as link:
            rows = link.run(Statement(_GET.replace("{box}", self._box)), id, self._tenant)
            if not rows:
                raise NotFound(f"this view has no record {id}")
            failures = tuple(FailedAttempt(*row) for row in link.run(_FAILURES, id))
        fields: dict[str, Any] = dict(zip(_FIELDS, rows[0], strict=True))
        fields.update(
            fields.pop("own"),
            status=Status(fields["status"]),
            headers=json.loads(fields["headers"] or "{}"),
        )
        return self._record(id=id, failures=failures, **fields)

    def requeue(self, id: int) -> R:
        """Give a dead letter a new budget of attempts. Its history stays."""
        return self._change(_REQUEUE, id, "only a dead letter can be requeued")

    def discard(self, id: int) -> R:
        """Give up on an unfinished record, and free its key. It still deduplicates."""
        return self._change(_DISCARD, id, "only one that is waiting or dead can be discarded")

    def _change(self, statement: Statement, id: int, rule: str) -> R:
        self.get(id)
        [(changed,)] = self._db.run(statement, id)
        record = self.get(id)
        if not changed:
            raise StateConflict(f"record {id} is {record.status}, and {rule}")
        return record


class Admin(ABC, Generic[V]):
    """Makes the caller choose a scope, so that none is crossed by accident."""

    _lanes: ClassVar[str]

    def __init__(self, db: Database) -> None:
        self._db = db

    def tenant(self, id: Identifier) -> V:
        return self._view(checked("tenant", as_text(id), error=InvalidSetting))

    def untenanted(self) -> V:
        return self._view("")

    def all_tenants(self) -> V:
        return self._view(None)

    def pause(self, name: str) -> None:
        """Stop claiming a consumer's or a destination's work, for every tenant."""
        self._set_paused(name, True)

    def resume(self, name: str) -> None:
        self._set_paused(name, False)

    def _set_paused(self, name: str, paused: bool) -> None:
        self._db.run(_SET_PAUSED, self._lanes + checked("name", name, error=InvalidSetting), paused)

    @abstractmethod
    def _view(self, tenant: str | None) -> V: ...
