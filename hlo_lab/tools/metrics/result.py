"""The result of `hl.metrics`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Findings, Result
from hlo_lab.tools.metrics import report
from hlo_lab.tools.metrics.recompiles import Recompile
from hlo_lab.tools.metrics.series import Report

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Metrics(Result):
    """Reports in the order of their time. Its table has a row for each report and name."""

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

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        return report.frame(self)
