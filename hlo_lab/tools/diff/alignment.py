"""The instructions of both modules in one order: the second's, with the removed ones put back."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hlo_lab.analysis.matching.graphs import NOWHERE
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.tools.diff.result import Diff

Change = Literal["added", "removed", "changed", ""]


class Line(NamedTuple):
    change: Change
    label: str
    """In the first module if it was removed, and otherwise in the second."""
    old: Instruction | None
    new: Instruction | None

    @property
    def instruction(self) -> Instruction:
        found = self.new or self.old
        assert found
        return found


class Block(NamedTuple):
    old: Computation | None
    new: Computation | None
    lines: list[Line]

    @property
    def computation(self) -> Computation:
        found = self.new or self.old
        assert found
        return found


def blocks(diff: Diff) -> list[Block]:
    """The entry comes first, and then those that both have."""
    before, after = diff.before, diff.after
    firsts = {second: first for first, (second, _) in diff._partners.items()}
    found = []
    for place, new in enumerate(after.definitions):
        first = firsts.get(place)
        old = None if first is None else before.definitions[first]
        partners = [] if first is None else diff._partners[first][1]
        found.append(Block(old, new, list(_lines(diff, old, new, partners))))
    for place, old in enumerate(before.definitions):
        if place not in diff._partners:
            found.append(Block(old, None, [_removed(diff, old, x) for x in old.instructions]))
    return sorted(found, key=lambda x: (x.new is not after.entry, not (x.old and x.new)))


def _lines(
    diff: Diff, old: Computation | None, new: Computation, partners: list[int]
) -> Iterator[Line]:
    kept: dict[int, Instruction] = {}
    gone: dict[int, list[Line]] = {}
    places, last = dict[str, int](), NOWHERE
    for each, partner in zip(old.instructions if old else (), partners, strict=True):
        if partner != NOWHERE:
            kept[partner], last = each, partner
        elif old:
            last = max([last, *(places.get(name, last) for name in each.operands)])
            gone.setdefault(last, []).append(_removed(diff, old, each))
        places[each.name] = last
    yield from gone.get(NOWHERE, ())
    for place, each in enumerate(new.instructions):
        label = diff.after.label(new, each.name)
        change: Change = "changed" if label in diff.edits else ""
        yield Line(change if place in kept else "added", label, kept.get(place), each)
        yield from gone.get(place, ())


def _removed(diff: Diff, owner: Computation, each: Instruction) -> Line:
    return Line("removed", diff.before.label(owner, each.name), each, None)
