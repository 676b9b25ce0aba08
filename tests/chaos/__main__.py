"""Runs the whole chain under random faults, and checks that every message had its one effect."""

import argparse
import logging
import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.cluster import private_servers
from tests.chaos.faults import DECK, plan
from tests.chaos.run import Run
from tests.chaos.sabotage import NEEDS, SABOTAGES


def parse():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=random.randrange(10**6), help="fixes traffic and faults")
    add("--messages", type=int, default=30_000, help="at least this many; default %(default)s")
    add("--faults", type=int, default=20, help="default %(default)s")
    add("--only", help="only faults with this in their name, such as pause or kill:postgres")
    add("--sabotage", choices=SABOTAGES, help="remove a safeguard, so that the run must fail")
    options = parser.parse_args()
    options.deck = NEEDS.get(options.sabotage, DECK)
    if options.only:
        options.deck = [card for card in DECK if options.only in card]
    if not options.deck:
        parser.error(f"--only matches none of {', '.join(dict.fromkeys(DECK))}")
    return options


def main():
    options = parse()
    folder = Path(tempfile.mkdtemp(prefix="celery-inbox-chaos-"))
    handlers = [logging.StreamHandler(), logging.FileHandler(folder / "run.log")]
    logging.basicConfig(format="%(asctime)s %(message)s", handlers=handlers)
    logger = logging.getLogger("chaos")
    logger.setLevel(logging.INFO)
    logger.info("seed %d, with logs in %s", options.seed, folder)
    rounds = plan(options.seed, options.faults, options.deck)
    with private_servers() as servers:
        try:
            run = Run(servers, folder, options.seed, options.messages, rounds, options.sabotage)
            report = run.report()
        finally:
            for name, server in servers.items():
                shutil.copy(server.folder / f"{name}.log", folder)
    print(report)
    if not report.problems:
        shutil.rmtree(folder)
        return 0
    cases = (f"{kind}: {case}\n" for kind, cases in report.problems.items() for case in cases)
    (folder / "problems.log").write_text("".join(cases))
    print(f"Every case, and the logs, are in {folder}")
    return 1


sys.exit(main())
