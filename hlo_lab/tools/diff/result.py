"""What differs between two modules, apart from names, order and metadata."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from hlo_lab.analysis.matching import edits
from hlo_lab.analysis.matching.computations import Matching
from hlo_lab.analysis.matching.edits import Edit
from hlo_lab.analysis.matching.graphs import NOWHERE
from hlo_lab.ir.diagnostics import errors
from hlo_lab.ir.module import Module
from hlo_lab.ir.wording import count
from hlo_lab.legacy.display import Presented
from hlo_lab.syntax.collector import collector_paused

_Partners = Mapping[int, tuple[int, list[int]]]
"""By place in the first module: each computation's partner, and those of its instructions."""


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Presented):
    """The result of `hl.diff`. Its table has a row for each difference."""

    _shown_by: ClassVar[str] = "differences"
    _is_interactive: ClassVar[bool] = True

    before: Module
    after: Module
    added: tuple[str, ...]
    """Names in `after`."""
    removed: tuple[str, ...]
    """Names in `before`."""
    edits: Mapping[str, tuple[Edit, ...]]
    """What differs in each of `changed`."""
    header: tuple[Edit, ...]
    """What differs in the attributes of the module and of its computations."""
    _partners: _Partners

    @property
    def changed(self) -> tuple[str, ...]:
        """Names in `after`."""
        return tuple(self.edits)

    @property
    def equal(self) -> bool:
        return not (self.added or self.removed or self.edits or self.header)

    @cached_property
    def old_names(self) -> Mapping[str, str]:
        """For each instruction of `after` that was not added, its name in `before`."""
        before, after, names = self.before, self.after, {}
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
        return " to ".join(dict.fromkeys(each.name for each in self._modules))

    @property
    def _modules(self) -> tuple[Module, Module]:
        return self.before, self.after


@collector_paused()
def diff(before: Module, after: Module) -> Diff:
    matching = Matching(before, after)
    partners = {x: (y, matching.instructions[x]) for x, y in matching.computations.items()}
    changed = {}
    for first, (second, nodes) in sorted(partners.items(), key=lambda each: each[1][0]):
        owner = after.definitions[second]
        for x, found in sorted(edits.edited(matching, first), key=lambda each: nodes[each[0]]):
            changed[after.label(owner, owner.instructions[nodes[x]].name)] = found
    new = {second: set(nodes) for second, nodes in partners.values()}
    old = {
        first: {x for x, y in enumerate(nodes) if y != NOWHERE}
        for first, (_, nodes) in partners.items()
    }
    added, removed = tuple(_others(after, new)), tuple(_others(before, old))
    return Diff(before, after, added, removed, changed, tuple(edits.of_headers(matching)), partners)


def _others(module: Module, paired: Mapping[int, set[int]]) -> Iterator[str]:
    for place, owner in enumerate(module.definitions):
        taken = paired.get(place, ())
        for node, each in enumerate(owner.instructions):
            if node not in taken:
                yield module.label(owner, each.name)
