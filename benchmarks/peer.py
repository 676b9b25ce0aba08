"""PgQueuer on asyncpg and uvloop: the fastest peer, whose effect and completion commit apart."""

import json
import time

import asyncpg
import uvloop
from pgqueuer import PgQueuer
from pgqueuer.db import AsyncpgDriver
from pgqueuer.queries import Queries

from benchmarks import workload

SINGLE, BULK = 3000, 27_000


async def work():
    async def skip_reset(connection):
        """The pool's own reset would cost a round trip a message."""

    pool = await asyncpg.create_pool(workload.DATABASE, min_size=4, max_size=4, reset=skip_reset)
    queue = PgQueuer(AsyncpgDriver(await asyncpg.connect(workload.DATABASE)))

    @queue.entrypoint("handle")
    async def handle(job):
        order = json.loads(job.payload)
        insert = "INSERT INTO effects (message_id, amount) VALUES ($1, $2)"
        await pool.execute(insert, order["id"], order["amount"])

    await queue.run(batch_size=100, max_concurrent_tasks=400)


async def fill():
    queries = Queries(AsyncpgDriver(await asyncpg.connect(workload.DATABASE)))
    await queries.install()
    rates = {}
    for name, size, orders in [
        ("enqueue", 1, workload.orders(SINGLE)),
        ("enqueue many", 500, workload.orders(BULK, start=SINGLE)),
    ]:
        began_at = time.perf_counter()
        for at in range(0, len(orders), size):
            part = orders[at : at + size]
            await queries.enqueue(
                ["handle"] * len(part),
                [json.dumps(order).encode() for order in part],
                [0] * len(part),
                dedupe_key=[order["id"] for order in part],
                on_conflict="skip",
            )
        rates[name] = len(orders) / (time.perf_counter() - began_at)
    return rates


def measure():
    yield from uvloop.run(fill()).items()
    with workload.python("-m", __name__), workload.python("-m", __name__):
        yield "handle", workload.handled_per_second(SINGLE + BULK)


if __name__ == "__main__":
    uvloop.run(work())
