"""Counters in words: what the text and the dashboard both say."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

from hlo_lab.ir.wording import byte_size, count, duration, listing, shorten
from hlo_lab.legacy.markup import printable
from hlo_lab.report.text import aligned
from hlo_lab.tools.metrics.diagnosis import COMPILES, EXECUTIONS, READS
from hlo_lab.tools.metrics.result import HOW_TO_DUMP, Metrics
from hlo_lab.tools.metrics.series import Reading, Report, by_worker, whole

if TYPE_CHECKING:
    from hlo_lab.tools.metrics.recompiles import Recompile
    from hlo_lab.tools.metrics.recorder import Recorder
    from hlo_lab.tools.metrics.units import Unit

_HEADINGS = ("name", "count", "total", "change", "per second", "median", "90%", "99%")
MOST_PROGRAMS = 4
_MOST_REASONS = 5

_MAIN = (
    *COMPILES,
    *EXECUTIONS,
    *READS,
    *("TransferToDeviceTime", "TransferToServerTime", "InboundData", "OutboundData", "StepTime"),
    *("TraceTime", "LoweringTime", "MarkStep", "CachedCompile", "UncachedCompile"),
    *("aten::", "MemoryInUse[", "MemoryPeak[", "hlo_lab::", "CompileTime[", "jax::"),
)
"""Whole names, and the starts of names."""
_MOST_MAIN = 12


def text(result: Metrics | Recorder) -> str:
    metrics = result._now()
    lines = [
        heading(metrics),
        *(f"{finding.severity}: {finding.message}" for finding in metrics.findings),
    ]
    programs = list(recompiled(metrics).items())
    for name, own in programs[:MOST_PROGRAMS]:
        lines.append(f"\n{program_heading(metrics, name, own)}:")
        lines += (f"  {where}: {recompile.reason}" for where, recompile in latest(own))
    lines += filter(None, [other_programs(metrics), hint(metrics)])
    report = shown_reports(metrics)[-1]
    main, rest = divided(report)
    if main and metrics._origin != "dump":
        lines += ["", f"{totals_heading(metrics)}:"]
        lines += aligned(totals(report, main), right=range(1, len(_HEADINGS)))
        lines += [f"  … and {len(rest):,} more in .to_frame()"] * bool(rest)
    return printable("\n".join(lines))


def heading(metrics: Metrics) -> str:
    reports, compiles = metrics._reports, count(sum(metrics.compiles.values()), "compile")
    if metrics._origin == "dump":
        return f"{metrics.name}: {compiles} of {count(len(metrics.compiles), 'program')}"
    steps, workers = int(shown_reports(metrics)[-1].count("MarkStep")), len(by_worker(reports))
    if metrics._origin == "live":
        eager = int(reports[-1].count("EagerCompileTime"))
        own = f"{count(int(reports[-1].count('CompileTime')), 'compile')} of jitted functions"
        parts = [own, f"{eager:,} of eager ops" * bool(eager)]
    else:
        parts = [count(len(reports), "report") + f" from {workers:,} workers" * (workers > 1)]
    return (
        f"{metrics.name}: {', '.join(filter(None, [*parts, count(steps, 'step') * bool(steps)]))}"
    )


def shown_reports(metrics: Metrics) -> list[Report]:
    """Those of the first worker."""
    return whole(next(iter(by_worker(metrics._reports).values())))


def totals_heading(metrics: Metrics) -> str:
    *earlier, last = shown_reports(metrics)
    if metrics._origin == "live":
        return "Totals" + f", and the change in step {last.step}" * bool(earlier)
    since = f", and the change since report {earlier[-1].number}" if earlier else ""
    return f"Totals in report {last.number}{f' of {last.worker}' * bool(last.worker)}{since}"


def recompiled(metrics: Metrics) -> dict[str, list[Recompile]]:
    groups: dict[str, list[Recompile]] = {}
    for recompile in metrics.recompiles:
        groups.setdefault(recompile.name, []).append(recompile)
    return groups


def program_heading(metrics: Metrics, name: str, own: list[Recompile]) -> str:
    some = f", the last {_MOST_REASONS} of {len(own):,} recompiles" * (len(own) > _MOST_REASONS)
    return f"Why {name} compiled {count(metrics.compiles[name], 'time')}{some}"


def latest(own: list[Recompile]) -> Iterator[tuple[str, Recompile]]:
    """Each with where it happened. Of a run with one reason, the last stands for all."""
    for _, run in groupby(own[-_MOST_REASONS:], key=lambda recompile: recompile.reason):
        *others, last = run
        yield last.where + f" and {len(others)} before it" * bool(others), last


def other_programs(metrics: Metrics) -> str:
    rest = list(recompiled(metrics))[MOST_PROGRAMS:]
    return f"Also in .recompiles: {listing(rest)}." if rest else ""


def hint(metrics: Metrics) -> str:
    if metrics.recompiles or metrics._origin == "live":
        return ""
    if metrics._origin == "dump" or sum(metrics.compiles.values()) > 1:
        return "No module of the dump is a new version of an earlier one."
    codes = ("metrics.compile-every-step", "metrics.still-compiling")
    if any(finding.code in codes for finding in metrics.findings):
        return f"To see why it recompiles, run with {HOW_TO_DUMP}, and add dump= or --dump."
    return ""


def divided(report: Report) -> tuple[list[Reading], list[Reading]]:
    """What is looked at first, and the rest."""

    def rank(reading: Reading) -> int:
        start = "".join(re.split(r"(::|\[)", reading.name, maxsplit=1)[:2])
        return _MAIN.index(start) if start in _MAIN else len(_MAIN)

    ranked = sorted(report.readings.values(), key=rank)
    known = sum(rank(reading) < len(_MAIN) for reading in ranked)
    shown = min(known or len(ranked), _MOST_MAIN)
    return ranked[:shown], ranked[shown:]


def totals(report: Report, readings: list[Reading]) -> list[tuple[str, ...]]:
    """Headings and rows, without the columns that would be empty."""
    columns = zip(_HEADINGS, *(_cells(report, reading) for reading in readings), strict=True)
    is_first = all(x.count == report.changes[x.name].times for x in readings)
    kept = (
        column for column in columns if any(column[1:]) and not (is_first and column[0] == "change")
    )
    return list(zip(*kept, strict=True))


def _cells(report: Report, reading: Reading) -> tuple[str, ...]:
    change = report.changes[reading.name]
    is_amount = reading.kind == "metric" or bool(reading.unit)
    parts = [_signed(change.times, "")] * (reading.kind == "metric" or not is_amount)
    parts += [_signed(change.value, reading.unit)] * is_amount
    return (
        shorten(reading.name, 60),
        amount(reading.count, "") if reading.kind == "metric" or not is_amount else "",
        amount(reading.value, reading.unit) * is_amount,
        ", ".join(filter(None, parts)),
        "" if math.isnan(reading.rate) else f"{reading.rate:.3g}",
        *(amount(reading.percentiles.get(rank, math.nan), reading.unit) for rank in (50, 90, 99)),
    )


def amount(value: float, unit: Unit) -> str:
    if not math.isfinite(value):
        return ""
    if unit:
        return duration(value) if unit == "seconds" else byte_size(value)
    return f"{value:,.2f}".removesuffix(".00")


def _signed(value: float, unit: Unit) -> str:
    size = amount(abs(value), unit) if value else ""
    return size and ("+" if value > 0 else "-") + size
