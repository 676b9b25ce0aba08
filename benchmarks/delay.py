"""From a full broker queue to the effects, by each task that users call."""

from benchmarks.shop import handled_per_second, inbox, message, once, tasks
from benchmarks.workload import orders, per_second

COUNT = 10_000


def measure():
    inbox.db.migrate()
    messages = [message(order) for order in orders(COUNT)]
    yield "accept.delay", per_second(COUNT, lambda: list(map(tasks.accept.delay, messages)))
    yield "accept.delay to effect", handled_per_second(COUNT)

    for start in range(COUNT, 3 * COUNT, 500):
        tasks.accept_many.delay(map(message, orders(500, start)))
    yield "accept_many.delay to effect", handled_per_second(2 * COUNT)

    for order in orders(COUNT):
        once.delay(order)
    yield "once.delay to effect", handled_per_second(COUNT)
