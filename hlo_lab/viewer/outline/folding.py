"""Which instructions are chips on their users, and not nodes of their own."""

from collections.abc import Iterable, Iterator

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape

PLAIN_UP_TO = 24
"""A computation of this size has no chips."""
MOST_CHIPS = 6
_INPUTS_DRAWN_UP_TO = 120


class Folding:
    """Folds constants and broadcasts of scalar ones, and the inputs of a large computation."""

    def __init__(self, computation: Computation) -> None:
        by_name = dict(computation.by_name.items())
        candidates = _candidates(computation) if len(by_name) > PLAIN_UP_TO else set()
        self.homes: dict[str, str] = {}
        """For each folded instruction, a node that is sure to have room for its chip."""
        for each in by_name.values():
            if each.name not in candidates and len(each.operands) <= MOST_CHIPS:
                for name in each.operands:
                    if name in candidates:
                        self.homes.setdefault(name, each.name)
        for name, home in list(self.homes.items()):
            for behind in candidates.intersection(by_name[name].operands):
                self.homes.setdefault(behind, home)
        self.nodes = [each for each in by_name.values() if each.name not in self.homes]
        self._held: dict[str, list[Instruction]] = {}
        for name, home in self.homes.items():
            self._held.setdefault(home, []).append(by_name[name])

    def chips_on(self, node: Instruction) -> list[str]:
        """The folded operands that it is sure to show."""
        return [x for x in node.operands if x in self.homes] * (len(node.operands) <= MOST_CHIPS)

    def held_by(self, nodes: Iterable[Instruction]) -> Iterator[Instruction]:
        held = self._held
        return (x for each in nodes if each.name in held for x in held[each.name])


def _candidates(computation: Computation) -> set[str]:
    folds_inputs = len(computation.instructions) > _INPUTS_DRAWN_UP_TO
    found, scalars, states = set[str](), set[str](), set[str]()
    for each in computation.instructions:
        opcode, shape = each.opcode, each.shape
        if opcode == "constant":
            if not each.is_elided:
                found.add(each.name)
                if isinstance(shape, ArrayShape) and shape.rank == 0:
                    scalars.add(each.name)
        elif opcode == "broadcast":
            if len(each.operands) == 1 and each.operands[0] in scalars and not shape.is_dynamic:
                found.add(each.name)
        elif folds_inputs and opcode in ("parameter", "get-tuple-element"):
            is_input = states.issuperset(each.operands)
            if is_input and not isinstance(shape, ArrayShape):
                states.add(each.name)
            elif is_input and not shape.is_dynamic:
                found.add(each.name)
    return found - {computation.root_name}
