"""An inbox and an outbox whose work fails on request."""

import pytest

from inbox_core import Outbox, PermanentError
from tests.support.effects import write

ERRORS = {"permanent": PermanentError, "key": KeyError, "value": ValueError}


@pytest.fixture
def broken():
    """Payloads that name one of these raise it, until it is removed."""
    return dict(ERRORS)


@pytest.fixture
def shop(inbox, broken):
    @inbox.handler("*", consumer="audit", max_attempts=1)
    @inbox.handler("*", max_attempts=1)
    def handle(payload, ctx):
        if str(payload) in broken:
            raise broken[payload](f"secret of {ctx.message.id}")
        write(ctx, f"{ctx.message.consumer} {payload}")

    return inbox


@pytest.fixture
def published():
    return []


@pytest.fixture
def outbox(db, broken, published):
    def sink(event):
        if str(event.payload) in broken:
            raise broken[event.payload]("secret")
        published.append(event)

    sink.__qualname__ = "sink"
    return Outbox(db, {"*": [sink], "both": [repr]}, max_attempts=1)
