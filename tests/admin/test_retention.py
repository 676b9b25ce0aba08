"""Forgetting finished work, by hand and by rule."""

import pytest

from inbox_core import IdentityConflict, Inbox
from inbox_core.admin import upkeep
from tests.support.effects import deliveries, drain_through_errors, emit, message

DAY = 24 * 3600


def age(sql, days):
    sql("UPDATE inbox.outcomes SET finished_at = finished_at - make_interval(days => %s)", days)


def test_a_purge_takes_only_finished_payloads_and_errors_and_dedup_survives(shop, records, broken):
    sent = [message("recovered", "key", headers={"h": "v"}), message("dead", "value")]
    recovered, dead = shop.accept_many(sent)
    drain_through_errors(shop)
    del broken["key"]
    records.requeue(recovered.id)
    drain_through_errors(shop)

    assert (records.purge(DAY), records.purgeable(), records.purge(), records.purge()) == (
        0,
        1,
        1,
        0,
    )

    purged, kept = records.get(recovered.id), records.get(dead.id)
    assert (purged.purged, purged.document, purged.headers) == (True, None, {})
    [failure] = purged.failures
    assert (failure.error_class, failure.error, failure.traceback) == ("KeyError", "", "")
    assert (kept.payload, kept.failures[0].error) == ("value", "secret of dead")
    assert shop.accept(sent[0]).duplicate
    with pytest.raises(IdentityConflict):
        shop.accept(message("recovered", "other"))


def test_an_event_keeps_its_payload_while_any_delivery_needs_it(outbox):
    half, whole = emit(outbox, "both", "key"), emit(outbox, "both", "fine")
    drain_through_errors(outbox)

    outbox.admin.all_tenants().purge()

    assert [it.payload for it in deliveries(outbox, half)] == ["key", "key"]
    assert [it.purged for it in deliveries(outbox, whole)] == [True, True]


def test_an_event_keeps_its_payload_until_its_last_delivery_is_old_enough(outbox, sql):
    event = emit(outbox, "both", "fine")
    drain_through_errors(outbox)
    sql("UPDATE inbox.outcomes SET finished_at = '2000-01-01' WHERE lane = 'outbox:sink'")

    assert outbox.admin.all_tenants().purge(DAY) == 0
    assert [it.payload for it in deliveries(outbox, event)] == ["fine", "fine"]


def test_by_default_only_published_deliveries_expire(shop, outbox, records, db, sql):
    shop.accept(message(payload="kept"))
    old, half = emit(outbox), emit(outbox, "both", "key")
    drain_through_errors(shop, outbox)
    age(sql, 2)
    recent = emit(outbox)
    drain_through_errors(outbox)
    age(sql, 6)

    upkeep.keep_up(db, shop.retention | outbox.retention)

    left = [[it.status for it in deliveries(outbox, event)] for event in (old, half, recent)]
    assert (left, sql.count("inbox.events")) == ([[], ["dead"], ["completed"]], 2)
    assert records.get(1).payload == "kept"


def test_rules_work_in_batches_and_find_what_finishes_late(shop, records, db, sql, monkeypatch):
    monkeypatch.setattr(upkeep, "_BATCH", 3)
    rules = Inbox(db, keep_payloads=DAY, keep_receipts=10 * DAY).retention
    dead = shop.accept(message("dead", "key"))
    shop.accept_many(message(n) for n in range(10))
    drain_through_errors(shop)
    age(sql, 2)

    upkeep.keep_up(db, rules)
    assert [it.message_id for it in records.list() if not it.purged] == ["dead"]
    assert shop.accept(message(1)).duplicate

    age(sql, 9)
    records.discard(dead.id)
    upkeep.keep_up(db, rules | {"keep_payloads": 0})
    assert [(it.message_id, it.purged) for it in records.list()] == [("dead", True)]
    assert not shop.accept(message(1)).duplicate
