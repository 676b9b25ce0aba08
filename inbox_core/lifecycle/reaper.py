"""Recovers the claims of workers that died, froze or lost the database."""

from inbox_core.db.database import Database
from inbox_core.db.executor import Executor, Statement
from inbox_core.lifecycle.claim import logger
from inbox_core.lifecycle.observers import Observers
from inbox_core.status import Status

_REAP = Statement("""
    SELECT in_lane, work_id, coalesce(
        (SELECT type FROM {schema}.receipts WHERE id = work_id),
        (SELECT type FROM {schema}.events
         WHERE id = (SELECT event FROM {schema}.deliveries WHERE id = work_id))
    ), new_status, attempt
    FROM {schema}.reap()
""")


def reap(db: Database, executor: Executor | None = None) -> None:
    """Safe to run from many processes at once."""
    for lane, id, type, status, attempt in (executor or db.reserve).run(_REAP):
        Observers.of(db).tell(lane, id, type, status, attempt, "LeaseExpired")
        if status == Status.DEAD:
            logger.error("%d (%r) is dead: its worker was lost on its last attempt", id, lane)
        else:
            logger.warning("%d (%r) will run again: its worker was lost", id, lane)
