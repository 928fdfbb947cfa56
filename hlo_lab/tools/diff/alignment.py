"""The instructions of both modules in one order: the second's, with the removed ones put back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from hlo_lab.analysis.matching.graphs import NOWHERE
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation

if TYPE_CHECKING:
    from hlo_lab.tools.diff.result import Diff

Change = Literal["added", "removed", "changed", ""]


class Line(NamedTuple):
    """An instruction of either module, with its partner if it has one."""

    change: Change
    label: str
    """In the first module if it was removed, and otherwise in the second."""
    old: Instruction | None
    new: Instruction | None

    @property
    def instruction(self) -> Instruction:
        """The new instruction, or else the old one."""
        found = self.new or self.old
        assert found
        return found


class Aligned(NamedTuple):
    """A computation of either module, with its partner if it has one, and the lines of both."""

    old: Computation | None
    new: Computation | None
    lines: list[Line]

    @property
    def computation(self) -> Computation:
        """The new computation, or else the old one."""
        found = self.new or self.old
        assert found
        return found


def align(diff: Diff) -> list[Aligned]:
    """Pairs up the computations. The entry comes first, and then those that both modules have."""
    before, after = diff.ir_before, diff.ir_after
    firsts = {second: first for first, (second, _) in diff._partners.items()}
    found = []
    for place, new in enumerate(after.definitions):
        first = firsts.get(place)
        old = None if first is None else before.definitions[first]
        partners = [] if first is None else diff._partners[first][1]
        found.append(Aligned(old, new, list(_lines(diff, old, new, partners))))
    for place, old in enumerate(before.definitions):
        if place not in diff._partners:
            found.append(Aligned(old, None, [_removed(diff, old, x) for x in old.instructions]))
    return sorted(found, key=lambda x: (x.new is not after.entry, not (x.old and x.new)))


def _lines(
    diff: Diff, old: Computation | None, new: Computation, partners: list[int]
) -> Iterator[Line]:
    kept: dict[int, Instruction] = {}
    gone: dict[int, list[Line]] = {}
    places, last = dict[str, int](), NOWHERE
    for instruction, partner in zip(old.instructions if old else (), partners, strict=True):
        if partner != NOWHERE:
            kept[partner], last = instruction, partner
        elif old:
            last = max([last, *(places.get(name, last) for name in instruction.operands)])
            gone.setdefault(last, []).append(_removed(diff, old, instruction))
        places[instruction.name] = last
    yield from gone.get(NOWHERE, ())
    for place, instruction in enumerate(new.instructions):
        label = diff.ir_after.label(new, instruction.name)
        change: Change = "changed" if label in diff.edits else ""
        yield Line(change if place in kept else "added", label, kept.get(place), instruction)
        yield from gone.get(place, ())


def _removed(diff: Diff, owner: Computation, instruction: Instruction) -> Line:
    return Line("removed", diff.ir_before.label(owner, instruction.name), instruction, None)
