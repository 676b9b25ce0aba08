"""What Celery users write today: a task a message, with a dedup row in the effect's transaction."""

import sqlalchemy as sa
from celery import Celery

from benchmarks import workload

app = Celery("recipe", broker=workload.BROKER)
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=16)
engine = sa.create_engine(sa.make_url(workload.DATABASE).set(drivername="postgresql+psycopg"))

REMEMBER = sa.text("INSERT INTO seen VALUES (:id) ON CONFLICT DO NOTHING")


@app.task(name="handle")
def handle(order):
    with engine.begin() as connection:
        if connection.execute(REMEMBER, order).rowcount:
            connection.execute(workload.EFFECT, order)


def measure():
    workload.sql("CREATE TABLE seen (id text PRIMARY KEY)")
    orders = workload.orders(6000)
    yield "delay", workload.per_second(len(orders), lambda: [handle.delay(it) for it in orders])
    with workload.worker(__name__):
        yield "handle", workload.handled_per_second(len(orders))
