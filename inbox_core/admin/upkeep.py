"""Beat's housekeeping: retention, and samples for the charts."""

import time
from collections.abc import Mapping

from inbox_core.db.database import Database
from inbox_core.db.executor import Statement
from inbox_core.lifecycle.pulses import BEAT, pulse
from inbox_core.options import Duration, seconds

_BATCH = 2000
_BUDGET = 0.5

_SAMPLE = Statement("SELECT {schema}.sample()")
_EXPIRE = Statement("SELECT {schema}.expire(%s, %s, %s)")


def retention(**keep: Duration | None) -> dict[str, float]:
    """From options named `keep_*`, the seconds for which each kind of thing is kept."""
    return {name: seconds(name, value) for name, value in keep.items() if value is not None}


def keep_up(db: Database, keep: Mapping[str, float]) -> None:
    """Works for a bounded time, in short transactions. What is left waits for the next tick."""
    pulse(db.reserve, BEAT)
    db.reserve.run(_SAMPLE)
    deadline, rules = time.monotonic() + _BUDGET, list(keep.items())
    while rules and time.monotonic() < deadline:
        rules = [rule for rule in rules if db.reserve.run(_EXPIRE, *rule, _BATCH)[0][0]]
