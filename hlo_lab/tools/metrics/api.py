"""`hl.metrics`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import overload

from hlo_lab import module as public
from hlo_lab.inputs.contents import Contents
from hlo_lab.inputs.formats import framework_of
from hlo_lab.inputs.logs.metrics import find_metrics
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.report.result import Findings
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.tools.load.api import Loadable, open_contents
from hlo_lab.tools.metrics.diagnosis import diagnose
from hlo_lab.tools.metrics.recompiles import HOW_TO_DUMP, recompiles_in_dump
from hlo_lab.tools.metrics.recorder import Recorder
from hlo_lab.tools.metrics.result import Metrics
from hlo_lab.tools.metrics.series import Reading, Report, in_series
from hlo_lab.tools.metrics.torch_xla import read_reports


@overload
def metrics() -> Recorder: ...
@overload
def metrics(source: Loadable, *, dump: Loadable | None = None) -> Metrics: ...
@overload
def metrics(*, dump: Loadable) -> Metrics: ...
def metrics(source: Loadable | None = None, *, dump: Loadable | None = None) -> Metrics | Recorder:
    """Reads PyTorch/XLA's metrics reports, or with no source records JAX and hlo-lab live.

    The result has `.findings`, `.compiles`, `.recompiles`, `.to_frame()` and `.save(path)`. A
    recorder also has `.step()` and `.stop()`, and stops at the end of a `with` block.

    Args:
        source: A log, its text, or a folder with logs, XLA's dump or both.
        dump: The folder that XLA dumped to in the same run. Its modules say why it recompiled.
    """
    if source is None:
        return Recorder() if dump is None else _read(_contents(dump), None)
    return _read(_contents(source), None if dump is None else _contents(dump))


def _contents(source: Loadable) -> Contents:
    if isinstance(source, Module | public.Module) or framework_of(source):
        raise HloLabError(
            "Expected a log or a dump folder, but got one program. To count its compiles, call it "
            "within `with hl.metrics() as recorder:`."
        )
    # What `metrics_report()` returns before anything has run, which is no path.
    is_empty = isinstance(source, str) and not source
    return open_contents(b"" if is_empty else source)


@collector_paused()
def _read(source: Contents, dump: Contents | None) -> Metrics:
    printed, findings = read_reports(find_metrics(source.logs))
    if dump is not None and not dump.candidates:
        raise HloLabError(f"{dump.name} holds no module. To get some, run with {HOW_TO_DUMP}.")
    if not printed and not (dump or source).candidates:
        seems = f" It seems to be {source.seems}." if source.seems else ""
        raise HloLabError(
            f"{source.name} holds no metrics report and no module.{seems} In PyTorch/XLA, print "
            f"torch_xla.debug.metrics.metrics_report(); for modules, run with {HOW_TO_DUMP}."
        )
    if not printed and dump is None and len(source.candidates) == 1 and not source.is_folder:
        raise HloLabError(
            f"{source.name} holds one module and no metrics report. To see why it was compiled "
            f"again, run with {HOW_TO_DUMP} and give that folder."
        )
    compiles, recompiles, unread = recompiles_in_dump(dump or source)
    if not printed and dump is not None:
        message = "there is no metrics report here, so only the dump was read"
        findings.append(Finding("metrics.no-report", "note", message, file=source.name))
    reports = tuple(in_series(printed or [_counted(compiles, source.name)], may_restart=True))
    passed_over = source.findings + (dump.findings if dump else [])
    skipped = [finding for finding in passed_over if finding.severity != "note"]
    return Metrics(
        source.name,
        Findings(source.name, (*diagnose(reports), *findings, *unread, *skipped)),
        compiles,
        tuple(recompiles),
        reports,
        "log" if printed else "dump",
    )


def _counted(compiles: Mapping[str, int], file: str) -> Report:
    readings = (Reading(f"Compiles[{name}]", "counter", n) for name, n in compiles.items())
    return Report({reading.name: reading for reading in readings}, file)
