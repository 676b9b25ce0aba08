"""Finding and counting records."""

import pytest

from inbox_core import InvalidSetting, Status
from inbox_core.admin.upkeep import keep_up
from inbox_core.lifecycle.pulses import pulse
from tests.support.effects import drain_through_errors, emit, message


@pytest.fixture
def mixed(shop, outbox, records):
    shop.accept_many(
        [
            message("done", tenant="a"),
            message("dead1", "key", tenant="a", key="k"),
            message("behind", tenant="a", key="k"),
            message("dead2", "key", tenant="b", type="other"),
            message("dead3", "value", consumer="audit", source="crm"),
            message("later", delay=600),
            message("nobody's", consumer="gone", tenant="b"),
        ]
    )
    records.discard(shop.accept(message("dropped", tenant="b")).id)
    emit(outbox, payload="key", tenant="a"), emit(outbox, id="e")
    drain_through_errors(shop, outbox)
    return shop


def names(page):
    return [record.message_id for record in page]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"status": "dead"}, ["dead3", "dead2", "dead1"]),
        ({"status": Status.QUEUED}, ["behind"]),
        ({"status": "completed"}, ["done"]),
        ({"status": "discarded", "type": None}, ["dropped"]),
        ({"status": "dead", "consumer": "default", "type": "other"}, ["dead2"]),
        ({"error_class": "KeyError"}, ["dead2", "dead1"]),
        ({"message_id": "dead1", "status": "dead"}, ["dead1"]),
        ({"message_id": "%"}, []),
        ({"source": "crm"}, ["dead3"]),
        ({"key": "k"}, ["behind", "dead1"]),
        ({"older_than": 3600}, []),
    ],
)
def test_a_list_has_what_matches_every_filter(mixed, records, filters, expected):
    assert names(records.list(**filters)) == expected
    assert records.count(**filters) == len(expected)


def test_pages_cover_everything_once_while_more_arrives(mixed, records):
    everything, seen, before = names(records.list()), [], None

    for _ in range(3):
        page = records.list(before=before, limit=3)
        seen, before = seen + names(page), page.next
        mixed.accept(message(before or "last"))

    assert (seen, before, len(seen)) == (everything, None, 8)


@pytest.mark.parametrize("filters", [{"status": "ded"}, {"destination": "x"}, {"limit": 5000}])
def test_a_filter_that_means_nothing_is_refused(records, filters):
    with pytest.raises(InvalidSetting):
        records.list(**filters)


def test_stats_count_each_consumer_and_destination(mixed, outbox, records, db, sql):
    sql("UPDATE inbox.work SET ready_at = ready_at - interval '90 s'")
    pulse(db, "worker", ["inbox:default"])

    stats = records.stats()

    assert +stats.counts == {"completed": 1, "dead": 3, "queued": 1, "pending": 2, "discarded": 1}
    assert (stats.blocked_keys, stats.unserved) == (1, ["gone"])
    ages = {lane.name: lane.oldest_due for lane in stats.lanes}
    assert ages == {"audit": 0, "default": 0, "gone": pytest.approx(90, abs=20)}
    assert [(it.name, it.error_class, it.count) for it in records.dead_letters()] == [
        ("default", "KeyError", 2),
        ("audit", "ValueError", 1),
    ]
    assert +outbox.admin.all_tenants().stats().counts == {"completed": 1, "dead": 1}


def test_keyed_work_that_nobody_claims_ages(inbox, records, sql):
    inbox.accept(message(key="k"))
    sql("UPDATE inbox.key_hints SET at = at - interval '90 s'")

    assert records.stats().oldest_due == pytest.approx(90, abs=20)


def test_a_view_counts_lists_and_changes_only_its_tenants_records(mixed, outbox, records):
    view = mixed.admin.tenant("b")

    assert names(view.list()) == ["dropped", "nobody's", "dead2"]
    assert names(view.list(status="dead")) == ["dead2"]
    assert +view.stats().counts == {"dead": 1, "pending": 1, "discarded": 1}
    assert [lane.name for lane in view.stats().lanes] == ["default", "gone"]
    assert [(it.count, it.error) for it in view.dead_letters()] == [(1, "'secret of dead2'")]
    assert (view.purge(), view.requeue_all(), view.discard_all()) == (1, 1, 0)
    assert names(records.list(status="dead")) == ["dead3", "dead1"]
    assert [outbox.admin.tenant(it).count() for it in "ab"] == [1, 0]
    assert names(mixed.admin.untenanted().list()) == ["later", "dead3"]


def test_totals_survive_crashes_and_the_folding_of_old_history(shop, records, db, sql):
    shop.accept_many([message(n) for n in range(5)] + [message("bad", "key")])
    token = sql.one("SELECT gen_random_uuid()")
    first, *_ = sql.one("SELECT inbox.claim('inbox:default', %s, 60, 3, 1000)", token)
    sql("CALL inbox.finish(%s, %s::bigint[], 'completed')", token, [first])
    sql.expire_leases()
    drain_through_errors(shop)
    keep_up(db, {})
    history = shop.admin.history()
    assert (sum(it.completed for it in history), history[-1].backlog) == (5, 0)

    sql("UPDATE inbox.tallies SET at = at - interval '1 day'; DELETE FROM inbox.samples")
    keep_up(db, {})

    lane = {it.name: it for it in records.stats().lanes}["default"]
    assert (lane.counts["completed"], lane.failed_attempts, lane.deaths) == (5, 2, 1)
    assert sql.count("inbox.tallies") == 1
