"""What a series of reports says is slow: compiles that go on, CPU fallbacks and host syncs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from hlo_lab.backends.xla.calls import Framework
from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.wording import count, duration, listing
from hlo_lab.tools.metrics.advice import AVOID_FALLBACKS, AVOID_READS, advice
from hlo_lab.tools.metrics.series import Report, by_worker, steps_before, whole

COMPILES = ("CompileTime", "EagerCompileTime", "EagerOpCompileTime")
EXECUTIONS = ("ExecuteTime", "ExecuteReplicatedTime", "EagerOpExecuteTime")
SCALAR_READ = "aten::_local_scalar_dense"
READS = ("TransferFromDeviceTime", "TransferFromServerTime")
GRAPHS = "TracedGraphs"
"""The graphs that TensorFlow traced and then ran."""
CRASHES = "hlo_lab::Crashes"

EVERY_STEP, STILL_COMPILING = "metrics.compile-every-step", "metrics.still-compiling"
FALLBACK, HOST_SYNC = "metrics.cpu-fallback", "metrics.host-sync"

_EAGER_RUNS = "EagerOpExecuteTime"
_WARM_UP = 2
"""The steps in which a healthy run still compiles."""
_NEARLY_ALL = 0.9

_Symptom = tuple[str, Severity, str]


def diagnose(reports: Sequence[Report], framework: Framework) -> list[Finding]:
    """Finds what is slow. Workers mostly have the same trouble, so each kind is told once."""
    groups: dict[tuple[str, str], list[tuple[str, Finding]]] = {}
    fixes = dict.fromkeys((EVERY_STEP, STILL_COMPILING), advice(framework, "unknown"))
    fixes |= {FALLBACK: AVOID_FALLBACKS, HOST_SYNC: AVOID_READS}
    for worker, own in by_worker(reports).items():
        own = whole(own)
        steps = steps_before(own)
        for check in (_compiles, _fallbacks, _syncs, _crashes, _restarts):
            for code, severity, message in check(own, steps):
                found = Finding(
                    code, severity, message, file=own[-1].file, advice=fixes.get(code, "")
                )
                groups.setdefault((code, severity), []).append((worker, found))
    return [_for_all(group) for group in groups.values()]


def _for_all(group: list[tuple[str, Finding]]) -> Finding:
    (worker, first), others = group[0], len(group) - 1
    if not worker:
        return first
    alike = f" (and likewise {count(others, 'other worker')})" if others else ""
    return replace(first, message=f"{worker}{alike}: {first.message}")


def _compiles(reports: list[Report], steps: list[float]) -> Iterator[_Symptom]:
    def keeps_up(pair: tuple[Report, float]) -> bool:
        report, taken = pair
        added = report.added(*COMPILES)
        # In eager mode the first step compiles each op, and the others use them again.
        if added == report.count(*COMPILES) and added <= 2 * report.count(_EAGER_RUNS) / taken:
            added -= report.count("EagerOpCompileTime")
        return added >= _NEARLY_ALL * taken

    timed = [pair for pair in zip(reports, steps, strict=True) if pair[1] > 0]
    run = list(takewhile(keeps_up, reversed(timed)))
    last = reports[-1]
    if (taken := sum(number for _, number in run)) > _WARM_UP:
        which = "" if len(run) == len(timed) else "the last "
        span = f"{which}{count(int(taken), 'step')}"
        told = _compiling([report for report, _ in run], span)
        yield EVERY_STEP, "warning", f"a compile at every step: {told}"
    elif not timed and last.count(*COMPILES) > max(2 * _WARM_UP, last.count(*EXECUTIONS) / 2):
        if executions := int(last.count(*EXECUTIONS)):
            message = (
                f"a compile for most executions, and so probably at every step: "
                f"{count(int(last.count(*COMPILES)), 'compile')} for {executions:,}."
            )
            yield EVERY_STEP, "warning", message
    else:
        earlier = list(zip(reports, steps, strict=True))[:-1]
        is_warm = sum(number if number >= 0 else 1 for _, number in earlier) >= _WARM_UP
        if is_warm and last.added(*COMPILES) and not last.restarted:
            told = _compiling([last], "the last report alone")
            yield STILL_COMPILING, "note", f"compiles have not stopped: {told}"


def _compiling(reports: list[Report], span: str) -> str:
    def seconds(names: Sequence[str]) -> float:
        return sum(
            report.changes[name].value
            for report in reports
            for name in names
            if name in report.changes
        )

    compiles = count(int(sum(report.added(*COMPILES) for report in reports)), "compile")
    spent, running = seconds(COMPILES), seconds(EXECUTIONS)
    took = "" if math.isnan(spent) else f", which took {duration(spent)}"
    against = f" against {duration(running)} of execution" if running > 0 and took else ""
    return f"{compiles} in {span}{took}{against}."


def _fallbacks(reports: list[Report], _: list[float]) -> Iterator[_Symptom]:
    calls = {
        name: int(reading.value)
        for report in reports
        for name, reading in report.readings.items()
        if name.startswith("aten::") and name != SCALAR_READ and reading.value > 0
    }
    ranked = sorted(calls, key=lambda name: -calls[name])
    if ranked:
        ops = listing([f"{name} ({count(calls[name], 'time')})" for name in ranked])
        message = (
            f"a fallback to the CPU: {ops}. Each call cuts the graph "
            "and copies its inputs to the host."
        )
        yield FALLBACK, "warning", message


def _syncs(reports: list[Report], steps: list[float]) -> Iterator[_Symptom]:
    for names in ((SCALAR_READ,), READS):
        own = [pair for pair in zip(reports, steps, strict=True) if pair[0].count(*names)]
        if not own:
            continue
        last = own[-1][0]
        name, total = next(x for x in names if last.count(x)), int(last.count(*names))
        taken = sum(number for number in steps[: reports.index(last) + 1] if number > 0)
        per_step = sum(x.added(*names) for x, n in own if n > 0) / taken if taken else 0
        is_often = per_step >= _NEARLY_ALL and taken > _WARM_UP
        pace = f", {per_step:.3g} a step" if per_step else ""
        message = f"a host sync: the host waited for a value {count(total, 'time')}{pace} ({name})."
        yield HOST_SYNC, "warning" if is_often else "note", message
        return


def _crashes(reports: list[Report], _: list[float]) -> Iterator[_Symptom]:
    if crashes := int(reports[-1].count(CRASHES)):
        yield "metrics.crash", "warning", f"hlo-lab's worker crashed {count(crashes, 'time')}."


def _restarts(reports: list[Report], _: list[float]) -> Iterator[_Symptom]:
    if numbers := [str(report.number) for report in reports if report.restarted]:
        noun = "reports" if len(numbers) > 1 else "report"
        message = (
            f"the totals start again in {noun} {listing(numbers)}: they "
            "were cleared, or another process printed there with no prefix of its own. The "
            "change there counts from 0."
        )
        yield "metrics.restart", "note", message
