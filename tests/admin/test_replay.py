"""Running something finished again."""

import pytest

from inbox_core import BacklogFull, IdentityConflict, NotFound, StateConflict
from inbox_core.testing import drain
from tests.support.effects import deliveries, emit, message, together


@pytest.fixture
def done(shop):
    receipt = shop.accept(message("x" * 512, "paid", tenant="t"))
    drain(shop)
    return receipt.id


def test_a_replay_is_a_new_receipt_linked_to_the_untouched_original(shop, records, sql, done):
    original = records.get(done)

    again = records.replay(done, "r1", actor="ada", reason="bug")
    elsewhere = records.replay(done, "r2", consumer="audit", revision=original.revision)
    drain(shop)

    assert sorted(sql.effects()) == ["audit paid", "default paid", "default paid"]
    assert records.get(done) == original
    assert [records.get(it.id).replay_of for it in (again, elsewhere)] == [done, done]
    assert [(it.action, it.actor) for it in records.get(again.id).changes] == [("replay", "ada")]


def test_a_request_gives_one_receipt_concurrently_and_after_a_purge(shop, records, sql, done):
    receipts = together(*[lambda: records.replay(done, "r")] * 8)
    drain(shop)
    records.purge()
    shop.configure(max_pending=1)
    shop.accept(message("fills the backlog"))

    assert {it.id for it in [*receipts, records.replay(done, "r")]} == {receipts[0].id}
    assert sum(not it.duplicate for it in receipts) == 1
    assert len(sql.effects()) == 2
    with pytest.raises(IdentityConflict):
        records.replay(done, "r", consumer="audit")
    with pytest.raises(IdentityConflict):
        records.replay(receipts[0].id, "r")


def test_what_cannot_be_replayed_is_refused(shop, records, sql, done):
    waiting = shop.accept(message("waiting")).id
    with pytest.raises(StateConflict, match="unfinished"):
        records.replay(waiting, "r")
    with pytest.raises(StateConflict, match="not as you saw it"):
        records.replay(done, "r", revision=0)
    with pytest.raises(NotFound):
        shop.admin.tenant("u").replay(done, "r")
    shop.configure(max_pending=1)
    with pytest.raises(BacklogFull):
        records.replay(done, "r")
    records.purge()
    with pytest.raises(StateConflict, match="purged"):
        records.replay(done, "r", consumer="audit")

    assert sql.count("inbox.receipts") == 2


def test_a_delivery_is_replayed_as_the_same_event(outbox, published):
    event = emit(outbox, payload=1, key="k")
    drain(outbox)
    [first] = deliveries(outbox, event)

    outbox.admin.untenanted().replay(first.id, "r")
    drain(outbox)

    assert published == [event, event]
    assert [it.replay_of for it in deliveries(outbox, event)] == [None, first.id]
