"""An event is published if and only if its transaction commits."""

import psycopg
import pytest
from sqlalchemy.orm import Session

from inbox_core import (
    BatchError,
    Event,
    IdentityConflict,
    Inbox,
    InvalidMessage,
    InvalidSetting,
    Outbox,
)
from inbox_core.destinations import Function
from inbox_core.testing import drain
from tests.support.effects import deliveries, drain_through_errors, emit, message


@pytest.fixture
def got():
    return []


@pytest.fixture
def outbox(db, got):
    return Outbox(db, routes={"*": [got.append]})


@pytest.mark.parametrize("kind", ["session", "connection", "psycopg"])
def test_only_what_commits_is_published(outbox, db, url, got, kind):
    open = {
        "session": lambda: Session(db.engine),
        "connection": db.engine.connect,
        "psycopg": lambda: psycopg.connect(url),
    }
    with open[kind]() as tx:
        outbox.emit(tx, "thing", "rolled back")
        tx.rollback()
        sent = outbox.emit(tx, "thing", b"[1.10]", tenant=7, key="k", version=2, headers={"h": "v"})
        assert drain(outbox) == 0
        tx.commit()
    drain(outbox)

    assert got == [sent]
    assert (got[0].payload, got[0].body, got[0].tenant) == ([1.1], b"[1.10]", "7")
    assert (sent.correlation_id, sent.causation_id) == (sent.id, None)


def test_an_event_that_commits_after_a_later_one_is_not_skipped(outbox, db, got):
    with db.engine.begin() as slow:
        outbox.emit(slow, "thing", "early id")
        emit(outbox, payload="late id")
        drain(outbox)
    drain(outbox)

    assert [event.payload for event in got] == ["late id", "early id"]


def test_a_handlers_events_commit_with_it_once_and_descend_from_its_message(
    inbox, outbox, got, sql
):
    @inbox.handler("thing")
    def handle(payload, ctx):
        outbox.emit(ctx.session, "billed", ctx.attempt)
        if ctx.attempt == 2:
            sql.expire_leases()
        assert ctx.attempt > 1

    sent = message("order", tenant="t", headers={"correlation_id": "journey"})
    receipt = inbox.accept(sent)
    drain_through_errors(inbox, outbox)
    inbox.accept(sent)
    drain(inbox, outbox)

    [event] = got
    assert (event.payload, event.tenant) == (3, "t")
    assert (event.correlation_id, event.causation_id) == ("journey", "order")
    assert deliveries(outbox, event)[0].receipt_id == receipt.id
    assert emit(outbox).tenant is None


def test_the_same_id_is_one_event_and_other_content_is_a_conflict(outbox, db, got):
    first = emit(outbox, payload={"a": 1}, id=1)
    with db.engine.begin() as tx:
        assert outbox.emit(tx, "thing", {"a": 1.0}, id="1").occurred_at == first.occurred_at
        with pytest.raises(IdentityConflict):
            outbox.emit(tx, "thing", "other", id=1)
        with pytest.raises(BatchError):
            outbox.emit_many(tx, [Event("thing", 2, id=1), Event("thing", 3, id=1, tenant="t")])
    drain(outbox)

    assert sorted(event.body for event in got) == [b"3", b'{"a":1}']


def test_emit_many_checks_every_event_before_it_records_any(outbox, db, got):
    with db.engine.begin() as tx:
        with pytest.raises(InvalidMessage, match="is a set"):
            outbox.emit_many(tx, [Event("thing", "good"), Event("thing", {1})])
        sent = outbox.emit_many(tx, (Event("thing", n) for n in range(1200)))
    drain(outbox)

    assert got == sent
    assert [event.payload for event in got] == list(range(1200))


def test_emit_costs_one_round_trip(proxy):
    outbox = Outbox(proxy.url, routes={"*": [print, repr]})
    with psycopg.connect(proxy.url, prepare_threshold=None) as tx:
        outbox.emit(tx, "thing", "the first also checks the schema")
        before = proxy.requests

        outbox.emit(tx, "thing", None, key="k")

        assert proxy.requests == before + 1


def test_a_transaction_in_another_database_is_refused_and_another_route_to_ours_is_not(
    outbox, new_database, proxy
):
    with psycopg.connect(new_database()) as tx, pytest.raises(InvalidSetting, match="another data"):
        outbox.emit(tx, "thing", None)

    with psycopg.connect(proxy.url) as tx:
        outbox.emit(tx, "thing", None)
    assert drain(outbox) == 1


def test_a_delayed_event_waits(outbox, sql, got):
    emit(outbox, delay=3600)
    assert drain(outbox) == 0

    sql.make_due()

    assert (drain(outbox), len(got)) == (1, 1)


def test_an_event_goes_once_to_each_destination_of_every_matching_route(db):
    a, b, c = (Function(id, name) for name in "abc")
    outbox = Outbox(db, routes={"order.*": [a, b], "order.paid": [a, c], "unheard": []})

    def destinations(type):
        return sorted(it.destination for it in deliveries(outbox, emit(outbox, type)))

    assert [destinations(it) for it in ("order.paid", "order.sent", "unheard")] == [
        ["a", "b", "c"],
        ["a", "b"],
        [],
    ]
    with pytest.raises(InvalidMessage, match="'odrer' has no route"):
        emit(outbox, "odrer")


async def coroutine(event):
    pass


@pytest.mark.parametrize(
    ("routes", "reason"),
    [
        ({"a": [lambda event: 1], "b": [lambda event: 2]}, "two different destinations"),
        ({"a": print}, "must be a list"),
        ({"a": ["shop.task"]}, "a destination is a function"),
        ({"a": [Inbox]}, "a destination is a function"),
        ({"a": [coroutine]}, "is async"),
        ({"a*": []}, "would match nothing"),
    ],
)
def test_routes_that_cannot_work_are_refused(routes, reason):
    with pytest.raises(InvalidSetting, match=reason):
        Outbox("postgresql://", routes=routes)
