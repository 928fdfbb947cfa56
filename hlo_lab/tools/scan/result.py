"""All that a log, a file or a folder holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.contents import Contents
from hlo_lab.inputs.logs.incidents.culprits import to_incidents
from hlo_lab.inputs.logs.incidents.finder import find_reports
from hlo_lab.inputs.logs.incidents.incident import Incident
from hlo_lab.inputs.logs.metrics import MetricsReport, find_metrics
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.wording import listing
from hlo_lab.legacy.display import Reported
from hlo_lab.module import Module


class Modules(Sequence[Module]):
    """Each is parsed when it is first asked for."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._candidates = candidates

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> "Modules": ...
    def __getitem__(self, index: int | slice) -> "Module | Modules":
        if isinstance(index, slice):
            return Modules(self._candidates[index])
        return Module(self._candidates[index].module)

    def __len__(self) -> int:
        return len(self._candidates)

    def __repr__(self) -> str:
        return f"[{listing([each.label for each in self._candidates], most=20)}]"


@dataclass(frozen=True, repr=False, eq=False)
class Dump(Reported):
    """The result of `hl.scan`. Its table has a row for each module."""

    name: str
    modules: Modules
    incidents: tuple[Incident, ...]
    metrics: tuple[MetricsReport, ...]
    findings: tuple[Finding, ...]
    """What was passed over. Each module has findings of its own."""
    _contents: Contents


def scan_contents(contents: Contents) -> Dump:
    found = contents.candidates
    incidents = to_incidents(find_reports(contents.logs), found)
    metrics = tuple(find_metrics(contents.logs))
    return Dump(
        contents.name, Modules(found), incidents, metrics, tuple(contents.findings), contents
    )
