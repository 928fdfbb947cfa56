"""The live recorder, which counts what JAX and hlo-lab compile, run and transfer."""

from __future__ import annotations

import math
import time
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from hlo_lab.backends.xla import activity, monitoring
from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Findings, Result
from hlo_lab.tools.metrics.diagnosis import CRASHES, diagnose
from hlo_lab.tools.metrics.recompiles import Recompile, function_labels, recompiles_in_calls
from hlo_lab.tools.metrics.result import Metrics
from hlo_lab.tools.metrics.series import PERCENTILES, Reading, Report, Unit, in_series

if TYPE_CHECKING:
    import pandas as pd

_KEPT_SAMPLES = 1024
"""Percentiles are of the latest samples, as PyTorch/XLA's are."""


class _Sample(NamedTuple):
    """One event, as a sample of a metric or an increment of a counter."""

    name: str
    value: float | None = None
    """None adds 1 to a counter."""
    unit: Unit = "seconds"
    call: monitoring.Call | None = None


class _Mark(NamedTuple):
    """The end of a report."""

    samples: int
    seconds: float
    memory: Mapping[str, int]
    step: int


class Recorder(Result):
    """Counts from when it is made until `stop`. It can be read and shown at any time."""

    name: ClassVar[str] = "recording"

    def __init__(self) -> None:
        self._samples: list[_Sample] = []
        self._marks: list[_Mark] = []
        self._result: Metrics | None = None
        # The listeners hold only the list, so that a recorder that is dropped also stops.
        subscriptions = ExitStack()
        subscriptions.callback(monitoring.subscribe(partial(_add_jax, self._samples)))
        subscriptions.callback(activity.subscribe(partial(_add_own, self._samples)))
        self._unsubscribe = weakref.finalize(self, subscriptions.close)
        self._start = time.perf_counter()

    def __enter__(self) -> Self:
        self._require_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def step(self) -> None:
        """Marks the end of a step, and with it of a report."""
        self._require_running()
        now, last = time.perf_counter() - self._start, self._marks[-1].seconds if self._marks else 0
        self._samples += [_Sample("StepTime", now - last), _Sample("MarkStep")]
        self._marks.append(self._mark())

    def stop(self) -> Metrics:
        """Stops listening, and returns what was recorded."""
        self._unsubscribe()
        self._result = self._now()
        return self._result

    @property
    def findings(self) -> Findings:
        return self._now().findings

    @property
    def compiles(self) -> Mapping[str, int]:
        return self._now().compiles

    @property
    def recompiles(self) -> tuple[Recompile, ...]:
        return self._now().recompiles

    def _blocks(self) -> Iterable[Block]:
        return self._now()._blocks()

    def _table(self) -> pd.DataFrame:
        return self._now()._table()

    def _input_paths(self) -> Iterable[str]:
        return ()

    def _require_running(self) -> None:
        if self._result is not None:
            raise HloLabError("This recorder has stopped. Start another with hl.metrics().")

    def _mark(self) -> _Mark:
        seconds, step = time.perf_counter() - self._start, len(self._marks) + 1
        return _Mark(len(self._samples), seconds, monitoring.device_memory(), step)

    def _now(self) -> Metrics:
        if self._result is not None:
            return self._result
        marks, end = list(self._marks), self._mark()
        if not marks or marks[-1].samples < end.samples:
            marks.append(end)
        samples = self._samples[: end.samples]
        calls = [sample.call for sample in samples if sample.call]
        labels = function_labels(calls)
        reports = tuple(in_series(_reports(samples, marks, labels), may_restart=False))
        compiles = Counter(
            labels[call.key] for call in sorted(calls, key=lambda call: call.is_eager)
        )
        return Metrics(
            self.name,
            Findings(self.name, tuple(diagnose(reports))),
            dict(compiles),
            tuple(recompiles_in_calls(calls)),
            reports,
            "live",
        )


def _add_jax(samples: list[_Sample], event: monitoring.Event) -> None:
    samples.append(_Sample(event.name, event.seconds, call=event.call))


def _add_own(samples: list[_Sample], event: activity.Event) -> None:
    if event.kind == "crash":
        samples.append(_Sample(CRASHES))
        return
    samples.append(_Sample(f"hlo_lab::{event.kind.title()}Time", event.seconds))
    if event.kind == "transfer":
        samples.append(_Sample("hlo_lab::TransferData", event.size, "bytes"))


@dataclass
class _Total:
    """The running total of one metric or counter."""

    unit: Unit
    count: int = 0
    value: float = 0.0
    latest: deque[float] = field(default_factory=lambda: deque(maxlen=_KEPT_SAMPLES))
    percentiles: Mapping[float, float] | None = None

    def add(self, value: float | None) -> None:
        self.count += 1
        if value is not None:
            self.value += value
            self.latest.append(value)
            self.percentiles = None

    def reading(self, name: str, seconds: float) -> Reading:
        rate, value_rate = (n / seconds if seconds else math.nan for n in (self.count, self.value))
        if not self.latest:
            return Reading(name, "counter", self.count, rate=rate)
        if self.percentiles is None:
            ranked = sorted(self.latest)
            self.percentiles = {p: ranked[int(p * len(ranked) / 100)] for p in PERCENTILES}
        measured = self.value, self.unit, self.count, rate, value_rate
        return Reading(name, "metric", *measured, percentiles=self.percentiles)


def _reports(
    samples: Sequence[_Sample], marks: Sequence[_Mark], labels: Mapping[tuple[str, str], str]
) -> Iterator[Report]:
    totals: dict[str, _Total] = {}
    done = 0
    for mark in marks:
        for sample in samples[done : mark.samples]:
            names = [sample.name]
            if sample.call and not sample.call.is_eager:
                names.append(f"{sample.name}[{labels[sample.call.key]}]")
            for name in names:
                totals.setdefault(name, _Total(sample.unit)).add(sample.value)
        done = mark.samples
        readings = {name: totals[name].reading(name, mark.seconds) for name in sorted(totals)}
        readings |= {name: Reading(name, "counter", n, "bytes") for name, n in mark.memory.items()}
        yield Report(readings, Recorder.name, step=mark.step)
