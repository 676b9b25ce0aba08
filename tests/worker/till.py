"""The shop, with once tasks."""

from tests.support.effects import write
from tests.worker.shop import app, tasks

__all__ = ["app"]


@tasks.once(name="charge")
def charge(ctx, order, amount=0):
    write(ctx, f"{order} {amount!r}")
    if order == "flaky" and ctx.attempt == 1:
        raise ConnectionError
