"""`Comparison`: the runs of one module on several backends, with the same inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from hlo_lab.backends.noise.measure import Noise
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import Backend, SavedBackend
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.errors import BackendError
from hlo_lab.ir.module import Module as IrModule
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block
from hlo_lab.report.html import require
from hlo_lab.report.progress import progress
from hlo_lab.report.result import Result
from hlo_lab.tools.compare import report
from hlo_lab.tools.compare.rounding import Rounding, analyse_rounding
from hlo_lab.tools.compare.verdict import (
    ALARMS,
    Cell,
    Judgement,
    Measures,
    Side,
    Verdict,
    judge,
    worst,
)
from hlo_lab.values.convert import snapshot
from hlo_lab.values.tolerance import Tolerance

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """The result of `hl.compare`."""

    ir_module: IrModule
    inputs: list[object] | None
    """What every backend was given. None if they were to be generated and no backend ran."""
    sides: tuple[Side, ...]
    tolerance: Tolerance
    options: RunOptions
    """With the elided constants bound."""

    @cached_property
    def module(self) -> Module:
        """The module that was run."""
        return Module(self.ir_module)

    @property
    def name(self) -> str:
        """The name of the module."""
        return self.ir_module.name

    @property
    def baseline(self) -> Side:
        """The side that the others are measured against: the first that ran."""
        return next((side for side in self.sides if side.run), self.sides[0])

    @property
    def has_two_programs(self) -> bool:
        """Whether the sides ran different programs, as with `against=`."""
        return self.sides[0].module is not self.sides[-1].module

    @property
    def verdict(self) -> Verdict:
        """The worst among the sides."""
        return worst(map(self.verdict_of, self.sides))

    def verdict_of(self, side: Side) -> Verdict:
        """How one side compares with the baseline."""
        if not side.run:
            return "failed"
        return "equal" if side is self.baseline else self._judgements[side].verdict

    @property
    def equal(self) -> bool:
        """Whether the verdict is "equal"."""
        return all(side.run for side in self.sides) and self.verdict == "equal"

    @property
    def is_alarm(self) -> bool:
        """Whether something is wrong, or could not be shown to be right."""
        return self.verdict in ALARMS

    def agrees(self, side: Side) -> bool:
        """Whether this side's verdict is "equal"."""
        return self.verdict_of(side) == "equal"

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        """Each output of each device, for each side that ran beside the baseline."""
        return tuple(cell for found in self._judgements.values() for cell in found.cells)

    @cached_property
    def cells_by_noise(self) -> tuple[Cell, ...]:
        """The cells as they are judged when no tolerance is given."""
        if not self.tolerance.is_given:
            return self.cells
        return tuple(cell for found in self._judged(Tolerance()).values() for cell in found.cells)

    @property
    def amplifier(self) -> Finding | None:
        """The op that makes the most of rounding, if an output's verdict is "rounding"."""
        return next(filter(None, (found.amplifier for found in self._judgements.values())), None)

    @property
    def unspecified(self) -> tuple[Finding, ...]:
        """The ops with no single answer that make outputs differ."""
        causes = (cause for found in self._judgements.values() for cause in found.unspecified)
        return tuple(dict.fromkeys(causes))

    @property
    def unmeasured(self) -> str:
        """Why the reference could not measure the noise, if it had to."""
        return next(filter(None, (found.unmeasured for found in self._judgements.values())), "")

    def _noise(self) -> Noise:
        """The measure of the baseline's program. Raises if the reference cannot run that."""
        return self._measures.of(self.baseline)

    @cached_property
    def _measures(self) -> Measures:
        return Measures(self.sides)

    @cached_property
    def _judgements(self) -> dict[Side, Judgement]:
        return self._judged(self.tolerance)

    def _judged(self, tolerance: Tolerance) -> dict[Side, Judgement]:
        others = (side for side in self.sides if side.run and side is not self.baseline)
        return {side: judge(self.baseline, side, tolerance, self._measures) for side in others}

    @cached_property
    def rounding(self) -> Rounding:
        """Whether rounding explains the difference, and which side is nearest to float64."""
        return analyse_rounding(self)

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        return report.frame(self)

    def _input_paths(self) -> list[str]:
        modules = [self.ir_module, *(side.run.ir_module for side in self.sides if side.run)]
        return [module.document.path for module in modules if module]

    def table(self) -> Figure:
        """The verdict on each output of each side, in plotly."""
        require("plotly", "Figures")
        from hlo_lab.tools.compare import charts

        return charts.table(self)

    def heat_maps(
        self,
        output: int | str | None = None,
        *,
        backend: str | None = None,
        device: int | None = None,
        axes: Sequence[int] | None = None,
        at: Sequence[int] | None = None,
    ) -> Figure:
        """One output on the baseline and on a backend, and their error over noise, in plotly.

        What is left out is chosen where the error is worst.

        Args:
            output: Its number or its path.
            axes: The dimensions to draw as rows and columns. The last two by default.
            at: The slice, as an index for each other dimension. Left out, a slider has the worst.
        """
        require("plotly", "Figures")
        from hlo_lab.tools.compare import charts

        return charts.heat_maps(self, output, backend, device, axes, at)

    def histogram(self, output: int | str | None = None) -> Figure:
        """The errors of one output, or of all, in plotly."""
        require("plotly", "Figures")
        from hlo_lab.tools.compare import charts

        return charts.histogram(self, output)


def compare(
    module: IrModule,
    inputs: object,
    backends: Sequence[Backend],
    tolerance: Tolerance,
    options: RunOptions,
) -> Comparison:
    """Runs the module on each backend. Inputs that the first one generates serve the rest."""
    sides: list[Side] = []
    used: list[object] | None = None
    # A saved run decides the inputs, and one that does not fit is refused before any compile.
    saved = {}
    for backend in backends:
        if isinstance(backend, SavedBackend):
            saved[id(backend)] = backend.run(module, inputs if used is None else used)
            used = saved[id(backend)].inputs
    with progress("compare", len(backends), "backend") as step:
        for name, backend in zip(unique_names(backends), backends, strict=True):
            try:
                run = saved.get(id(backend)) or backend.run(
                    module, inputs if used is None else used
                )
            except BackendError as failure:
                sides.append(Side(name, backend, None, failure, module, options))
            else:
                sides.append(Side(name, backend, run, None, module, options))
                used = run.inputs if used is None else used
            step()
    if used is None and isinstance(inputs, list | tuple):
        used = list(snapshot(inputs))
    return Comparison(module, used, tuple(sides), tolerance, options)


def unique_names(backends: Sequence[Backend]) -> list[str]:
    """The name of each backend, with a number where it repeats."""
    seen: Counter[str] = Counter()
    names = []
    for name in (backend.name for backend in backends):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names
