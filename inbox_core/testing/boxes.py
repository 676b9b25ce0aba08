"""What the kit needs to know of either box."""

from collections.abc import Iterable

from inbox_core.db.database import Database
from inbox_core.errors import InvalidSetting
from inbox_core.inbox.inbox import Inbox
from inbox_core.lifecycle.lane import Lane
from inbox_core.outbox.outbox import Outbox

Box = Inbox | Outbox


def lanes_of(box: Box) -> list[Lane]:
    return list(box.consumers.values() if isinstance(box, Inbox) else box.relays.values())


def by_database(boxes: Iterable[Box]) -> dict[Database, list[Box]]:
    groups: dict[Database, list[Box]] = {}
    for box in boxes:
        if not isinstance(box, Box):
            raise InvalidSetting(f"expected an Inbox or an Outbox, not {type(box).__name__}")
        groups.setdefault(box.db, []).append(box)
    return groups
