"""Mapping and storing a batch, and the turns that the quarantine keeps."""

import psycopg
import pytest

from inbox_core import Inbox, InvalidMessage, InvalidSetting, Message, Status
from inbox_core.ingress.brokers import Incoming, RabbitMQ, register
from inbox_core.ingress.brokers.batch import Batch
from inbox_core.testing import drain
from tests.support.effects import message, write_effect


def source(**options):
    return RabbitMQ("amqp://127.0.0.1:1//", "never opened", name="test", **options)


def sent(id, body=b"{}", key="k", **headers):
    return Incoming.of(body, headers, {}, id=id, type="thing", key=key)


def store(inbox, *incoming, **options):
    Batch(inbox, source(**options), incoming).store()


def test_a_place_is_a_blocked_key_and_not_a_message_however_often_it_is_delivered(shop, records):
    for _ in range(2):
        store(shop, sent("a"), sent("bad", b"{"), sent("c"), sent("worse", b"["))
    drain(shop)

    stats = records.stats()
    assert (stats.blocked_keys, stats.counts[Status.QUEUED], stats.oldest_due) == (1, 1, 0)
    assert (records.count(status="queued"), records.count_quarantined()) == (1, 2)
    assert [it.message_id for it in records.list(status="queued")] == ["c"]
    assert (records.discard_all(status="queued"), records.stats().blocked_keys) == (1, 1)


def test_after_the_mapping_is_fixed_a_message_takes_its_turn_though_the_backlog_is_full(db, sql):
    inbox = Inbox(db, max_pending=2)
    inbox.handler("thing", consumer="billing")(write_effect)
    options = {"consumer": "billing", "tenant": lambda it: it.headers["shop"]}

    def mapping(header):
        return lambda it: Message(it.headers[header], "test", "thing", it.body)

    first, later = sent(None, shop="t", old="a"), [sent(None, shop="t", new=id) for id in "bc"]
    store(inbox, first, *later, mapping=mapping("new"), **options)
    drain(inbox)
    view = inbox.admin.tenant("t")
    [kept] = view.quarantined()
    assert (sql.effects(), kept.key, kept.error) == ([], "k", "the mapping raised KeyError: 'new'")
    with pytest.raises(InvalidMessage, match="no source named 'test'"):
        view.resubmit(kept.id)

    register(inbox, [source(mapping=mapping("old"), **options)])
    receipt = view.resubmit(kept.id)
    drain(inbox)

    assert (sql.effects(), view.get(receipt.id).message_id) == (["a", "b", "c"], "a")
    assert sql.count("inbox.work") == 0


@pytest.mark.parametrize("together", [True, False])
def test_a_conflict_holds_its_key(shop, records, sql, together):
    batches = [[sent("a", b"1")], [sent("a", b"2"), sent("b")]]
    for batch in [batches[0] + batches[1]] if together else batches:
        store(shop, *batch)
    drain(shop)
    [kept] = records.quarantined()
    assert (sql.effects(), kept.code) == (["a"], "identity_conflict")

    records.resubmit(kept.id, message("elsewhere", key="another"))
    drain(shop)

    assert sorted(sql.effects()) == ["a", "b", "elsewhere"]


def test_nothing_is_quarantined_when_the_database_refuses_everything(shop, records, sql):
    sql("ALTER TABLE inbox.receipts ADD CHECK (false)")
    batch = Batch(shop, source(), [sent("a"), sent("b")])

    for _ in range(10):
        with pytest.raises(psycopg.Error):
            batch.store()

    assert (len(batch.left), records.count_quarantined()) == (2, 0)


def test_a_mapping_can_ignore_a_message_and_a_binary_key_is_kept_as_its_digest(shop, records):
    def mapping(it):
        return Message(it.id, "test", it.type, it.body) if it.body else None

    store(shop, sent("tombstone", b""), sent("a", key=b"\0\xff"), mapping=mapping)

    assert [(it.message_id, it.key[:7]) for it in records.list()] == [("a", "sha256:")]
    assert records.count_quarantined() == 0


def test_two_sources_cannot_share_a_name(inbox):
    with pytest.raises(InvalidSetting, match="two sources"):
        register(inbox, [source(), source()])


def test_two_tenants_bad_messages_with_one_id_each_hold_their_key(shop, sql):
    for tenant in "ttu":
        batch = sent("a", b"{", shop=tenant), sent("b", shop=tenant)
        store(shop, *batch, tenant=lambda it: it.headers["shop"])
    drain(shop)

    kept = shop.admin.all_tenants().quarantined()
    assert ([(it.tenant, it.key) for it in kept], sql.effects()) == ([("u", "k"), ("t", "k")], [])


@pytest.mark.parametrize(
    ("header", "mapping", "rows"),
    [
        ("trace", None, 1),
        ("event_tenant", None, 2),
        ("shop", lambda it: it.json(), 2),
        ("shop", lambda it: Message(it.headers["shop"], "test", "thing", it.body), 2),
        ("shop", lambda it: Message("a", it.headers["shop"], "thing", it.body), 2),
    ],
)
def test_only_copies_share_a_row_in_the_quarantine(shop, records, header, mapping, rows):
    store(shop, *(sent("a", b"{", **{header: it}) for it in "121"), mapping=mapping)

    assert records.count_quarantined() == rows


@pytest.mark.parametrize("is_next", [True, False])
def test_a_copy_that_was_stored_meanwhile_runs_in_the_originals_turn(shop, records, sql, is_next):
    store(shop, sent("first"))
    store(shop, sent("a"), mapping=lambda it: it.headers["missing"])
    store(shop, sent("b"), sent("a"), sent("c"))
    if is_next:
        drain(shop)
    [copy] = records.list(message_id="a")
    register(shop, [source()])

    receipt = records.resubmit(records.quarantined()[0].id)
    drain(shop)

    assert (sql.effects(), sql.count("inbox.work")) == (["first", "a", "b", "c"], 0)
    assert (receipt.duplicate, receipt.id == copy.id) == (True, is_next)
    assert records.get(receipt.id).message_id == "a"


def test_a_copy_ahead_of_the_turn_stays_where_it_is(shop, records, sql):
    store(shop, sent("a", b"1"), sent("b"), sent("a", b"2"), sent("c"))

    records.resubmit(records.quarantined()[0].id, Message("a", "test", "thing", b"1"))
    drain(shop)

    assert sql.effects() == ["a", "b", "c"]


def test_a_corrected_message_with_no_key_gets_the_originals(shop, records, sql):
    store(shop, sent("a", b"{"), sent("b"))

    receipt = records.resubmit(records.quarantined()[0].id, message("a"))
    drain(shop)

    assert (sql.effects(), records.get(receipt.id).key) == (["a", "b"], "k")


@pytest.mark.parametrize("option", ["mapping", "key", "tenant"])
def test_an_async_function_is_refused(option):
    async def choose(incoming): ...

    with pytest.raises(InvalidSetting, match="choose is async"):
        source(**{option: choose})
