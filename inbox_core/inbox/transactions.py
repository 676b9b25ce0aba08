"""A claim's transactions, as the database sees them: begun, guarded and completed."""

from collections.abc import Sequence

from psycopg import errors

from inbox_core.errors import BrokenTransaction
from inbox_core.inbox.tenancy import Tenancy
from inbox_core.lifecycle.claim import Claim, Job, id_array

# The name lets the reaper find this backend and end it.
_GUARD = """SET LOCAL application_name = 'celery-inbox {token}';
DECLARE celery_inbox_guard NO SCROLL CURSOR WITH HOLD FOR SELECT "{schema}".refuse_commit();"""
_COMPLETE = """CLOSE celery_inbox_guard;
CALL "{schema}".finish('{token}', '%s', 'completed');"""
# A shared transaction holds many messages' locks, so it gives way long before a deadlock is found.
_SHARED = b"SET LOCAL lock_timeout = 50;"
_SAVEPOINT = b"SAVEPOINT celery_inbox;"
_KEEP = b"RELEASE celery_inbox;" + _SAVEPOINT
_UNDO = b"ROLLBACK TO celery_inbox;"


def ended(how: str) -> BrokenTransaction:
    return BrokenTransaction(f"the handler {how}, so none of its writes are kept")


class Transactions:
    """Each begins in the round trip that commits the one before."""

    def __init__(self, claim: Claim, tenancy: Tenancy | None) -> None:
        assert claim.link is not None
        self.link = claim.link
        self.db, self.engine = claim.db, claim.db.engine
        self._claim = claim
        self._tenancy = tenancy
        names = {"token": claim.token, "schema": claim.db.schema}
        self._guard = _GUARD.format_map(names).encode()
        self._complete = _COMPLETE.format_map(names).encode()

    def begin(self, tenant: str | None, *, shared: bool = False, savepoint: bool = False) -> None:
        script = self._tenancy.script(tenant) if self._tenancy else b""
        script += _SHARED * shared + _SAVEPOINT * savepoint
        if self.link.idle:
            self.link.hand_over()
            self.link.begin(self._guard + script)
        elif script:
            self.link.send(script)

    def keep(self) -> None:
        """Keep the writes since the last savepoint, and set another."""
        self.link.send(_KEEP)

    def undo(self) -> None:
        self.link.send(_UNDO)

    def rollback(self) -> None:
        self.link.rollback()

    def complete(self, jobs: Sequence[Job], has_listeners: bool = False) -> None:
        script = self._complete % id_array([job.id for job in jobs]).encode()
        # Listeners mustn't run inside the next message's transaction.
        goes_on = not has_listeners and self._claim.has_more_than(len(jobs))
        try:
            self.link.commit(script, then=self._guard if goes_on else None)
        except errors.InvalidCursorName:
            raise ended("ended its transaction") from None
