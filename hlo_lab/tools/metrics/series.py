"""Reports as a time series: what each holds, and what was added since the one before."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

Unit = Literal["seconds", "bytes", ""]
Kind = Literal["metric", "counter"]
PERCENTILES = (1.0, 5.0, 10.0, 20.0, 50.0, 80.0, 90.0, 95.0, 99.0)
"""Those that PyTorch/XLA prints unless it is told otherwise."""


@dataclass(frozen=True, slots=True)
class Reading:
    """One metric or counter in one report. NaN stands for what was not printed."""

    name: str
    kind: Kind
    value: float
    unit: Unit = ""
    samples: int | None = None
    rate: float = math.nan
    """Samples a second."""
    value_rate: float = math.nan
    stddev: float = math.nan
    percentiles: Mapping[float, float] = field(default_factory=dict)

    @property
    def count(self) -> float:
        """How often it happened."""
        return self.value if self.samples is None else self.samples

    @property
    def mean(self) -> float:
        """The mean of a metric's samples."""
        return self.value / self.samples if self.samples else math.nan


class Change(NamedTuple):
    """What a reading added since the report before."""

    times: float
    value: float


@dataclass(frozen=True)
class Report:
    """The readings of one worker at one time."""

    readings: Mapping[str, Reading]
    file: str
    line: int | None = None
    worker: str = ""
    step: int | None = None
    is_cut: bool = False
    """Whether the log ends before the report does."""
    number: int = 0
    restarted: frozenset[Kind] = frozenset()
    """The kinds whose totals began again from 0 before this report."""
    changes: Mapping[str, Change] = field(default_factory=dict)
    """Since the worker's last report, or since 0."""

    def count(self, *names: str) -> float:
        """How often these happened so far, together."""
        return sum(self.readings[name].count for name in names if name in self.readings)

    def added(self, *names: str) -> float:
        """How often these happened since the report before, together."""
        return sum(self.changes[name].times for name in names if name in self.changes)


def in_series(reports: Iterable[Report], *, may_restart: bool) -> Iterator[Report]:
    """Numbers the reports, and gives each its changes since its worker's last."""
    latest: dict[str, dict[str, Reading]] = {}
    for number, report in enumerate(reports):
        known = latest.get(report.worker, {})
        restarted = _restarted(known, report) if may_restart else frozenset()
        known = {name: reading for name, reading in known.items() if reading.kind not in restarted}
        changes = {
            name: _change(known.get(name), reading) for name, reading in report.readings.items()
        }
        latest[report.worker] = known | dict(report.readings)
        yield replace(report, number=number, restarted=restarted, changes=changes)


def _restarted(known: Mapping[str, Reading], report: Report) -> frozenset[Kind]:
    readings = report.readings.values()
    kinds = {
        reading.kind for reading in readings if has_restarted(known.get(reading.name), reading)
    }
    # Counters that are cleared at equal intervals come back to the same numbers.
    if kinds and "MarkStep" in known and known["MarkStep"].count == report.count("MarkStep"):
        kinds.add("counter")
    return frozenset(kinds)


def has_restarted(old: Reading | None, new: Reading) -> bool:
    """Whether a total began again from 0. Otherwise it only grows, and only with its samples."""
    if old is None or old.kind != new.kind:
        return False
    if new.count == old.count:
        return abs(new.value - old.value) > 0
    return new.count < old.count


def by_worker(reports: Iterable[Report]) -> dict[str, list[Report]]:
    """The reports of each worker, in order."""
    groups: dict[str, list[Report]] = {}
    for report in reports:
        groups.setdefault(report.worker, []).append(report)
    return groups


def whole(reports: list[Report]) -> list[Report]:
    """The reports that are not cut short, since what a cut one lacks must not pass for 0."""
    return [report for report in reports if not report.is_cut]


def steps_before(reports: list[Report]) -> list[float]:
    """For each report of one worker, the steps since its last. NaN where nothing tells."""
    if any("MarkStep" in report.readings for report in reports):
        return [
            report.added("MarkStep") if report.count("MarkStep") else math.nan for report in reports
        ]
    steps = [math.nan if report.step is None else report.step for report in reports]
    return [b - a if b > a else math.nan for a, b in zip([0, *steps], steps, strict=False)]


def _change(old: Reading | None, new: Reading) -> Change:
    if old is None or not old.count:
        return Change(new.count, new.value)
    return Change(new.count - old.count, new.value - old.value)
