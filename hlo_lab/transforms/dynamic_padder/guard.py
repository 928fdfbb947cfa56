"""Sizes that XLA does not check. The module checks them itself, and returns the first fault."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.transforms.dynamic_padder.writer import Term, Writer

NO_FAULT: Sequence[Term] = (0, 0, 0)
"""A fault is the number of a watch, from 1, and the two sizes for its message."""


class Watch(NamedTuple):
    owner: Computation
    instruction: Instruction
    message: str
    """The rest of a sentence that starts with the instruction's name, with `{}` for the sizes."""


@dataclass
class Guard:
    """Serves one computation. `watches` are those of the whole module."""

    out: Writer
    owner: Computation
    watches: list[Watch]
    earlier: Sequence[Term] = NO_FAULT
    """The fault that came with the arguments, or from the last call."""
    tests: list[tuple[str, Sequence[Term]]] = field(default_factory=list)
    """Since then: each condition that is forbidden, and its fault."""

    def forbid(self, is_wrong: str, message: str, a: Term, b: Term = 0) -> None:
        self.watches.append(Watch(self.owner, self.out.origin, message))
        self.tests.append((is_wrong, (len(self.watches), a, b)))

    def first_fault(self) -> list[str]:
        """From the last test back, so that no test depends on another: that compiles far sooner."""
        out, fault = self.out, self.earlier
        if self.tests:
            tests = [(out.compare(fault[0], "NE", 0), fault), *self.tests]
            fault = NO_FAULT
            for is_wrong, own in reversed(tests):
                fault = [out.select(is_wrong, a, b) for a, b in zip(own, fault, strict=True)]
        return [out.typed(each) for each in fault]

    def within(self, size: Term, axis: int, bound: int) -> Term:
        """XLA would read and write out of bounds, so the run goes on with the nearest size."""
        held = self.out.calculate("minimum", self.out.calculate("maximum", size, 0), bound)
        if held != size:
            message = f"sets dimension {axis} to size {{}}, outside 0 to {bound}"
            self.forbid(self.out.compare(held, "NE", size), message, size)
        return held
