"""Stores requests' messages, waiting for a held identity no longer than a sender would."""

from inbox_core.inbox.accept import _PATIENCE, Acceptance, Result
from inbox_core.inbox.entry import Entry
from inbox_core.inbox.inbox import Inbox

# Shopify, the least patient of the providers, hangs up after 5 s.
_REQUEST_PATIENCE = 2.0


class _HurriedAcceptance(Acceptance):
    def __init__(self, inbox: Inbox, patience: float) -> None:
        super().__init__(inbox._backlog, commits=True)
        self._waited = _PATIENCE - patience


def store(inbox: Inbox, entries: list[Entry], patience: float = _REQUEST_PATIENCE) -> list[Result]:
    """Every receipt is committed on return."""
    if not entries:
        return []
    with inbox.db.connect() as link:
        return _HurriedAcceptance(inbox, patience).store(link, entries)
