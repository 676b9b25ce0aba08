"""Stores requests' messages, waiting for a held identity no longer than a sender would."""

from inbox_core.inbox.accept import Acceptance, Result
from inbox_core.inbox.entry import Entry
from inbox_core.inbox.inbox import Inbox

# Shopify, the least patient of the providers, hangs up after 5 s.
_REQUEST_PATIENCE = 2.0


def store(inbox: Inbox, entries: list[Entry], patience: float = _REQUEST_PATIENCE) -> list[Result]:
    """Every receipt is committed on return."""
    if not entries:
        return []
    with inbox.db.connect() as link:
        return Acceptance(inbox.backlog, commits=True, patience=patience).store(link, entries)
