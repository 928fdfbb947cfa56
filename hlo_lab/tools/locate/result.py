"""`Location`, the result of `hl.locate`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hlo_lab.module import Module
from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Result
from hlo_lab.tools.locate import report
from hlo_lab.tools.locate.pair import Reading

if TYPE_CHECKING:
    import pandas as pd


class Caller(NamedTuple):
    """A loop, a call, a fusion or a conditional around the instruction."""

    instruction: str
    iteration: int | None
    """Of a loop, from 1."""


@dataclass(frozen=True, repr=False, eq=False)
class Location(Result):
    """The result of `hl.locate`. Its table has a row for each instruction that was measured."""

    module: Module
    backends: tuple[str, str]
    instruction: str
    """The one that creates the difference."""
    within: tuple[Caller, ...]
    """The loops, calls and fusions around it, the outermost first."""
    together_with: tuple[str, ...] | None
    """What must be compiled with it for it to differ. None if that could not be tried."""
    amplifier: str | None
    """The one that makes much more of the error, or a NaN."""
    errors: Mapping[str, Reading]
    """For each instruction whose values were seen."""
    compiles: int
    notes: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name of the module."""
        return self.module.name

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(report.rows(self))

    def _input_paths(self) -> Iterable[str]:
        return [self.module.ir.document.path]
