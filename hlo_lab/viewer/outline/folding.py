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
    """Which instructions of a computation are chips on their users, and not nodes.

    Those are constants, broadcasts of scalar ones, and the inputs of a large computation.
    """

    def __init__(self, computation: Computation) -> None:
        by_name = dict(computation.by_name.items())
        candidates = _candidates(computation) if len(by_name) > PLAIN_UP_TO else set()
        self.homes: dict[str, str] = {}
        """For each folded instruction, a node that is sure to have room for its chip."""
        for instruction in by_name.values():
            if instruction.name not in candidates and len(instruction.operands) <= MOST_CHIPS:
                for name in instruction.operands:
                    if name in candidates:
                        self.homes.setdefault(name, instruction.name)
        for name, home in list(self.homes.items()):
            for behind in candidates.intersection(by_name[name].operands):
                self.homes.setdefault(behind, home)
        self.nodes = [
            instruction for instruction in by_name.values() if instruction.name not in self.homes
        ]
        self._held: dict[str, list[Instruction]] = {}
        for name, home in self.homes.items():
            self._held.setdefault(home, []).append(by_name[name])

    def chips_on(self, node: Instruction) -> list[str]:
        """The folded operands that a node is sure to show."""
        if len(node.operands) > MOST_CHIPS:
            return []
        return [name for name in node.operands if name in self.homes]

    def held_by(self, nodes: Iterable[Instruction]) -> Iterator[Instruction]:
        """The instructions that are folded into these nodes."""
        held = self._held
        return (x for node in nodes if node.name in held for x in held[node.name])


def _candidates(computation: Computation) -> set[str]:
    folds_inputs = len(computation.instructions) > _INPUTS_DRAWN_UP_TO
    found, scalars, states = set[str](), set[str](), set[str]()
    for instruction in computation.instructions:
        opcode, shape = instruction.opcode, instruction.shape
        if opcode == "constant":
            if not instruction.is_elided:
                found.add(instruction.name)
                if isinstance(shape, ArrayShape) and shape.rank == 0:
                    scalars.add(instruction.name)
        elif opcode == "broadcast":
            if (
                len(instruction.operands) == 1
                and instruction.operands[0] in scalars
                and not shape.is_dynamic
            ):
                found.add(instruction.name)
        elif folds_inputs and opcode in ("parameter", "get-tuple-element"):
            is_input = states.issuperset(instruction.operands)
            if is_input and not isinstance(shape, ArrayShape):
                states.add(instruction.name)
            elif is_input and not shape.is_dynamic:
                found.add(instruction.name)
    return found - {computation.root_name}
