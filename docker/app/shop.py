"""The Celery app, which records each paid invoice once. Run as a script, it creates its table."""

import os
from typing import Any

from celery import Celery
from sqlalchemy import text

from inbox_core import Context, Inbox
from inbox_tasks import install

app = Celery("shop")  # It reads CELERY_BROKER_URL.
inbox = Inbox(os.environ["DATABASE_URL"], timeout=60)  # Keep it under stop_grace_period.
install(app, inbox)


@inbox.handler("invoice.paid", source="stripe")
def invoice_paid(event: dict[str, Any], ctx: Context) -> None:
    invoice = event["data"]["object"]["id"]
    ctx.session.execute(text("INSERT INTO payments VALUES (:invoice)"), {"invoice": invoice})


if __name__ == "__main__":
    with inbox.db.engine.begin() as tx:
        tx.execute(text("CREATE TABLE IF NOT EXISTS payments (invoice text)"))
