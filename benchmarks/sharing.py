"""Groups and batches, also where every message updates one of three rows."""

from benchmarks.shop import accept_all, handled_per_second, inbox
from benchmarks.workload import orders, sql


def measure():
    inbox.db.migrate()
    accept_all(orders(30_000), consumer="groups")
    yield "group", handled_per_second(30_000)

    accept_all(orders(200_000), consumer="batches")
    yield "batch", handled_per_second(200_000)

    sql("CREATE TABLE totals AS SELECT generate_series(0, 2) AS id, 0 AS total")
    for name, consumer in {"singly": "default", "group": "groups", "batch": "batches"}.items():
        accept_all(orders(8000, start=10**6), "hot", consumer=consumer)
        yield f"hot rows, {name}", handled_per_second(8000)
