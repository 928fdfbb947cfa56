"""A module, with all that is known about it: its outline, findings, sizes and values."""

from functools import cached_property

from hlo_lab.analysis.padding import DynamicSize
from hlo_lab.backends.reference.trace import Trace
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Module
from hlo_lab.report.result import Findings
from hlo_lab.report.text import tally
from hlo_lab.transforms.runnable import check_module
from hlo_lab.viewer.explorer.facts import glance, real_shapes
from hlo_lab.viewer.explorer.listing import Listing
from hlo_lab.viewer.explorer.source import SourceMap
from hlo_lab.viewer.outline.groups import GroupIndex

_CHECKED_AT_ONCE = 10_000
"""A larger module is drawn first."""


class Subject:
    """A module, and perhaps a trace of it, as every view of it shares them."""

    def __init__(self, module: Module, trace: Trace | None = None) -> None:
        self.module, self.trace = module, trace
        self.group_index = GroupIndex(module)
        self.source_map = SourceMap(self.group_index.terms)
        self.is_checked = False
        self.sizes: tuple[DynamicSize, ...] = ()
        self.dynamic_dimensions: dict[str, list[tuple[int, int]]] = {}
        """For each instruction with dynamic dimensions: the place in `sizes`, and the axis."""
        self._keep(module.findings)
        if len(module.instructions) <= _CHECKED_AT_ONCE:
            self.check()

    def check(self) -> None:
        """Checks the module, once."""
        if self.is_checked:
            return
        found = check_module(self.module)
        self.is_checked, self.sizes = True, found.sizes
        for number, size in enumerate(self.sizes):
            for label, axis in ((size.instruction, size.dimension), *size.reaches):
                self.dynamic_dimensions.setdefault(label, []).append((number, axis))
        self._keep(found.findings)

    @property
    def tally(self) -> str:
        """The findings in a few words."""
        return tally(self.findings)

    @cached_property
    def listing(self) -> Listing:
        """The module's text."""
        return Listing(self.group_index.terms)

    def seen(self, label: str) -> tuple[list[str], str, int] | None:
        """An instruction's real shapes, last value and runs. None if the trace lacks it."""
        if self.trace is None or not self.trace.runs(label):
            return None
        shape, value = self.module[label].shape, self.trace[label]
        return real_shapes(shape, value), glance(shape, value), self.trace.runs(label)

    def _keep(self, found: tuple[Finding, ...]) -> None:
        traced = self.trace.findings if self.trace is not None else ()
        self.findings = Findings(self.module.name, tuple(dict.fromkeys((*traced, *found))))
        self.findings_at: dict[str, list[Finding]] = {}
        for finding in self.findings:
            if label := self.label_of(finding.instruction):
                self.findings_at.setdefault(label, []).append(finding)

    def label_of(self, name: object) -> str:
        """The label for a name. Empty unless it names exactly one instruction."""
        module = self.module
        if not isinstance(name, str) or name not in module:
            return ""
        if "/" not in name and "/" in module.label(module.entry, name.removeprefix("%")):
            return ""
        owner, instruction = module.find(name)
        return module.label(owner, instruction.name)
