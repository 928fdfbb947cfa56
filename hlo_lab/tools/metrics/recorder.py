"""The live recorder, which counts what the frameworks and hlo-lab compile, run and transfer."""

from __future__ import annotations

import linecache
import time
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

from hlo_lab.backends.xla import activity, monitoring
from hlo_lab.backends.xla.calls import Framework
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Findings, Result
from hlo_lab.tools.metrics import live_tensorflow, live_torch_xla
from hlo_lab.tools.metrics.arguments import function_labels, recompiles_in_calls
from hlo_lab.tools.metrics.diagnosis import (
    CRASHES,
    EVERY_STEP,
    EXECUTIONS,
    FALLBACK,
    HOST_SYNC,
    STILL_COMPILING,
    diagnose,
)
from hlo_lab.tools.metrics.graphs import cuts_in, recompiles_in_runs
from hlo_lab.tools.metrics.hooks import when_imported
from hlo_lab.tools.metrics.recompiles import Recompile, notes_on, with_recompiles
from hlo_lab.tools.metrics.result import Metrics
from hlo_lab.tools.metrics.samples import Emit, Mark, Sample, reports_of
from hlo_lab.tools.metrics.series import in_series

if TYPE_CHECKING:
    import pandas as pd


class Recorder(Result):
    """Counts from when it is made until `stop`. It can be read and shown at any time."""

    name: ClassVar[str] = "recording"

    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._marks: list[Mark] = []
        self._result: Metrics | None = None
        # The listeners hold only the list, so that a recorder that is dropped also stops.
        emit, undo = self._samples.append, ExitStack()
        self._torch_xla = live_torch_xla.Listener(emit)
        undo.callback(activity.subscribe(partial(_add_own, self._samples)))
        when_imported("jax", partial(_listen_to_jax, emit), undo)
        when_imported("torch_xla", self._torch_xla.attach, undo)
        when_imported("tensorflow", live_tensorflow.Listener(emit).attach, undo)
        self._unsubscribe = weakref.finalize(self, undo.close)
        self._start = time.perf_counter()

    def __enter__(self) -> Self:
        self._require_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def step(self) -> None:
        """Marks the end of a step, and with it of a report."""
        self._require_running()
        self._torch_xla.poll()
        now, last = time.perf_counter() - self._start, self._marks[-1].seconds if self._marks else 0
        self._samples += [Sample("StepTime", now - last), Sample("MarkStep")]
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

    def _mark(self) -> Mark:
        seconds, step = time.perf_counter() - self._start, len(self._marks) + 1
        return Mark(len(self._samples), seconds, monitoring.device_memory(), step)

    def _now(self) -> Metrics:
        if self._result is not None:
            return self._result
        self._torch_xla.poll()
        marks, end = list(self._marks), self._mark()
        samples = [x.settle() if x.settle else x for x in self._samples[: end.samples]]
        if not marks:
            samples, marks = self._with_syncs_as_steps(samples)
        # An execution counts when it ends, which may be after its step does.
        later = samples[marks[-1].samples :] if marks else samples
        if not marks or any(x.name not in ("", *EXECUTIONS) for x in later):
            marks.append(end._replace(step=len(marks) + 1))
        else:
            marks[-1] = marks[-1]._replace(samples=end.samples)
        calls = [sample.call for sample in samples if sample.call]
        runs = [sample.run for sample in samples if sample.run]
        labels = function_labels(calls)
        reports = tuple(in_series(reports_of(samples, marks, labels, self.name), may_restart=False))
        compiles, recompiles = recompiles_in_runs(runs)
        ordered = sorted(calls, key=lambda call: call.is_eager)
        compiles.update(labels[call.key] for call in ordered if not call.is_warm)
        recompiles += recompiles_in_calls(calls)

        frameworks = Counter[Framework](call.framework for call in calls)
        frameworks["PyTorch/XLA"] = len(runs) + int(reports[-1].count("EagerOpCompileTime"))
        framework = frameworks.most_common(1)[0][0]
        # Runs tell more than totals: which reads cut a graph, and which graphs are only new.
        is_eager = reports[-1].count("EagerOpCompileTime") and len(reports) > 1
        may_recompile = recompiles or frameworks["JAX"] or is_eager
        known = (HOST_SYNC,) if may_recompile else (HOST_SYNC, EVERY_STEP, STILL_COMPILING)
        findings = [
            _placed(x, samples) for x in diagnose(reports, framework) if x.code not in known
        ]
        findings += cuts_in(runs, self.name)
        if not self._has_settled(samples):
            findings = with_recompiles(findings, recompiles, compiles, self.name)
            findings += notes_on(recompiles, self.name)
        return Metrics(
            self.name,
            Findings(self.name, tuple(map(_quoting, findings))),
            dict(compiles),
            tuple(recompiles),
            reports,
            "live",
            live_tensorflow.hint(samples),
        )

    def _with_syncs_as_steps(self, samples: list[Sample]) -> tuple[list[Sample], list[Mark]]:
        """Unless the user marks the steps, each `torch_xla.sync()` ends one."""
        marks: list[Mark] = []
        for number, sample in enumerate(samples):
            if sample.seconds:
                samples[number] = Sample("MarkStep")
                marks.append(Mark(number + 1, sample.seconds - self._start, {}, len(marks) + 1))
        return samples, marks

    def _has_settled(self, samples: Sequence[Sample]) -> bool:
        """Whether nothing has compiled since the start of the last step that the user marked."""
        if len(self._marks) < 2:
            return False
        latest = samples[self._marks[-2].samples :]
        return not any(x.call or (x.run and x.run.is_compile) for x in latest)


def _placed(finding: Finding, samples: Sequence[Sample]) -> Finding:
    """A fallback to the CPU gets the line of its first op that was seen at one."""
    if finding.code != FALLBACK:
        return finding
    return replace(finding, source=next((x.source for x in samples if x.source), None))


def _quoting(finding: Finding) -> Finding:
    code = linecache.getline(*finding.source).strip() if finding.source else ""
    return replace(finding, quote=code)


def _listen_to_jax(emit: Emit, undo: ExitStack) -> None:
    def add(event: monitoring.Event) -> None:
        for call in event.earlier:
            emit(Sample("", call=call))
        emit(Sample(event.name, event.seconds, call=event.call))

    undo.callback(monitoring.subscribe(add))


def _add_own(samples: list[Sample], event: activity.Event) -> None:
    if event.kind == "crash":
        samples.append(Sample(CRASHES))
        return
    samples.append(Sample(f"hlo_lab::{event.kind.title()}Time", event.seconds))
    if event.kind == "transfer":
        samples.append(Sample("hlo_lab::TransferData", event.size, "bytes"))
