"""From an outbox into an inbox, exactly once."""

import pytest

from inbox_core import Inbox, Outbox
from inbox_core.destinations import InboxConsumer
from inbox_core.testing import drain
from tests.support.effects import drain_through_errors, emit, message, states, write_effect
from tests.support.proxy import Proxy


@pytest.mark.parametrize("elsewhere", [False, True])
def test_the_chain_carries_the_event_to_the_next_consumer(inbox, new_database, elsewhere):
    downstream, got = Inbox(new_database()) if elsewhere else inbox, []
    outbox = Outbox(inbox.db, {"billed": [InboxConsumer(downstream, "ship", source="billing")]})
    options = {"id": "e", "key": "k", "version": 2, "headers": {"h": "v"}}
    inbox.handler("thing")(lambda _, ctx: outbox.emit(ctx.session, "billed", b"1.10", **options))

    @downstream.handler("billed", consumer="ship", version=2)
    def ship(document: bytes, ctx):
        got.append((document, ctx.message))

    inbox.accept(message("order", tenant="t"))
    drain(inbox, outbox, downstream)

    options["headers"] = {"h": "v", "correlation_id": "order"}
    arrived = message(
        payload=1.1, type="billed", source="billing", consumer="ship", tenant="t", **options
    )
    assert got == [(b"1.10", arrived)]


def test_a_conflict_downstream_is_a_dead_letter_and_the_rest_flow(inbox):
    outbox = Outbox(inbox.db, {"*": [InboxConsumer(inbox)]})
    inbox.accept(message("taken", "other", source="outbox"))

    events = [emit(outbox, id=id) for id in ("a", "taken", "b")]
    drain_through_errors(outbox)

    assert states(outbox, *events) == [("completed", 1), ("dead", 1), ("completed", 1)]


def test_a_lost_answer_from_the_other_database_costs_nothing_and_repeats_nothing(db, url, sql):
    with Proxy(url) as proxy:
        downstream = Inbox(proxy.url)
        downstream.handler("thing")(write_effect)
        outbox = Outbox(db, {"*": [InboxConsumer(downstream)]}, max_attempts=1)
        event = emit(outbox, id="e")

        proxy.lose_answer_to(b"\x1fdefault\x1f")
        drain(outbox)
        assert sql.count("inbox.receipts") == 1
        sql.make_due()
        drain(outbox, downstream)

    assert (states(outbox, event), sql.effects()) == ([("completed", 1)], ["e"])
