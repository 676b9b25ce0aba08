"""Watches over a drain from the caller's thread: heartbeats, time-outs and slow jobs."""

import threading
import time
from concurrent.futures import wait
from contextlib import suppress

from inbox_core.errors import TimedOut, Unavailable
from inbox_core.lifecycle.claim import CLAIM_SECONDS, Claim, logger
from inbox_core.lifecycle.drain import Drain
from inbox_core.lifecycle.runner import Runner

_INTERVAL = 0.05


def supervise(drain: Drain) -> bool:
    """Run the drain. Returns False if a hung handler's thread had to be left behind."""
    seats = drain.db.pools.seats if drain.holds_connection else threading.Semaphore()
    if not seats.acquire(timeout=1):
        return True
    try:
        runner = Runner.of_this_thread()
        finished = runner.submit(drain.run)
        try:
            while not wait([finished], _INTERVAL).done:
                if (claim := drain.claim) is not None and _tend(claim, runner):
                    drain.halted = True
                    return runner.retire()
        except BaseException:
            # An interrupt or a cold shutdown is no fault of the message's.
            drain.halted = True
            if (claim := drain.claim) is not None:
                with suppress(Unavailable):
                    claim.abandon(claim.running, None)
            runner.retire()
            raise
        finished.result()
        return True
    finally:
        seats.release()


def _tend(claim: Claim, runner: Runner) -> bool:
    """Do what the claim needs now. Returns whether it has been abandoned."""
    jobs, now = claim.running, time.monotonic()
    running_for = now - claim.started_at
    try:
        if jobs and running_for > (timeout := jobs[-1].policy.timeout):
            error = TimedOut(f"the attempt ran past its time-out of {timeout:g} s")
            claim.abandon(jobs, error.with_traceback(runner.stack()))
        elif jobs and running_for > 2 * CLAIM_SECONDS and claim.db.loan is None:
            claim.shed(jobs)
        is_due = not claim.abandoned and now - claim.renewed_at > claim.lease / 3
        if is_due and not claim.renew() and jobs:
            claim.abandon(jobs, TimedOut("the lease expired"))
    except Unavailable as error:
        logger.warning("can't tend a claim in %r: %s", claim.lane, error)
        # Try again soon, but don't hammer a server that refuses at once.
        claim.renewed_at = time.monotonic() - claim.lease / 4
    return claim.abandoned
