"""What it is for a smaller case to differ in the same way."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from hlo_lab.backends.result import Run
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation
from hlo_lab.ops import traits
from hlo_lab.tools.compare.result import unique_names
from hlo_lab.tools.compare.verdict import Cell, judge
from hlo_lab.tools.locate.api import find_fault
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.locate.pair import Pair, patience, within
from hlo_lab.tools.locate.symptom import Symptom
from hlo_lab.tools.reduce.failures import Failure, Oracle
from hlo_lab.transforms.inliner import Origin

_FEW = 3
_CLEARLY_BEYOND = 4.0
"""The error over noise that a smaller mismatch must keep, if the first had its square."""


class Mismatch(Failure):
    """Two backends differ, by the same instruction, by about as much and with the same verdict."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.runs, self.backends = pair, pair.runs, pair.backends
        self.cells = pair.cells
        """How the best case's outputs were judged."""
        self._bar, self._has_guessed = pair.symptom.bar, False
        if pair.symptom.is_beyond_noise:
            self._bar = min(self._bar, _CLEARLY_BEYOND)
        self._needed: list[Origin] = []
        self._unopened: list[list[str]] = []
        """The opcodes of each reducer or comparator of the creator, in which the cause may be."""

    def guesses(self, case: Case, oracle: Oracle) -> Iterator[Case]:
        if self._has_guessed:
            return
        self._has_guessed = True
        with contextlib.suppress(HloLabError):
            found = find_fault(self.pair)
            case, name = found.case, found.creator
            if found.own.size > 1 and not self.pair.symptom.is_beyond_noise:
                self._bar = min(self._bar, max(1.0, found.own.size / 2))
            members = found.window.members if found.window else case.steps(name)
            needed = [name] if len(members) > _FEW else members
            self._needed = [case.origins[step] for step in needed if step in case.origins]
            if case.by_name[name].opcode not in traits.CALLS | traits.CONTROL_FLOW:
                callees = (case.module.computations[x] for _, x in case.by_name[name].calls)
                self._unopened = list(map(_opcodes, callees))
            later = map(found.step_of, (found.amplifier, found.visible))
            ends = {name, *filter(None, later), case.root}
            for end in (step for step in case.by_name if step in ends):
                border = case.border({*members, *case.between(name, end)})
                yield case.cut([end], oracle(case, border))

    def holds(self, case: Case) -> bool:
        """Rounding elsewhere may pass the tolerance too, so what makes the error has to stay."""
        if not all(_has(case, origin) for origin in self._needed):
            return False
        if any(x not in map(_opcodes, case.module.definitions) for x in self._unopened):
            return False
        seconds = patience(self.pair.slowest or math.inf)
        try:
            first, second = (self.pair.run(within(side, seconds), case) for side in self.backends)
        except HloLabError:
            return False
        if not (cells := self._judged(case, first, second)):
            return False
        self.runs, self.cells = (first, second), cells
        return True

    def _judged(self, case: Case, first: Run, second: Run) -> list[Cell]:
        """The cells, if two runs differ in the same way. The noise is measured only if they may."""
        pair, tolerance = self.pair, self.pair.tolerance
        size = Symptom(tolerance, bar=1).size(first, second)
        is_by_noise = pair.symptom.is_beyond_noise
        if not (size if is_by_noise else self._is_alike(size)):
            return []
        sides = zip(pair.sides, self.backends, (first, second), strict=True)
        baseline, other = (
            replace(side, backend=backend, run=run, module=case.module)
            for side, backend, run in sides
        )
        found = judge(baseline, other, tolerance)
        # What could not be measured in the whole may well be a mismatch in a part.
        if found.verdict not in {pair.verdict, "mismatch" if pair.verdict == "unknown" else None}:
            return []
        worst = [cell for cell in found.cells if cell.verdict == found.verdict]
        if is_by_noise and not self._is_alike(Symptom.of(worst, tolerance).size(first, second)):
            return []
        return list(found.cells)

    def _is_alike(self, size: float) -> bool:
        return size > self._bar and math.isinf(size) == self.pair.symptom.is_nonfinite

    def describe(self) -> str:
        first, second = unique_names(self.backends)
        symptom, is_rounding = self.pair.symptom, self.pair.verdict == "rounding"
        how = "beyond the rounding noise" if symptom.is_beyond_noise else "beyond the tolerance"
        how = "by a NaN or an infinity" if symptom.is_nonfinite else how
        why = ", which rounding explains" if is_rounding else ""
        return f"{second} differs from {first} {how}{why}"


def _opcodes(computation: Computation) -> list[str]:
    return sorted(instruction.opcode for instruction in computation.instructions)


def _has(case: Case, wanted: Origin) -> bool:
    """Whether it is computed, in the entry or where it came from."""
    owner = case.module.computations.get(wanted.computation)
    if owner and owner is not case.module.entry and wanted.name in owner.by_name:
        return True
    origins = (case.origins.get(name) for name in case.by_name if name not in case.fixed)
    return any(origin and origin._replace(within=wanted.within) == wanted for origin in origins)
