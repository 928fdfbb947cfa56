"""What it is for a smaller case to differ in the same way."""

import contextlib
import math
from collections.abc import Iterator

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation
from hlo_lab.ops import traits
from hlo_lab.tools.compare.result import unique_names
from hlo_lab.tools.locate.api import find_fault
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.locate.pair import Pair, Symptom, patience, within
from hlo_lab.tools.reduce.failures import Failure, Oracle
from hlo_lab.transforms.inliner import Origin

_FEW = 3


class Mismatch(Failure):
    """Two backends differ, by the same instruction and by about as much."""

    def __init__(self, pair: Pair) -> None:
        self.pair, self.runs, self.backends = pair, pair.runs, pair.backends
        self._bar, self._has_guessed = pair.symptom.bar, False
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
            if found.own.size > 1:
                self._bar = min(self._bar, max(1.0, found.own.size / 2))
            members = found.window.members if found.window else case.steps(name)
            needed = [name] if len(members) > _FEW else members
            self._needed = [case.origins[step] for step in needed if step in case.origins]
            if case.by_name[name].opcode not in traits.CALLS | traits.CONTROL_FLOW:
                callees = (case.module.computations[x] for _, x in case.by_name[name].calls)
                self._unopened = list(map(_opcodes, callees))
            for end in dict.fromkeys([name, found.amplifying_step or case.root, case.root]):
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
        size = Symptom(self.pair.tolerance, bar=1).size(first, second)
        if size <= self._bar or math.isinf(size) != self.pair.symptom.is_nonfinite:
            return False
        self.runs = first, second
        return True

    def describe(self) -> str:
        first, second = unique_names(self.backends)
        is_nonfinite = self.pair.symptom.is_nonfinite
        how = "by a NaN or an infinity" if is_nonfinite else "beyond the tolerance"
        return f"{second} differs from {first} {how}"


def _opcodes(computation: Computation) -> list[str]:
    return sorted(instruction.opcode for instruction in computation.instructions)


def _has(case: Case, wanted: Origin) -> bool:
    """Whether it is computed, in the entry or where it came from."""
    owner = case.module.computations.get(wanted.computation)
    if owner and owner is not case.module.entry and wanted.name in owner.by_name:
        return True
    origins = (case.origins.get(name) for name in case.by_name if name not in case.fixed)
    return any(origin and origin._replace(within=wanted.within) == wanted for origin in origins)
