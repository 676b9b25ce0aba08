"""Recovers the claims of workers that died, froze or lost the database."""

from inbox_core.db.executor import Executor, Statement
from inbox_core.lifecycle.claim import logger
from inbox_core.status import Status

_REAP = Statement("SELECT * FROM {schema}.reap()")


def reap(executor: Executor) -> None:
    """Safe to run from many processes at once."""
    for id, lane, status in executor.run(_REAP):
        if status == Status.DEAD:
            logger.error("%d (%r) is dead: its worker was lost on its last attempt", id, lane)
        else:
            logger.warning("%d (%r) will run again: its worker was lost", id, lane)
