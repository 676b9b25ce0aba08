"""What the database says happened, and whether that is exactly once."""

from dataclasses import dataclass
from typing import Any, Self

import psycopg

_TALLY = """
    WITH dead AS (
        SELECT (payload::json ->> 'id')::integer AS order_id
        FROM inbox.work LEFT JOIN inbox.receipts USING (id) WHERE status = 'dead'
    ), lost AS (
        SELECT order_id FROM sent
        EXCEPT (SELECT order_id FROM invoices INTERSECT SELECT order_id FROM parcels)
        EXCEPT SELECT order_id FROM dead
    )
    SELECT (SELECT count(*) FROM sent),
           (SELECT count(*) - count(DISTINCT order_id) FROM sent),
           (SELECT count(*) FROM inbox.failures),
           (SELECT count(*) FROM inbox.failures WHERE error_class = 'LeaseExpired'),
           (SELECT count(*) FROM invoices),
           (SELECT count(*) FROM parcels),
           (SELECT count(*) - count(DISTINCT order_id) FROM invoices)
               + (SELECT count(*) - count(DISTINCT order_id) FROM parcels),
           (SELECT count(*) FROM lost),
           (SELECT count(*) FROM dead),
           (SELECT count(*) FROM inbox.quarantine)
"""


@dataclass(frozen=True)
class Tally:
    sent: int
    duplicates: int
    failures: int
    crashes: int
    effects: int
    shipped: int
    repeated: int
    lost: int
    dead: int
    quarantined: int

    @classmethod
    def read(cls, db: psycopg.Connection[Any]) -> Self:
        [row] = db.execute(_TALLY)
        return cls(*row)

    def faults(self) -> list[str]:
        # One order is poison: it must end as a dead letter, and leave no invoice.
        billable = self.sent - self.duplicates - 1
        expected = {"effects": billable, "shipped": billable}
        expected |= {"repeated": 0, "lost": 0, "dead": 1, "quarantined": 0}
        return [
            f"{name} is {getattr(self, name):,} and should be {number:,}"
            for name, number in expected.items()
            if getattr(self, name) != number
        ]

    def __str__(self) -> str:
        rows = [
            ("sent", self.sent, "messages, through accept.delay"),
            ("duplicates", self.duplicates, "of them were copies"),
            ("failures", self.failures, f"attempts rolled back, {self.crashes} by a lost worker"),
            ("effects", self.effects, "invoices, in a table with no unique constraint"),
            ("shipped", self.shipped, "parcels, by a second consumer that the outbox feeds"),
            ("repeated", self.repeated, "invoices or parcels for an order that already had one"),
            ("lost", self.lost, "orders neither billed and shipped nor kept as dead letters"),
            ("dead", self.dead, "kept as a dead letter, with its errors"),
        ]
        return "\n".join(f"  {name:<10} {number:>7,}  {meaning}" for name, number, meaning in rows)
