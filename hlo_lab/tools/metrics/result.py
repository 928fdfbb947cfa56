"""The result of `hl.metrics`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from hlo_lab.inputs.contents import Contents
from hlo_lab.inputs.logs.metrics import find_metrics
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.legacy.display import Presented
from hlo_lab.report.result import Findings
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.tools.metrics.diagnosis import diagnose
from hlo_lab.tools.metrics.recompiles import Recompile, find_recompiles
from hlo_lab.tools.metrics.series import Reading, Report, in_series
from hlo_lab.tools.metrics.torch_xla import read_reports

HOW_TO_DUMP = "XLA_FLAGS=--xla_dump_to=FOLDER"


@dataclass(frozen=True, repr=False, eq=False)
class Metrics(Presented):
    """Reports in the order of their time. Its table has a row for each report and name."""

    _shown_by: ClassVar[str] = "metrics"
    _is_interactive: ClassVar[bool] = True

    name: str
    findings: Findings
    """What is slow, and what could not be read."""
    compiles: Mapping[str, int]
    """How often each function or module was compiled. A report alone does not tell."""
    recompiles: tuple[Recompile, ...]
    _reports: tuple[Report, ...]
    _origin: Literal["log", "dump", "live"]
    """A dump has only modules."""

    def _input_paths(self) -> list[str]:
        return [] if self._origin == "live" else [self.name]

    def _now(self) -> "Metrics":
        return self


@collector_paused()
def read_metrics(source: Contents, dump: Contents | None) -> Metrics:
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
    compiles, recompiles, unread = find_recompiles(dump or source)
    if not printed and dump is not None:
        message = "there is no metrics report here, so only the dump was read"
        findings.append(Finding("metrics.no-report", "note", message, file=source.name))
    reports = tuple(in_series(printed or [_counted(compiles, source.name)], may_restart=True))
    skipped = [
        finding
        for contents in (source, dump)
        if contents
        for finding in contents.findings
        if finding.severity != "note"
    ]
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
