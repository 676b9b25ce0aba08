"""The demo, step by step."""

import json
import shlex
import sys
import time
from contextlib import suppress

import click
from sqlalchemy import Engine, insert

from inbox_tasks.demo.cluster import Cluster, private_cluster
from inbox_tasks.demo.progress import Progress
from inbox_tasks.demo.tables import Base, Product
from inbox_tasks.demo.tally import Tally
from inbox_tasks.demo.traffic import PRODUCTS, RARE_PRODUCT, SENT_TABLE, send, traffic
from inbox_tasks.demo.trap import trap

_UNFINISHED = "SELECT FROM inbox.work WHERE status <> 'dead' LIMIT 1"


def run(orders: int, *, keep: bool) -> bool:
    """Returns whether the tally is right."""
    began_at = time.monotonic()
    click.echo("Starting a private PostgreSQL and Valkey.")
    with private_cluster() as cluster:
        progress = Progress(cluster)
        try:
            _play(cluster, progress, orders)
        finally:
            progress.erase()
        tally = Tally.read(cluster.db)
        click.echo(f"\n{tally}\n")
        if faults := tally.faults():
            click.secho(f"FAILED: {'; '.join(faults)}.", fg="red")
        else:
            seconds = time.monotonic() - began_at
            click.secho(
                f"Every good order was billed and shipped exactly once ({seconds:.0f} s).",
                fg="green",
            )
        if keep:
            with suppress(KeyboardInterrupt):
                _keep_running(cluster, orders + 1)
    return not faults


def _play(cluster: Cluster, progress: Progress, orders: int) -> None:
    from inbox_tasks.demo import shop  # It reads the servers' addresses as it is imported.

    progress.say("Migrating, then starting a Celery worker, beat and Flower.")
    cluster.migrate()
    _create_tables(shop.inbox.db.engine)
    cluster.start_worker("worker1")
    cluster.start_beat()
    cluster.start_flower()

    messages = traffic(orders)
    progress.say(f"Sending {orders:,} orders: some twice, some flaky, one poison.")
    with trap(cluster.postgres.url, RARE_PRODUCT) as caught:
        send(messages, shop.tasks.accept, cluster.db, progress.update)
        progress.wait_until(caught, "a handler to kill")
        progress.say("A handler has written an invoice and not committed: SIGKILL to its worker.")
        cluster.kill("worker1")

    progress.say("Starting another worker, and sending everything again.")
    cluster.start_worker("worker2")
    send(messages, shop.tasks.accept, cluster.db, progress.update)
    progress.wait_until(lambda: not cluster.queued(), "an empty queue")
    progress.wait_until(lambda: not cluster.db.execute(_UNFINISHED).rowcount, "the last invoices")
    progress.wait_until(cluster.flower_is_up, "Flower")


def _create_tables(engine: Engine) -> None:
    with engine.begin() as connection:
        Base.metadata.create_all(connection)
        connection.execute(insert(Product), [{"name": name} for name in PRODUCTS])
        connection.exec_driver_sql(SENT_TABLE)


def _keep_running(cluster: Cluster, next_id: int) -> None:
    order = {"id": next_id, "product": "tea", "cents": 450}
    message = {"id": str(next_id), "source": "checkout", "type": "order.paid", "payload": order}
    # Without `env -i`, a variable in the reader's shell could send it to their own broker.
    call = ["env", "-i", sys.executable, "-m", "celery", "-b", cluster.valkey.url, "call"]
    click.echo(
        f"\nFlower    {cluster.flower_url}/inbox"
        f"\nDatabase  {cluster.postgres.url}"
        f"\nLogs      {cluster.folder}"
        "\n\nSend another order, as often as you like, and look in the table `invoices`:"
        f"\n  {shlex.join([*call, 'inbox.accept', '--args', json.dumps([message])])}"
        "\n\nCtrl-C stops everything and deletes the data."
    )
    while True:
        cluster.check()
        time.sleep(0.5)
