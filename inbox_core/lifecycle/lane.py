"""A lane: one consumer's stream of work, claimed and paced apart from the others."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable

from inbox_core.db.executor import Executor, Statement
from inbox_core.lifecycle.claim import Claim

# What a claim should hold. Little enough that other workers get their share of a backlog.
CLAIM_SECONDS = 0.08
MAX_CLAIM = 500

_DUE_IN = Statement("SELECT * FROM {schema}.due_in(%s)")


class Lane(ABC):
    """Knows how to do one kind of work. The lifecycle does the rest."""

    holds_connection = True
    oldest_first = False

    def __init__(self, name: str, lease: float) -> None:
        self.name = name
        self.lease = lease
        self.claim_size = 1
        self.served_at = 0.0

    @property
    @abstractmethod
    def longest_timeout(self) -> float: ...

    @property
    def least_claim(self) -> int:
        """For work that is done in batches, whose pace says little about one job."""
        return 1

    @abstractmethod
    def work(self, claim: Claim) -> None:
        """Start the claim's jobs in order, and complete or fail each."""

    def pace(self, jobs: int, seconds: float) -> None:
        """Size the next claim by the last: fast work gets many, slow work gets one."""
        self.served_at = time.monotonic()
        fits = int(CLAIM_SECONDS * jobs / seconds)
        self.claim_size = max(1, min(fits, max(self.claim_size, 4 * jobs), MAX_CLAIM))


def due_in(executor: Executor, lanes: Iterable[str]) -> dict[str, float]:
    """By name, the seconds until each lane has work. Lanes with none in sight are left out."""
    rows = executor.run(_DUE_IN, list(lanes))
    return {name: seconds for name, seconds in rows if seconds is not None}
