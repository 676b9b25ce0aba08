"""The overview's bar charts, as numbers for a template to draw."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from inbox_core.admin.stats import Sample
from inbox_tasks.flower import text

SLOTS = 90  # Over 15 minutes, each is one sample.


class Bar(NamedTuple):
    """`top` and `height` are in percent, with zero at the top."""

    slot: int
    series: str
    top: float
    height: float
    label: str


@dataclass(frozen=True)
class Chart:
    """`series` gives, bottom first, each one's values by slot."""

    title: str
    series: dict[str, dict[int, float]]
    unit: Callable[[float], str]
    start: float
    step: float

    @property
    def peak(self) -> float:
        return max(sum(it.get(slot, 0) for it in self.series.values()) for slot in range(SLOTS))

    def bars(self) -> Iterator[Bar]:
        peak, tops = self.peak, [100.0] * SLOTS
        for name, values in self.series.items():
            for slot, value in values.items():
                if value:
                    height = 100 * value / peak
                    tops[slot] -= height
                    at = text.moment(datetime.fromtimestamp(self.start + slot * self.step, UTC))
                    yield Bar(slot, name, tops[slot], height, f"{at}: {self.unit(value)} {name}")


def charts(history: list[Sample], span: int) -> list[Chart]:
    step = span / SLOTS
    # The database's clock may be ahead of ours.
    now = max([time.time(), *(it.at.timestamp() for it in history[-1:])])
    start = (now // step + 1) * step - span
    slots = defaultdict[int, list[Sample]](list)
    for sample in history:
        if (slot := int((sample.at.timestamp() - start) // step)) >= 0:
            slots[slot].append(sample)

    def rate(field: str) -> dict[int, float]:
        return {slot: sum(getattr(it, field) for it in slots[slot]) / step for slot in slots}

    def most(field: str) -> dict[int, float]:
        return {slot: max(getattr(it, field) or 0 for it in slots[slot]) for slot in slots}

    throughput = {"completed": rate("completed"), "failed": rate("failed")}
    return [
        Chart("Throughput", throughput, lambda it: f"{text.number(it)}/s", start, step),
        Chart("Backlog", {"unfinished": most("backlog")}, text.number, start, step),
        Chart("Oldest due", {"waiting": most("oldest_due")}, text.duration, start, step),
    ]
