"""Limits on a lane that hold across all workers."""

import math
import re
from typing import NamedTuple

from inbox_core.errors import InvalidSetting
from inbox_core.options import count

_SECONDS = {"s": 1, "m": 60, "h": 3600}


class Flow(NamedTuple):
    concurrency: int | None = None
    rate: float | None = None
    dead_blocks_key: bool = True

    @classmethod
    def checked(
        cls, concurrency: int | None, rate: float | str | None, dead_blocks_key: bool
    ) -> "Flow":
        if not isinstance(dead_blocks_key, bool):
            raise InvalidSetting("dead_blocks_key must be True or False")
        return cls(
            None if concurrency is None else count("concurrency", concurrency),
            None if rate is None else _per_second(rate),
            dead_blocks_key,
        )


def _per_second(rate: object) -> float:
    if isinstance(rate, str) and (parts := re.fullmatch(r"(\d+(?:\.\d+)?)/([smh])", rate)):
        rate = float(parts[1]) / _SECONDS[parts[2]]
    if isinstance(rate, bool) or not isinstance(rate, int | float) or not 1e-7 < rate < math.inf:
        raise InvalidSetting('rate must be a positive number a second, or text such as "100/m"')
    return float(rate)
