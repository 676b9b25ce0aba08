"""Publishing: order, fan-out, failures and outages."""

import time

import pytest

from inbox_core import Event, NotFound, Outbox, PermanentError, RetryLater, Unavailable
from inbox_core.destinations import BatchDestination, Function, Recipients
from inbox_core.errors import TimedOut
from inbox_core.testing import drain
from tests.support.effects import deliveries, drain_through_errors, emit, states, together


class Batches(BatchDestination):
    name = "batches"

    def __init__(self, verdict=lambda event: None):
        self.batches = []
        self.verdict = verdict

    def publish_many(self, events):
        self.batches.append([event.payload for event in events])
        return list(map(self.verdict, events))


def emit_all(outbox, events):
    with outbox.db.engine.begin() as tx:
        return outbox.emit_many(tx, events)


def test_no_transaction_is_open_during_a_publish(db, sql):
    busy = """pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
              AND backend_type = 'client backend' AND state <> 'idle'"""
    seen = []
    outbox = Outbox(
        db, {"*": [lambda _: seen.append((sql.count(busy), db.engine.pool.checkedout()))]}
    )

    emit(outbox)
    drain(outbox)

    assert seen == [(0, 0)]


def test_a_batch_is_published_oldest_first(db):
    destination = Batches()
    outbox = Outbox(db, {"*": [destination]})

    emit_all(outbox, [Event("thing", n, tenant=tenant) for n, tenant in enumerate("ccbaab")])
    drain(outbox)

    assert destination.batches == [[0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize("batched", [False, True])
def test_two_relays_keep_each_keys_order_through_retries(db, batched):
    published, failed = [], set()

    def publish(event):
        if event.payload % 5 == 0 and event.id not in failed:
            failed.add(event.id)
            raise RuntimeError
        published.append(event.payload)

    def verdict(event):
        try:
            publish(event)
        except RuntimeError as error:
            return error

    def relay():
        return Outbox(db, {"*": [Batches(verdict) if batched else publish]}, retry_base=0)

    emit_all(relay(), [Event("thing", n, key=n % 4) for n in range(100)])
    together(*[lambda: drain_through_errors(relay())] * 2)
    drain_through_errors(relay())

    assert sorted(published, key=lambda n: n % 4) == sorted(range(100), key=lambda n: n % 4)


def test_of_three_destinations_one_fails_and_the_others_get_the_event_once(db):
    first, third, broken = [], [], [True]

    def second(event):
        assert not broken

    routes = {"*": [Function(first.append, "first"), second, Function(third.append, "third")]}
    outbox = Outbox(db, routes, retry_base=0, max_attempts=3)
    event = emit(outbox, tenant="t")
    drain_through_errors(outbox)
    assert states(outbox, event) == [("completed", 1), ("dead", 3), ("completed", 1)]

    broken.clear()
    dead = deliveries(outbox, event)[1]
    with pytest.raises(NotFound):
        outbox.admin.untenanted().requeue(dead.id)
    outbox.admin.tenant("t").requeue(dead.id)
    drain(outbox)

    assert states(outbox, event) == [("completed", 1)] * 3
    assert first == third == [event]


def test_each_event_of_a_batch_gets_its_own_verdict(db):
    errors = [None, RuntimeError(), PermanentError(), RetryLater(600), None]
    outbox = Outbox(db, {"*": [Batches(lambda event: errors[event.payload])]}, retry_base=600)

    events = emit_all(outbox, [Event("thing", n) for n in range(5)])
    drain_through_errors(outbox)

    expected = [("completed", 1), ("retryable", 1), ("dead", 1), ("retryable", 0), ("completed", 1)]
    assert states(outbox, *events) == expected


def test_an_event_that_makes_its_whole_batch_raise_pays_alone(db):
    outbox = Outbox(db, {"*": [Batches(lambda event: 1 // event.payload and None)]}, max_attempts=1)

    events = emit_all(outbox, [Event("thing", n, tenant=n) for n in (1, 0, 1, 1)])
    drain_through_errors(outbox)

    assert [status for status, _ in states(outbox, *events)] == ["completed", "dead"] + [
        "completed"
    ] * 2


def test_an_outage_backs_off_as_a_whole_and_spends_no_attempts(db, sql):
    down = [Unavailable("no route to host")]
    destination = Batches(lambda event: down[0])
    outbox = Outbox(db, {"*": [destination]}, max_attempts=1)
    events = emit_all(outbox, [Event("thing", n) for n in range(3)])

    for _ in range(20):
        sql.make_due()
        drain(outbox)
    sql("UPDATE inbox.lanes SET down_since = down_since - interval '5 hours', retry_at = NULL")
    drain(outbox)
    probes = len(destination.batches)
    drain(outbox)

    assert destination.batches == [[0, 1, 2]] + [[0]] * (probes - 1)
    assert states(outbox, *events) == [("pending", 0)] * 3
    assert deliveries(outbox, events[2])[0].error == "no route to host"
    scoped = outbox.admin.untenanted()
    assert "route" not in scoped.list()[0].error + scoped.stats().lanes[0].outage
    assert 0 < sql.one("SELECT seconds FROM inbox.due_in('{outbox:batches}')") <= 3
    down[0] = None
    sql.make_due()
    drain(outbox)
    assert states(outbox, *events) == [("completed", 1)] * 3


def test_an_event_that_looks_like_an_outage_does_not_block_its_destination(db, sql):
    outbox = Outbox(db, {"*": [Batches(lambda event: Unavailable() if event.payload else None)]})
    fatal = emit(outbox, payload=True)
    drain(outbox)
    behind = emit(outbox)

    for _ in range(2):
        sql("UPDATE inbox.lanes SET down_since = now() - interval '1 min', retry_at = NULL")
        drain(outbox)

    assert states(outbox, fatal, behind) == [("pending", 0), ("completed", 1)]


def test_a_destination_that_hangs_is_timed_out(db):
    outbox = Outbox(db, {"*": [lambda event: time.sleep(2)]}, timeout=0.1, retry_base=600)
    event = emit(outbox)

    with pytest.raises(TimedOut):
        drain(outbox)

    assert states(outbox, event) == [("retryable", 1)]


def test_a_relay_that_lost_its_lease_marks_nothing(db, sql):
    outbox = Outbox(db, {"*": [lambda event: sql.expire_leases()]})
    event = emit(outbox)

    drain(outbox)

    assert states(outbox, event) == [("processing", 1)]


def test_a_delivery_for_an_unknown_destination_waits_for_a_release_that_knows_it(db):
    got = []
    old, new = Outbox(db, {"*": [repr]}), Outbox(db, {"*": [repr, got.append]})
    event = emit(new)

    drain(old)
    assert states(old, event) == [("completed", 1), ("pending", 0)]
    drain(new)
    assert got == [event]


@pytest.fixture
def room(db):
    class Room:
        def __init__(self):
            self.members, self.errors, self.tried = [], {}, []
            destination = Recipients(lambda event: self.members, self.send)
            self.outbox = Outbox(db, {"*": [destination]}, retry_base=0)

        def send(self, event, member):
            self.tried.append(member)
            if member in self.errors:
                raise self.errors[member]

        def attempt(self):
            self.tried = []
            with pytest.raises(Exception, match="recipients failed: 2"):
                drain(self.outbox)
            return sorted(self.tried)

    return Room()


def test_all_recipients_are_tried_and_only_failed_members_are_retried(room):
    event = emit(room.outbox)
    room.members, room.errors = [1, 2, 3, 4], {2: OSError(), 3: Unavailable()}
    assert room.attempt() == [1, 2, 3, 4]

    room.members = [1, 2, 4, 5]  # 3 has left, and 5 has joined.
    assert room.attempt() == [2]
    room.members, room.errors, room.tried = [1, 2, 3, 4, 5], {}, []
    drain(room.outbox)

    assert (room.tried, states(room.outbox, event)) == ([2], [("completed", 3)])


def test_a_permanent_error_for_one_recipient_does_not_end_anothers_retries(room):
    event = emit(room.outbox)
    room.members, room.errors = [2, 3], {2: PermanentError(), 3: OSError()}
    room.attempt()
    assert states(room.outbox, event) == [("retryable", 1)]

    del room.errors[3]

    assert (room.attempt(), states(room.outbox, event)) == ([2, 3], [("dead", 2)])


@pytest.mark.parametrize(("away", "status"), [([1, 2], "pending"), ([2], "retryable")])
def test_recipients_who_cannot_be_reached_cost_no_attempt(room, away, status):
    event = emit(room.outbox)
    room.members, room.errors = [1, 2], dict.fromkeys(away, Unavailable())

    drain(room.outbox)

    assert states(room.outbox, event) == [(status, 0)]
