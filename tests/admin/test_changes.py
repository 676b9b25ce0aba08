"""Changes in bulk, with a revision, and to the quarantine; and the trail that they leave."""

import getpass

import pytest

from inbox_core import IdentityConflict, InvalidMessage, NotFound, StateConflict
from inbox_core.admin import view
from inbox_core.inbox.quarantine import accept_or_quarantine
from inbox_core.inbox.wire import from_document, to_document
from inbox_core.testing import drain
from tests.support.effects import drain_through_errors, emit, message


def trail(changes):
    return [(it.action, it.actor, it.reason) for it in changes]


@pytest.mark.parametrize("change", ["requeue", "discard"])
def test_a_change_to_a_record_that_has_moved_on_is_refused(shop, records, change):
    id = shop.accept(message(payload="key")).id
    drain_through_errors(shop)
    seen = records.get(id)
    records.requeue(id, revision=seen.revision, actor="ada", reason="fixed")
    drain_through_errors(shop)

    with pytest.raises(StateConflict, match="changed since you saw it"):
        getattr(records, change)(id, revision=seen.revision)
    record = getattr(records, change)(id, revision=records.get(id).revision)

    assert trail(record.changes) == [("requeue", "ada", "fixed"), (change, getpass.getuser(), "")]


def test_a_bulk_change_goes_in_batches_and_ends_though_its_letters_die_again(
    shop, records, outbox, monkeypatch
):
    monkeypatch.setattr(view, "_BATCH", 4)
    shop.accept_many([message(n, "key") for n in range(10)] + [message("other", "value")])
    emit(outbox, payload="key")
    drain_through_errors(shop, outbox)
    batches = []

    def progress(size):
        batches.append(size)
        shop.accept(message(f"new {len(batches)}", "key"))
        drain_through_errors(shop)

    assert records.requeue_all(error_class="KeyError", progress=progress, reason="r") == 10
    assert batches == [4, 4, 2]
    assert records.discard_all(error_class="KeyError") == 13
    assert [it.message_id for it in records.list(status="dead")] == ["other"]
    assert outbox.admin.all_tenants().count(status="dead") == 1
    assert [it.action for it in records.get(1).changes] == ["requeue", "discard"]


def test_a_bulk_discard_spares_a_letter_that_was_requeued_meanwhile(shop, records, monkeypatch):
    first, _ = shop.accept_many(message(n, "key") for n in range(2))
    drain_through_errors(shop)
    find = records._ids

    def find_then_requeue(matching, beyond, *rest):
        found = find(matching, beyond, *rest)
        if beyond == ">" and found:
            records.requeue(first.id)
        return found

    monkeypatch.setattr(records, "_ids", find_then_requeue)

    assert (records.discard_all(), records.get(first.id).status) == (1, "pending")


def test_a_pause_is_recorded_and_shown(shop, records):
    shop.admin.pause("default", actor="ada", reason="migration")

    [change] = shop.admin.changes()
    assert (trail([change]), change.subject) == ([("pause", "ada", "migration")], "default")
    assert [lane.paused for lane in records.stats().lanes] == [True]


def test_the_quarantine_can_be_viewed_resubmitted_and_dropped(shop, records, sql):
    shop.accept(message("known", "first", tenant="t"))
    conflict = to_document(message("known", "second", tenant="t")).encode()
    accept_or_quarantine(shop, "test", [b"{broken", conflict], from_document)
    refused, broken = records.quarantined()
    own, other = shop.admin.tenant("t"), shop.admin.tenant("u")

    assert (own.get_quarantined(refused.id).body, own.count_quarantined()) == (conflict, 1)
    for action in other.get_quarantined, other.resubmit, other.drop:
        with pytest.raises(NotFound):
            action(refused.id)
    with pytest.raises(IdentityConflict):
        own.resubmit(refused.id)
    with pytest.raises(InvalidMessage, match="another tenant"):
        own.resubmit(refused.id, message("new", tenant="u"))
    own.resubmit(refused.id, conflict.replace(b"known", b"new"), actor="ada")
    records.drop(broken.id, actor="bob", reason="junk")
    drain(shop)

    assert (sql.effects(), records.count_quarantined()) == (["default first", "default second"], 0)
    assert trail(shop.admin.changes()) == [("drop", "bob", "junk"), ("resubmit", "ada", "")]
