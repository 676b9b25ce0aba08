"""Getting, requeueing and discarding a record."""

import pytest

from inbox_core import NotFound, PermanentError, StateConflict, Status
from inbox_core.testing import drain
from tests.support.effects import drain_through_errors, message, together, write


@pytest.fixture
def fixed(inbox):
    """The handler fails until something is put in this list."""
    fixes = []

    @inbox.handler("thing", max_attempts=2)
    def handle(payload, ctx):
        if not fixes:
            raise PermanentError("broken") if payload == "permanent" else RuntimeError("broken")
        write(ctx)

    return fixes


def test_a_record_shows_the_message_but_its_repr_hides_the_payload(inbox, records):
    sent = message("m", {"card": "4111"}, tenant="t", key="k", headers={"h": "v"})

    record = records.get(inbox.accept(sent).id)

    assert (record.message_id, record.source, record.consumer) == ("m", "test", "default")
    assert (record.tenant, record.key, record.headers) == ("t", "k", {"h": "v"})
    assert record.payload == {"card": "4111"}
    assert "card" not in repr([record, sent])


def test_of_concurrent_requeues_one_wins_renews_the_budget_and_keeps_the_history(
    inbox, records, sql, fixed
):
    receipt = inbox.accept(message())
    drain_through_errors(inbox)

    def requeue():
        try:
            return records.requeue(receipt.id).status
        except StateConflict:
            return None

    assert [status for status in together(*[requeue] * 6) if status] == [Status.PENDING]
    drain_through_errors(inbox)
    assert [failure.attempt for failure in records.get(receipt.id).failures] == [1, 2, 1, 2]

    fixed.append(True)
    records.requeue(receipt.id)
    drain(inbox)
    assert sql.effects() == ["m"]
    for change in records.requeue, records.discard:
        with pytest.raises(StateConflict, match="is completed"):
            change(receipt.id)


def test_a_discarded_message_never_runs_and_still_deduplicates(inbox, records, sql, fixed):
    fixed.append(True)

    assert records.discard(inbox.accept(message()).id).status == Status.DISCARDED

    assert inbox.accept(message()).status == Status.DISCARDED
    assert (drain(inbox), sql.effects()) == (0, [])


def test_a_message_that_is_being_handled_cannot_be_discarded(inbox, records, sql):
    @inbox.handler("thing")
    def handle(payload, ctx):
        with pytest.raises(StateConflict, match="is processing"):
            records.discard(ctx.receipt_id)
        write(ctx)

    inbox.accept(message())
    drain(inbox)

    assert sql.effects() == ["m"]


def test_a_view_cannot_reach_another_tenants_records(inbox, records, fixed):
    receipts = inbox.accept_many(message(payload="permanent", tenant=t) for t in (1, 2, None))
    drain_through_errors(inbox)
    views = [inbox.admin.tenant(1), inbox.admin.tenant("2"), inbox.admin.untenanted()]

    for view, own in zip(views, receipts, strict=True):
        for foreign in set(receipts) - {own}:
            for action in view.get, view.requeue, view.discard:
                with pytest.raises(NotFound):
                    action(foreign.id)
        assert view.get(own.id).status == Status.DEAD
