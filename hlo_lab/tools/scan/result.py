"""The result of `hl.scan`, and its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, overload

from hlo_lab.inputs.candidates import Candidate
from hlo_lab.inputs.contents import Contents
from hlo_lab.inputs.formats import HOW_TO_DUMP
from hlo_lab.inputs.logs.metrics import MetricsReport, has_compile_log
from hlo_lab.ir import module as ir
from hlo_lab.ir.diagnostics import Finding, errors
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import byte_size, count, listing, shorten
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block, Data, FindingList, Heading, Notes, Table
from hlo_lab.report.result import Result
from hlo_lab.tools.scan.incident import Incident
from hlo_lab.viewer.blocks import Neighbourhood

if TYPE_CHECKING:
    import pandas as pd

_MOST_INCIDENTS = 20
_MOST_MODULES = 20
_MOST_GRAPHS = 3
_LARGE_BYTES = 2**30
_COLUMNS = ["module", "id", "stage", "pass", "format", "file", "line", "side_files"]


class Modules(Sequence[Module]):
    """The modules of a scan. Each is parsed when it is first asked for."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._candidates = candidates

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Modules: ...
    def __getitem__(self, index: int | slice) -> Module | Modules:
        if isinstance(index, slice):
            return Modules(self._candidates[index])
        return Module(self._candidates[index].module)

    def __len__(self) -> int:
        return len(self._candidates)

    def __repr__(self) -> str:
        return f"[{listing([candidate.label for candidate in self._candidates], most=20)}]"


@dataclass(frozen=True, repr=False, eq=False)
class Dump(Result):
    """The result of `hl.scan`. Its table has a row for each module."""

    name: str
    modules: Modules
    incidents: tuple[Incident, ...]
    metrics: tuple[MetricsReport, ...]
    findings: tuple[Finding, ...]
    """What was passed over. Each module has findings of its own."""
    _contents: Contents

    def _blocks(self) -> Iterator[Block]:
        counts = [count(len(self.incidents), "incident"), count(len(self.modules), "module")]
        if self.metrics:
            counts.append(count(len(self.metrics), "metrics report"))
        yield Heading(f"{self.name}: {', '.join(counts)}")

        graphs = 0
        for incident in self.incidents[:_MOST_INCIDENTS]:
            yield from incident._blocks(is_drawn=graphs < _MOST_GRAPHS)
            graphs += incident.module is not None
        listed = _listed(self._contents)
        yield Notes([entry.line for entry in listed], only="text", apart=True)
        headings = ["index", "module", "where", "format", ""]
        yield Table(headings, [entry.cells for entry in listed], only="html")
        yield Data(self._fields)
        yield FindingList(self._findings_of(listed), most=10, key="findings", apart=True)
        if not graphs and len(listed) == 1 and (module := listed[0].module):
            blamed = (finding.instruction for finding in errors(module.findings))
            yield Neighbourhood(module, next((x for x in blamed if x and x in module), None))
        yield Notes(list(self._remarks(len(listed))), apart=True)

    def _remarks(self, listed: int) -> Iterator[str]:
        if len(self.incidents) > _MOST_INCIDENTS:
            yield f"The first {_MOST_INCIDENTS} incidents are shown; .incidents has all."
        if listed < len(self.modules):
            yield f"{listed} of {len(self.modules):,} modules are shown; .to_frame() has all."
        if has_compile_log(self._contents.logs):
            yield "It logs compiles or retraces, which hl.metrics counts and explains."
        elif self.metrics:
            yield "hl.metrics reads its reports, and says what is slow."
        elif not (self.incidents or listed):
            yield f"It seems to be {self._contents.seems}."
            yield HOW_TO_DUMP

    def _findings_of(self, listed: list[_Listed]) -> list[Finding]:
        """The scan's own findings, and the errors and warnings of the modules that are open."""
        modules = (entry.module for entry in listed if entry.module)
        own = [x for module in modules for x in module.findings if x.severity != "note"]
        return list(dict.fromkeys([*self.findings, *own]))

    def _has_faults(self) -> bool:
        listed = _listed(self._contents)
        is_unread = any(entry.fault for entry in listed)
        return bool(self.incidents or is_unread or errors(self._findings_of(listed)))

    def _fields(self) -> dict[str, object]:
        return {
            "incidents": [incident._fields() for incident in self.incidents],
            "modules": [dict(zip(_COLUMNS, row, strict=True)) for row in self._rows()],
            "metrics": self.metrics,
        }

    def _rows(self) -> list[tuple[object, ...]]:
        """In the order of `_COLUMNS`. No module is opened for this."""
        return [
            (x.name, x.number, x.stage, x.pass_name, x.format, x.file, x.line, tuple(x.side_files))
            for x in self._contents.candidates
        ]

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=_COLUMNS).astype({"id": "Int64", "line": "Int64"})

    def _input_paths(self) -> Iterable[str]:
        return [self._contents.name]


class _Listed(NamedTuple):
    """A module in the report. One that is costly to open stays shut."""

    position: int
    candidate: Candidate
    module: ir.Module | None
    fault: str = ""

    @property
    def about(self) -> str:
        if self.module:
            return ", ".join(filter(None, [self.module.counts, _largest(self.module)]))
        sides = self.candidate.side_files
        return self.fault or (count(len(sides), "side file") if sides else "")

    @property
    def line(self) -> str:
        return ": ".join(filter(None, [f"index={self.position}", self.candidate.label, self.about]))

    @property
    def cells(self) -> list[str]:
        found = self.candidate
        return [str(self.position), found.name, found.place, found.format, self.about]


def _listed(contents: Contents) -> list[_Listed]:
    """The modules to show. Among many, the snapshots of single passes are left out first."""
    numbered, listed = list(enumerate(contents.candidates)), []
    if len(numbered) > _MOST_MODULES:
        numbered = [pair for pair in numbered if not pair[1].pass_name] or numbered
    for index, candidate in numbered[:_MOST_MODULES]:
        is_cheap = candidate.format in ("HLO text", "module") or len(numbered) == 1
        is_opened = candidate.is_open or (is_cheap and not contents.is_folder)
        try:
            listed.append(_Listed(index, candidate, candidate.module if is_opened else None))
        except HloLabError as error:
            listed.append(_Listed(index, candidate, None, shorten(str(error), 1000)))
    return listed


def _largest(module: ir.Module) -> str:
    # The traits of ops would import NumPy, which a scan does without.
    sizes = Counter(
        leaf.byte_count
        for instruction in module.instructions
        if instruction.opcode not in ("tuple", "get-tuple-element", "while")
        for leaf in instruction.shape.leaves()
    )
    size = max(sizes, default=0)
    if size < _LARGE_BYTES:
        return ""
    return f"largest: {count(sizes[size], 'value')} of {byte_size(size)}"
