"""What keys and tenant fairness cost."""

from benchmarks import shop, workload
from benchmarks.shop import accept_all, handled_per_second, inbox, message
from benchmarks.workload import orders, sql

COUNT = 12_000


def measure():
    inbox.db.migrate()
    accept_all(orders(COUNT))
    yield "no keys", handled_per_second(COUNT)

    for start, name, options in [
        (10**5, "1,000 keys", lambda n: {"key": n % 1000}),
        (2 * 10**5, "one key", lambda n: {"key": "only"}),
        (3 * 10**5, "10,000 tenants", lambda n: {"tenant": n % 10_000}),
    ]:
        inbox.accept_many(message(it, **options(it["amount"])) for it in orders(COUNT, start))
        yield name, handled_per_second(COUNT)

    accept_all(orders(1, start=10**6 - 1), "poison", key="blocked")
    accept_all(orders(100_000, start=10**6), key="blocked")
    accept_all(orders(COUNT, start=4 * 10**5))
    yield "beside 100,000 blocked", handled_per_second(COUNT)

    accept_all(orders(100_000, start=2 * 10**6), tenant="flood")
    with workload.beat(shop.__name__), workload.worker(shop.__name__):
        workload.wait_for_effects(1000)
        latencies = workload.milliseconds_to_effect(
            lambda order: inbox.accept(message(order, tenant="quiet"))
        )
        assert sql("SELECT count(*) > 50000 FROM inbox.work WHERE tenant = 'flood'") == [(True,)]
    yield "quiet tenant's ms, p95", workload.percentile(latencies, 95)
