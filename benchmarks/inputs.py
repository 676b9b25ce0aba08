"""Other shapes of work: large payloads, duplicates, failures, slow handlers, a file."""

import itertools
import json
import random
import subprocess
import sys

from benchmarks import shop, workload
from benchmarks.shop import accept_all, handled_per_second, inbox, message
from benchmarks.workload import orders, per_second

starts = itertools.count(step=10**6)
SIZES = [("10 kB", 10_000, 4000), ("1 MB", 10**6, 200), ("8 MiB", 8 * 2**20 - 100, 30)]
WORKERS, SLOTS = 4, 16


def measure():
    inbox.db.migrate()
    for name, size, count in SIZES:
        sent = orders(count, next(starts), size)
        yield f"accept_many, {name}", per_second(count, lambda sent=sent: accept_all(sent))
        with workload.worker(shop.__name__) as worker:
            yield f"handle, {name}", workload.handled_per_second(count)
            yield f"child MB, {name}", workload.largest_child(worker)

    sent = orders(3000, next(starts)) * 10
    random.Random(0).shuffle(sent)
    yield "accept_many, 90% duplicates", per_second(len(sent), lambda: accept_all(sent))
    copies = [message(it) for it in sent[:2000]]
    yield "accept, a duplicate", per_second(2000, lambda: list(map(inbox.accept, copies)))
    handled_per_second(3000)

    accept_all(orders(10_000, next(starts)), "flaky")
    yield "handle, 10% fail once", handled_per_second(10_000)

    accept_all(orders(2000, next(starts)), "waits")
    threads = ["-Pthreads", f"-c{SLOTS}"]
    with workload.workers(shop.__name__, WORKERS, *threads):
        yield "handle, 100 ms on 64 slots", workload.handled_per_second(2000)

    path = workload.FOLDER / "messages.jsonl"
    lines = orders(100_000, next(starts))
    fields = ({"id": it["id"], "source": "file", "type": "plain", "payload": it} for it in lines)
    path.write_text("\n".join(map(json.dumps, fields)))
    command = [sys.executable, "-m", "celery", "-A", shop.__name__, "inbox", "accept", path]
    yield "the accept command", per_second(len(lines), lambda: subprocess.check_output(command))
