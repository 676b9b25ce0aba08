"""A large history and a large backlog, before any ANALYZE, beside a fresh table."""

from benchmarks import shop, workload
from benchmarks.shop import accept_all, handled_per_second, inbox
from benchmarks.workload import orders, per_second, sql

RECEIPTS, BACKLOG, COUNT = 5_000_000, 1_000_000, 15_000

# As accept and the workers would have left them. Their ids fall all over the index, as ours will.
HISTORY = f"""
    INSERT INTO inbox.receipts
        (id, version, message_id, source, consumer, tenant, type, fingerprint, payload)
    SELECT nextval('inbox.work_ids'), 1, 'evt_' || n || '.', 'bench', 'default', '', 'plain',
           sha256(''), '{{}}'
    FROM generate_series(1, {RECEIPTS}) AS n;
    INSERT INTO inbox.outcomes (id, status, attempts, lane, tenant)
    SELECT id, 'completed', 1, 'inbox:default', '' FROM inbox.receipts WHERE payload = '{{}}'
"""


def measure():
    inbox.db.migrate()
    for table in "receipts", "work", "outcomes":
        sql(f"ALTER TABLE inbox.{table} SET (autovacuum_enabled = off)")

    for name, start in ("fresh", 0), ("5 million receipts", 10**6):
        sql(HISTORY if start else "SELECT")
        sql("CHECKPOINT")
        sent = orders(COUNT, start)
        yield f"accept_many, {name}", per_second(COUNT, lambda sent=sent: accept_all(sent))
        yield f"handle, {name}", handled_per_second(COUNT)

    for start in range(10**7, 10**7 + BACKLOG, 50_000):
        accept_all(orders(50_000, start))
    sql("CHECKPOINT")
    with workload.beat(shop.__name__), workload.worker(shop.__name__):
        workload.wait_for_effects(3 * COUNT)  # Long enough to include a sample of the backlog.
    [(rate,)] = sql("SELECT count(*) / extract(epoch FROM max(at) - min(at))::float8 FROM effects")
    yield "handle, backlog of a million", rate
