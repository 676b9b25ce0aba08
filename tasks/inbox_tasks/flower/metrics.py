"""The Prometheus metrics, and the bound on their labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from inbox_core.admin.stats import BACKLOG, LaneStats, Stats
from inbox_core.status import Status

MAX_NAMES = 100
OTHER = "(other)"

_BY_LANE: dict[str, tuple[str, Callable[[LaneStats], float | None]]] = {
    "completed_total": ("Completed or published.", lambda it: it.counts[Status.COMPLETED]),
    "discarded_total": ("Discarded by an operator.", lambda it: it.counts[Status.DISCARDED]),
    "failed_attempts_total": ("Attempts that failed.", lambda it: it.failed_attempts),
    "deaths_total": ("Times that a dead letter was made.", lambda it: it.deaths),
    "oldest_due_seconds": ("How long the oldest due one has waited.", lambda it: it.oldest_due),
    "blocked_keys": ("Keys that wait behind a dead letter.", lambda it: it.blocked_keys),
    "workers": ("Live workers that serve it.", lambda it: it.workers),
    "paused": ("1 while it is paused.", lambda it: it.paused),
}


class Names:
    """Senders choose consumers' names, so only so many get series. A name keeps its own."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def bound(self, lanes: list[LaneStats]) -> list[LaneStats]:
        for lane in sorted(lanes, key=lambda it: not it.workers):
            if len(self._known) < MAX_NAMES and lane.name != OTHER:
                self._known.add(lane.name)
        rest = [lane for lane in lanes if lane.name not in self._known]
        return [it for it in lanes if it.name in self._known] + ([_folded(rest)] if rest else [])


def _folded(lanes: list[LaneStats]) -> LaneStats:
    """Counts add up, and the rest is the worst of them."""
    total = Stats(lanes)
    return LaneStats(
        OTHER,
        total.counts,
        total.oldest_due,
        total.blocked_keys,
        failed_attempts=sum(it.failed_attempts or 0 for it in lanes),
        deaths=sum(it.deaths or 0 for it in lanes),
        workers=min(it.workers for it in lanes),
        paused=any(it.paused for it in lanes),
        down_since=next((it.down_since for it in lanes if it.down_since), None),
    )


@dataclass(frozen=True)
class Reading:
    lanes: list[LaneStats]
    beat_age: float | None
    quarantined: int | None


class Readings(Collector):
    """By box, with None for one whose database didn't answer."""

    def __init__(self, boxes: dict[str, Reading | None]) -> None:
        self._boxes = boxes

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for metric, meaning, labels, value in self._samples():
            if metric not in families:
                kind = CounterMetricFamily if metric.endswith("_total") else GaugeMetricFamily
                families[metric] = kind(f"celery_inbox_{metric}", meaning, labels=list(labels))
            families[metric].add_metric(list(labels.values()), value)
        return iter(families.values())

    def _samples(self) -> Iterator[tuple[str, str, dict[str, str], float]]:
        for name, reading in self._boxes.items():
            box = {"box": name}
            yield "up", "1 if the database answered this scrape.", box, reading is not None
            if reading is None:
                continue
            age = float("inf") if reading.beat_age is None else reading.beat_age
            yield "beat_age_seconds", "Time since a worker last ran beat's tick.", box, age
            if reading.quarantined is not None:
                yield "quarantined", "Bodies in the quarantine.", box, reading.quarantined
            for lane in reading.lanes:
                labels = box | {"name": lane.name}
                for status in (*BACKLOG, Status.DEAD):
                    by_status = labels | {"status": status.value}
                    yield "messages", "Unfinished or dead.", by_status, lane.counts[status]
                for metric, (meaning, read) in _BY_LANE.items():
                    yield metric, meaning, labels, read(lane) or 0
                if name == "outbox":
                    is_up = lane.down_since is None
                    yield "destination_available", "0 during an outage.", labels, is_up
