"""Eight minutes at full rate, with a snapshot held open for the middle four."""

import time

import psycopg

from benchmarks import workload
from benchmarks.shop import accept_all, inbox
from benchmarks.workload import MINUTE, orders, sql

BACKLOG = 20_000


class Feeder:
    """Keeps a backlog in front of the workers."""

    def __init__(self, connection):
        self.sent = 0
        self._connection = connection

    def rates(self, minutes):
        """Messages handled a second, in each half minute."""
        return [self._feed(MINUTE / 2) for _ in range(2 * minutes)]

    def _feed(self, seconds):
        began_at, before = time.monotonic(), self._handled()
        while time.monotonic() - began_at < seconds:
            if self.sent - self._handled() < BACKLOG:
                accept_all(orders(2000, self.sent))
                self.sent += 2000
            else:
                time.sleep(0.1)
        return (self._handled() - before) / (time.monotonic() - began_at)

    def _handled(self):
        return self._connection.execute("SELECT coalesce(max(n), 0) FROM effects").fetchone()[0]


def measure():
    inbox.db.migrate()
    shop = "benchmarks.shop"
    with (
        psycopg.connect(workload.DATABASE, autocommit=True) as connection,
        workload.beat(shop),
        workload.worker(shop) as worker,
    ):
        feeder = Feeder(connection)
        _, *before = feeder.rates(2)
        early = workload.largest_child(worker)
        with psycopg.connect(workload.DATABASE) as holder:
            holder.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            holder.execute("SELECT count(*) FROM effects")
            during = feeder.rates(4)
        after = feeder.rates(2)
        late = workload.largest_child(worker)
        workload.handled_per_second(feeder.sent)  # Checks that each had one effect.

    yield "before", sum(before) / len(before)
    yield "during, worst half minute", min(during)
    yield "after, last minute", sum(after[-2:]) / 2
    yield "messages", feeder.sent
    yield "child MB, after two minutes", early
    yield "child MB, at the end", late
    yield "failed attempts", sql("SELECT count(*) FROM inbox.failures")[0][0]
