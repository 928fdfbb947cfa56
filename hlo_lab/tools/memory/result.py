"""What `hl.memory` returns."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.wording import printable_table
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Result
from hlo_lab.report.tables import MAX, with_origin
from hlo_lab.tools.memory import report
from hlo_lab.tools.memory.buffers import LIBRARY, Buffer, holding_at, largest_first

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Timeline:
    """A schedule, and what is live over it."""

    schedule: Sequence[str] = ()
    """The instruction of each step."""
    buffers: Sequence[Buffer] = ()
    live: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each kind, the bytes in use at each step."""

    def sums(self) -> list[int]:
        """The bytes in use at each step."""
        return [sum(step) for step in zip(*self.live.values(), strict=True)]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Memory(Result):
    """The memory of one program on one device. A figure that cannot be known is None."""

    name: str
    total_bytes: int | None = None
    """All of XLA's allocations together."""
    peak_bytes: int | None = None
    """What is live at the peak, with our estimate of what a library fusion holds then."""
    requested_bytes: int | None = None
    """What was asked for when memory ran out."""
    capacity_bytes: int | None = None
    padding_bytes: int | None = None
    """How much of the peak is lost to tiling."""
    totals: Mapping[str, int] = field(default_factory=dict)
    """`total_bytes` by kind: argument, output, temporary and so on."""
    origins: Mapping[str, str]
    """For each figure that is known, and for `buffers` and `live`: "XLA" or "estimate"."""
    peak_step: int | None = None
    notes: tuple[str, ...] = ()
    module: Module | None = None
    """The one whose instructions `buffers` names, if it is at hand."""
    _findings: tuple[Finding, ...] = ()
    """What `advice` is made from."""
    _basis: str
    """What the figures were taken from, in words."""
    _caption: str = ""
    """Which buffers are listed, in words."""
    _listed: tuple[Buffer, ...] = ()
    _timeline: Timeline = Timeline()
    _highest: Memory | None = None
    """With the buffers of the highest step, where XLA's own list of the peak is amiss."""
    _is_renamed: bool = False
    """Whether XLA's names for the buffers are not those of `module`."""
    _ran_out: bool = False
    _mixed: frozenset[str] = frozenset()
    """The keys of `origins` whose figures are XLA's, plus our estimate for library fusions."""

    @property
    def _library_bytes(self) -> int:
        """How much of the peak is inside a library fusion."""
        return sum(buffer.size for buffer in self._listed if buffer.kind == LIBRARY)

    @property
    def advice(self) -> tuple[str, ...]:
        """What the figures show, and what to try."""
        return tuple(f"{finding.message} {finding.advice}".rstrip() for finding in self._findings)

    @property
    def buffers(self) -> pd.DataFrame:
        """The buffers at the peak, largest first."""
        return self.to_frame()

    @property
    def live(self) -> pd.DataFrame:
        """The bytes in use at each step of the schedule, in all and by kind."""
        import pandas as pd

        timeline = self._timeline
        steps = {"step": range(len(timeline.schedule)), "instruction": timeline.schedule}
        kinds = {f"{kind.replace('-', '_')}_bytes": sizes for kind, sizes in timeline.live.items()}
        levels = {"bytes": timeline.sums(), **kinds}
        table = pd.DataFrame({**steps, **levels})
        return printable_table(with_origin(table, dict.fromkeys(levels, MAX)))

    def buffers_at(self, step: int) -> pd.DataFrame:
        """The buffers that hold memory at a step of `live`, largest first."""
        steps = len(self._timeline.schedule)
        if not steps:
            raise HloLabError(f"{self.name} has no schedule: only .buffers is known.")
        if not isinstance(step, numbers.Integral) or not 0 <= int(step) < steps:
            raise HloLabError(f"The steps of {self.name} are 0 to {steps - 1}, not {step!r}.")
        held = largest_first(holding_at(self._timeline.buffers, int(step)))
        return printable_table(with_origin(report.frame(self, held)))

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        return report.frame(self, self._listed)

    def _input_paths(self) -> Iterable[str]:
        """A report or an assignment is named after its file."""
        return [self.name, self.module.ir.document.path] if self.module else [self.name]
