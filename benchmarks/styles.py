"""asyncio and Django, each beside its synchronous SQLAlchemy counterpart."""

import asyncio
import itertools

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from benchmarks import workload
from benchmarks.shop import accept_all, handled_per_second, inbox, message
from benchmarks.workload import orders, per_second

ACCEPTS, HANDLED = 2000, 8000
starts = itertools.count(step=10**6)


def accepts():
    url = sa.make_url(workload.DATABASE).set(drivername="postgresql+asyncpg")
    sessions, awaited = sessionmaker(inbox.db.engine), async_sessionmaker(create_async_engine(url))

    def alone(messages):
        for each in messages:
            inbox.accept(each)

    def joined(messages):
        for each in messages:
            with sessions.begin() as session:
                inbox.accept(each, session)

    async def async_alone(messages):
        for each in messages:
            await inbox.accept_async(each)

    async def async_joined(messages):
        for each in messages:
            async with awaited.begin() as session:
                await inbox.accept_async(each, session)

    async def async_together(messages):
        await asyncio.gather(*(async_alone(messages[at::32]) for at in range(32)))

    return {
        "accept": alone,
        "accept in a transaction": joined,
        "async accept": lambda it: asyncio.run(async_alone(it)),
        "async accept in a transaction": lambda it: asyncio.run(async_joined(it)),
        "async accept, 32 at once": lambda it: asyncio.run(async_together(it)),
    }


def measure():
    inbox.db.migrate()
    for name, accept in accepts().items():
        messages = [message(it, consumer="nobody") for it in orders(ACCEPTS, next(starts))]
        yield name, per_second(ACCEPTS, lambda accept=accept, it=messages: accept(it))

    for name, type, app in [
        ("handle", "plain", "shop"),
        ("async handle", "async", "shop"),
        ("Django handle", "plain", "django_shop"),
        ("ORM", "orm", "shop"),
        ("async ORM", "async orm", "shop"),
        ("Django ORM", "orm", "django_shop"),
    ]:
        accept_all(orders(HANDLED, next(starts)), type)
        yield name, handled_per_second(HANDLED, f"benchmarks.{app}")
