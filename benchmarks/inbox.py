"""Accepting and handling, by each route that users call."""

from benchmarks import shop, workload
from benchmarks.shop import accept_all, handled_per_second, inbox, message, tasks
from benchmarks.workload import orders, per_second


def measure():
    inbox.db.migrate()
    single, bulk = orders(2000), orders(28_000, start=2000)
    yield "accept", per_second(len(single), lambda: [inbox.accept(message(it)) for it in single])
    yield "accept_many", per_second(len(bulk), lambda: accept_all(bulk))
    yield "accept_many, all duplicates", per_second(len(bulk), lambda: accept_all(bulk))
    yield "handle", handled_per_second(30_000)

    accept_all(orders(5000, start=100_000), "orm")
    yield "handle, pydantic and ORM", handled_per_second(5000)

    large = orders(4000, start=200_000, padding=10_000)
    yield "accept_many, 10 kB", per_second(len(large), lambda: accept_all(large))
    yield "handle, 10 kB", handled_per_second(len(large))

    for order in orders(2000, start=300_000):
        tasks.accept.delay(message(order))
    yield "accept.delay to effect", handled_per_second(2000)

    for start in range(400_000, 408_000, 500):
        tasks.accept_many.delay(map(message, orders(500, start)))
    yield "accept_many.delay to effect", handled_per_second(8000)

    with workload.beat(shop.__name__), workload.worker(shop.__name__):
        accept_all(orders(10, start=500_000))
        workload.handled_per_second(10)
        latencies = workload.milliseconds_to_effect(lambda order: inbox.accept(message(order)))
    yield "idle ms, median", workload.percentile(latencies, 50)
    yield "idle ms, p99", workload.percentile(latencies, 99)
