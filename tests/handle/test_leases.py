"""Only the worker that holds a live lease can change anything."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
import sqlalchemy as sa

from inbox_core import Inbox, Status, Unavailable
from inbox_core.errors import TimedOut
from inbox_core.lifecycle.reaper import reap
from inbox_core.testing import drain
from inbox_tasks.demo.servers import wait_until
from tests.support.effects import drain_through_errors, message, write, write_effect


@pytest.fixture
def background():
    with ThreadPoolExecutor(4) as pool:
        yield pool.submit


@pytest.mark.parametrize("late_end", ["completes", "fails"])
@pytest.mark.parametrize("meanwhile", ["expiry alone", "takeover", "requeue"])
def test_a_worker_that_lost_its_lease_changes_nothing(
    inbox, db, records, sql, background, meanwhile, late_end
):
    # Some roles may not end other backends, so the fence must hold without that.
    sql("CREATE OR REPLACE FUNCTION inbox.cut_off(_token uuid) RETURNS void LANGUAGE sql AS ''")
    stale = Inbox(db, max_attempts=1 if meanwhile == "requeue" else 5, lease=600)
    started, carry_on = threading.Event(), threading.Event()

    @stale.handler("thing")
    def stalls(payload, ctx):
        write(ctx, "stale")
        started.set()
        carry_on.wait(30)
        assert late_end == "completes"

    @inbox.handler("thing")
    def takes_over(payload, ctx):
        write(ctx, "fresh")
        let_the_stale_worker_finish()

    def let_the_stale_worker_finish():
        before = records.get(receipt.id)
        assert sql.one("SELECT inbox.heartbeat(%s, 600)", token) is False
        sql("SELECT inbox.hand_back(%s, %s, false)", token, [receipt.id])
        carry_on.set()
        with suppress(Exception):
            stalled.result()
        assert records.get(receipt.id) == before

    receipt = inbox.accept(message())
    stalled = background(drain, stale)
    started.wait(30)
    token = sql.one("SELECT token FROM inbox.claims")
    sql.expire_leases()
    if meanwhile == "expiry alone":
        let_the_stale_worker_finish()
        assert sql.effects() == []
    elif meanwhile == "requeue":
        reap(db)
        records.requeue(receipt.id)
    drain(inbox)

    assert sql.effects() == ["fresh"]


@pytest.mark.parametrize("may_end_backends", [True, False])
def test_a_race_between_the_reaper_and_a_completion_gives_one_effect(
    inbox, db, sql, background, may_end_backends
):
    if not may_end_backends:
        sql("CREATE OR REPLACE FUNCTION inbox.cut_off(_token uuid) RETURNS void LANGUAGE sql AS ''")
    sql.hold_commits()
    inbox.handler("thing")(write_effect)
    inbox.accept(message())
    committing = background(drain_through_errors, inbox)
    wait_until(sql.waiting_for_locks, "the commit to block")

    sql.expire_leases()
    reap(db)
    sql.release_commits()
    committing.result()
    drain(inbox)

    assert sql.effects() == ["m"]
    assert sql("SELECT attempts FROM inbox.outcomes") == [(2 if may_end_backends else 1,)]


def test_a_lost_answer_to_commit_does_not_become_a_retry(proxy, records, sql):
    inbox = Inbox(proxy.url, retry_base=0)
    inbox.handler("thing")(write_effect)
    inbox.consumers["default"].claim_size = 2
    first, second = inbox.accept_many([message("first"), message("second")])

    proxy.lose_answer_to(b";COMMIT")
    drain_through_errors(inbox)
    drain(inbox)

    assert sql.effects() == ["first", "second"]
    for record in records.get(first.id), records.get(second.id):
        assert (record.status, record.attempts, record.failures) == (Status.COMPLETED, 1, ())


@pytest.mark.parametrize("outage", ["refusing", "silent"])
def test_when_the_outcome_cannot_be_learnt_the_claim_is_left_to_its_lease(
    inbox, proxy, records, sql, outage
):
    cut_off = Inbox(f"{proxy.url}?connect_timeout=2", timeout=0.5)
    for box in inbox, cut_off:
        box.handler("thing")(write_effect)
    cut_off.consumers["default"].claim_size = 2
    _, second = cut_off.accept_many([message("first"), message("second")])

    proxy.lose_answer_to(b";COMMIT", then=partial(proxy.fail, outage))
    with suppress(Unavailable):
        drain(cut_off)

    assert records.get(second.id).status == Status.PROCESSING
    sql.expire_leases()
    wait_until(lambda: drain(inbox), "the reaper")
    assert sql.effects() == ["first", "second"]


def test_heartbeats_keep_a_handler_that_outlasts_the_lease(db, sql):
    inbox = Inbox(db, lease=1)

    @inbox.handler("thing")
    def handle(payload, ctx):
        first_expiry = sql.one("SELECT expires_at FROM inbox.claims")
        outlasted = "SELECT clock_timestamp() > %s + interval '0.5 s'"
        wait_until(lambda: reap(db) or sql.one(outlasted, first_expiry), "the first lease")
        write(ctx)

    inbox.accept(message())

    assert (drain(inbox), sql.effects()) == (1, ["m"])


def spin(ctx):
    while True:
        pass


STUCK = {
    "sql": lambda ctx: ctx.connection.execute(sa.text("SELECT pg_sleep(600)")),
    "sql, renamed": lambda ctx: ctx.connection.exec_driver_sql(
        "SET LOCAL application_name = 'billing'; SELECT pg_sleep(600)"
    ),
    "python": spin,
    "sleep": lambda ctx: time.sleep(1.5),
}


@pytest.mark.parametrize("where", STUCK)
def test_a_stuck_handler_is_cut_off_at_its_time_out_and_frees_its_locks(db, records, sql, where):
    inbox, ended = Inbox(db, retry_base=600), threading.Event()

    @inbox.handler("thing", timeout=0.3)
    def gets_stuck(payload, ctx):
        write(ctx, "before")
        try:
            STUCK[where](ctx)
        finally:
            with suppress(BaseException):
                write(ctx, "after")
            ended.set()

    receipt = inbox.accept(message())
    with pytest.raises(TimedOut):
        drain(inbox)

    sql("BEGIN; SET LOCAL lock_timeout = '10s'; LOCK effects; COMMIT")
    assert ended.wait(10)
    record = records.get(receipt.id)
    assert (record.status, record.error_class) == (Status.RETRYABLE, "TimedOut")
    assert "in gets_stuck" in record.failures[0].traceback
    assert (sql.effects(), db.engine.pool.checkedout()) == ([], 0)


def test_a_slow_message_does_not_hold_up_those_claimed_with_it(inbox, sql, background):
    @inbox.handler("thing")
    def handle(payload, ctx):
        if ctx.message.id == "slow":
            wait_until(lambda: background(drain, inbox).result() or sql.effects(), "the others")
        write(ctx)

    inbox.consumers["default"].claim_size = 3
    inbox.accept_many([message("slow"), message("a"), message("b")])
    drain(inbox)

    assert sql.effects() == ["a", "b", "slow"]
    assert sql.column("SELECT DISTINCT attempts FROM inbox.outcomes") == [1]
