"""A claim as its worker holds it: the jobs that wait, the one that runs, and how each ends."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from inbox_core.db.database import Database
from inbox_core.db.executor import Row, Statement
from inbox_core.db.link import TIMEOUT, Link
from inbox_core.lifecycle.failure import Failure, loggable
from inbox_core.lifecycle.policy import Policy
from inbox_core.status import Status

logger = logging.getLogger("celery_inbox")

_HEARTBEAT = Statement("SELECT {schema}.heartbeat(%s, %s)")
_LAST_CHANCE = Statement("SELECT {schema}.mark_last_chance(%s)")
_HAND_BACK = Statement("SELECT {schema}.hand_back(%s, %s::bigint[], %s)")
_CUT_OFF = Statement("SELECT {schema}.cut_off(%s)")
_FAIL = Statement("SELECT {schema}.fail(%s, %s, %s, %s, %s, %s, %s)")


class Job(NamedTuple):
    """One attempt at one row of work."""

    id: int
    attempt: int
    waited: float
    type: str
    policy: Policy


def id_array(ids: "list[int] | deque[int]") -> str:
    return "{" + ",".join(map(str, ids)) + "}"


class Claim:
    """Shared by the thread that does the work and the one that supervises it."""

    def __init__(
        self,
        db: Database,
        link: Link,
        lane: str,
        lease: float,
        token: str,
        ids: list[int],
        *,
        claimed_at: float,
        carry_on: Callable[["Claim"], bool],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self.db, self.link, self.lane, self.lease = db, link, lane, lease
        self.token, self.ids = token, ids
        self.claimed_at = self.renewed_at = self.started_at = claimed_at
        self.started = 0
        self.running: Job | None = None
        self.abandoned = False
        self._waiting = deque(ids)
        self._carry_on = carry_on
        self._on_error = on_error
        self._lost = False
        self._lock = threading.Lock()

    # For the working thread.

    def start(self, job: Job) -> bool:
        """Take the next job, unless the rest of the claim is going back."""
        if self._lost or self.link.broken or not self._carry_on(self):
            return False
        if len(self.ids) == 1 and job.attempt >= job.policy.max_attempts:
            self.link.run(_LAST_CHANCE, self.token)
        with self._lock:
            if self.abandoned or not self._waiting:
                return False
            self._waiting.popleft()
            self.started_at = time.monotonic()
            self.running = job
        self.started += 1
        return True

    def completed(self) -> None:
        self.running = None

    def failed(self, error: BaseException) -> None:
        self.link.rollback()
        with self._lock:
            job, self.running = self.running, None
        if job is not None:
            self._record(job, error, self._run)

    def close(self) -> None:
        """Hand back what hasn't started."""
        self.link.rollback()
        if not self.abandoned:
            self._run(_HAND_BACK, self.token, id_array(self._take_waiting()), False)

    # For the supervising thread, whose statements never wait for the work or for the pool.

    def renew(self) -> bool:
        """Extend the lease, and say whether it is still ours."""
        asked_at = time.monotonic()
        [(held,)] = self._run_aside(_HEARTBEAT, self.token, self.lease)
        self.renewed_at = asked_at
        return bool(held)

    def shed(self) -> None:
        """Free the jobs stuck behind a slow one. They may be as slow, so each goes back alone."""
        if ids := self._take_waiting():
            self._run_aside(_HAND_BACK, self.token, id_array(ids), True)

    def abandon(self, job: Job | None, error: BaseException | None) -> None:
        """Cut the working thread off, if it is still at `job`. With no `error`, it's free."""
        with self._lock:
            if self.running is not job:
                return
            self.abandoned, self.running = True, None
        self.link.abandon()
        self._run_aside(_CUT_OFF, self.token)
        ids = self._take_waiting()
        if job is not None and error is not None:
            self._record(job, error, self._run_aside)
        elif job is not None:
            ids.append(job.id)
        self._run_aside(_HAND_BACK, self.token, id_array(ids), False)

    def _take_waiting(self) -> list[int]:
        with self._lock:
            ids = list(self._waiting)
            self._waiting.clear()
        return ids

    def _record(self, job: Job, error: BaseException, run: Callable[..., list[Row]]) -> None:
        verdict = job.policy.verdict(error, job.attempt, job.waited)
        [(status,)] = run(_FAIL, self.token, job.id, *verdict, *Failure.of(error))
        subject = f"{job.id} ({self.lane!r}, type {job.type!r})"
        if status is None:
            self._lost = True
            logger.warning("%s: attempt %d had committed or lost its lease", subject, job.attempt)
        elif status == Status.DEAD:
            logger.error("%s is dead after attempt %d\n%s", subject, job.attempt, loggable(error))
        elif verdict.max_wait is None:
            logger.warning("%s failed attempt %d\n%s", subject, job.attempt, loggable(error))
        else:
            logger.info("%s waits: %s", subject, type(error).__name__)
            return
        self._on_error(error)

    def _run(self, statement: Statement, *parameters: object) -> list[Row]:
        if self.link.idle:
            return self.link.run(statement, *parameters)
        # The server may not know that the connection is gone, and would keep its locks.
        self._run_aside(_CUT_OFF, self.token)
        return self._run_aside(statement, *parameters)

    def _run_aside(self, statement: Statement, *parameters: object) -> list[Row]:
        with self.db.connect(reserve=True) as link:
            return link.run(statement, *parameters, timeout=min(max(self.lease / 3, 2), TIMEOUT))
