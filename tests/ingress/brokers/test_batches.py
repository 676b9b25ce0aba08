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
