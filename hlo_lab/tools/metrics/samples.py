"""Single events, from a recording or a log of compiles, and the reports that add them up."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hlo_lab.backends.xla.calls import Call
from hlo_lab.ir.frames import Source
from hlo_lab.tools.metrics.graphs import Run
from hlo_lab.tools.metrics.series import PERCENTILES, Reading, Report, Unit

_KEPT_SAMPLES = 1024
"""Percentiles are of the latest samples, as PyTorch/XLA's are."""


class Sample(NamedTuple):
    """One event, as a sample of a metric or an increment of a counter."""

    name: str
    """Empty if it only brings a call or a run."""
    value: float | None = None
    """None adds to a counter, and NaN is a sample whose size is not known."""
    unit: Unit = "seconds"
    times: int = 1
    """For a counter."""
    call: Call | None = None
    run: Run | None = None
    source: Source | None = None
    seconds: float = 0
    """When it happened, for the end of one of PyTorch/XLA's steps."""
    settle: "Callable[[], Sample] | None" = None
    """Gives the sample to count, where only later events tell what this one was."""


Emit = Callable[[Sample], None]


class Mark(NamedTuple):
    """The end of a report."""

    samples: int
    seconds: float
    memory: Mapping[str, int]
    step: int | None


@dataclass
class _Total:
    """The running total of one metric or counter."""

    unit: Unit
    is_counter: bool
    count: int = 0
    value: float = 0.0
    latest: deque[float] = field(default_factory=lambda: deque(maxlen=_KEPT_SAMPLES))
    percentiles: Mapping[float, float] | None = None

    def add(self, sample: Sample) -> None:
        self.count += sample.times
        if sample.value is not None:
            self.value += sample.value
            if not math.isnan(sample.value):
                self.latest.append(sample.value)
                self.percentiles = None

    def reading(self, name: str, seconds: float) -> Reading:
        rate, value_rate = (n / seconds if seconds else math.nan for n in (self.count, self.value))
        if self.is_counter:
            return Reading(name, "counter", self.count, rate=rate)
        if self.percentiles is None:
            ranked = sorted(self.latest)
            ranks = PERCENTILES if ranked else ()
            self.percentiles = {p: ranked[int(p * len(ranked) / 100)] for p in ranks}
        measured = self.value, self.unit, self.count, rate, value_rate
        return Reading(name, "metric", *measured, percentiles=self.percentiles)


def reports_of(
    samples: Sequence[Sample],
    marks: Sequence[Mark],
    labels: Mapping[tuple[str, str], str],
    file: str,
) -> Iterator[Report]:
    """The totals at each mark. A function's compiles also count under its label."""
    totals: dict[str, _Total] = {}
    done = 0
    for mark in marks:
        for sample in samples[done : mark.samples]:
            names = [sample.name] if sample.name else []
            if names and sample.call and not sample.call.is_eager:
                names.append(f"{sample.name}[{labels[sample.call.key]}]")
            for name in names:
                if name not in totals:
                    totals[name] = _Total(sample.unit, sample.value is None)
                totals[name].add(sample)
        done = mark.samples
        readings = {name: totals[name].reading(name, mark.seconds) for name in sorted(totals)}
        readings |= {name: Reading(name, "counter", n, "bytes") for name, n in mark.memory.items()}
        yield Report(readings, file, step=mark.step)
