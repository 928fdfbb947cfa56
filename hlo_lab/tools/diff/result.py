"""`Diff`: what differs between two modules, apart from names, order and metadata."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from hlo_lab.analysis.matching import edits
from hlo_lab.analysis.matching.computations import Matching
from hlo_lab.analysis.matching.edits import Edit
from hlo_lab.analysis.matching.graphs import NOWHERE
from hlo_lab.ir.diagnostics import errors
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.module import Module as IrModule
from hlo_lab.ir.wording import count
from hlo_lab.module import Module
from hlo_lab.report.blocks import Block
from hlo_lab.report.result import Result
from hlo_lab.syntax.collector import collector_paused
from hlo_lab.tools.diff import report

if TYPE_CHECKING:
    import pandas as pd


Change = Literal["added", "removed", "changed", ""]
_Partners = Mapping[int, tuple[int, list[int]]]
"""By place in the first module: each computation's partner, and those of its instructions."""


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


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Result):
    """The result of `hl.diff`. Its table has a row for each difference."""

    ir_before: IrModule
    ir_after: IrModule
    added: tuple[str, ...]
    """Names in `after`."""
    removed: tuple[str, ...]
    """Names in `before`."""
    edits: Mapping[str, tuple[Edit, ...]]
    """What differs in each of `changed`."""
    header: tuple[Edit, ...]
    """What differs in the attributes of the module and of its computations."""
    _partners: _Partners

    @cached_property
    def before(self) -> Module:
        """The first module."""
        return Module(self.ir_before)

    @cached_property
    def after(self) -> Module:
        """The second module."""
        return Module(self.ir_after)

    @property
    def changed(self) -> tuple[str, ...]:
        """The names in `after` of the instructions that were edited."""
        return tuple(self.edits)

    @property
    def equal(self) -> bool:
        """Whether nothing differs."""
        return not (self.added or self.removed or self.edits or self.header)

    @cached_property
    def old_names(self) -> Mapping[str, str]:
        """For each instruction of `after` that was not added, its name in `before`."""
        before, after, names = self.ir_before, self.ir_after, {}
        for first, (second, partners) in self._partners.items():
            a, b = before.definitions[first], after.definitions[second]
            for old, y in zip(a.instructions, partners, strict=True):
                if y != NOWHERE:
                    names[after.label(b, b.instructions[y].name)] = before.label(a, old.name)
        return names

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What could not be compared."""
        notes = []
        if elided := min(sum(x.is_elided for x in m.instructions) for m in self._modules):
            notes.append(f"{count(elided, 'constant')} printed as {{...}}: no data to compare.")
        for which, module in zip(("first", "second"), self._modules, strict=True):
            if faults := errors(module.findings):
                found = count(len(faults), "error")
                notes.append(f"The {which} module loaded with {found}; see its .findings.")
        return tuple(notes)

    @property
    def name(self) -> str:
        """The names of both modules, or the one that they share."""
        return " to ".join(dict.fromkeys(module.name for module in self._modules))

    @property
    def _modules(self) -> tuple[IrModule, IrModule]:
        return self.ir_before, self.ir_after

    def _align(self) -> list[Aligned]:
        """Pairs up the computations. The entry comes first, and then those that both modules have.

        The lines are in the second module's order, with the removed ones put back.
        """
        before, after = self.ir_before, self.ir_after
        firsts = {second: first for first, (second, _) in self._partners.items()}
        found = []
        for place, new in enumerate(after.definitions):
            first = firsts.get(place)
            old = None if first is None else before.definitions[first]
            partners = [] if first is None else self._partners[first][1]
            found.append(Aligned(old, new, list(_lines(self, old, new, partners))))
        for place, old in enumerate(before.definitions):
            if place not in self._partners:
                found.append(Aligned(old, None, [_removed(self, old, x) for x in old.instructions]))
        return sorted(found, key=lambda x: (x.new is not after.entry, not (x.old and x.new)))

    def _blocks(self) -> Iterable[Block]:
        return report.blocks(self)

    def _table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(list(report.rows(self)), columns=list(report.COLUMNS))

    def _input_paths(self) -> Iterable[str]:
        return [module.document.path for module in self._modules]


@collector_paused()
def diff(before: IrModule, after: IrModule) -> Diff:
    """Matches two modules, and collects what differs."""
    matching = Matching(before, after)
    partners = {x: (y, matching.instructions[x]) for x, y in matching.computations.items()}
    changed = {}
    for first, (second, nodes) in sorted(partners.items(), key=lambda pair: pair[1][0]):
        owner = after.definitions[second]
        for x, found in sorted(edits.edited(matching, first), key=lambda pair: nodes[pair[0]]):
            changed[after.label(owner, owner.instructions[nodes[x]].name)] = found
    new = {second: set(nodes) for second, nodes in partners.values()}
    old = {
        first: {x for x, y in enumerate(nodes) if y != NOWHERE}
        for first, (_, nodes) in partners.items()
    }
    added, removed = tuple(_unpaired(after, new)), tuple(_unpaired(before, old))
    return Diff(before, after, added, removed, changed, tuple(edits.of_headers(matching)), partners)


def _unpaired(module: IrModule, paired: Mapping[int, set[int]]) -> Iterator[str]:
    for place, owner in enumerate(module.definitions):
        taken = paired.get(place, ())
        for node, instruction in enumerate(owner.instructions):
            if node not in taken:
                yield module.label(owner, instruction.name)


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
