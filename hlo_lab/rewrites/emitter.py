"""Appends new instructions to a computation under names that are free."""

from hlo_lab.ir.attributes import Attributes, braced
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.names import FreshNames
from hlo_lab.ir.shapes import ArrayShape, Shape

S32 = ArrayShape("s32")


class Emitter:
    def __init__(self, fresh: FreshNames) -> None:
        self.instructions: list[Instruction] = []
        self._fresh = fresh

    def emit(
        self,
        origin: Instruction,
        opcode: str,
        shape: Shape,
        *operands: str,
        literal: object = "",
        **attributes: object,
    ) -> str:
        """Adds a helper that serves `origin`, whose name and line it shares. Returns its name."""
        name = self._fresh(f"{origin.name}.{opcode}")
        pairs = Attributes.of(attributes)
        self.instructions.append(
            Instruction(name, opcode, shape, operands, pairs, str(literal), origin.line)
        )
        return name

    def size(self, origin: Instruction, operand: str, axis: int) -> str:
        return self.emit(origin, "get-dimension-size", S32, operand, dimensions=braced([axis]))

    def resize(self, origin: Instruction, shape: Shape, operand: str, axis: int, size: str) -> str:
        dimensions = braced([axis])
        return self.emit(origin, "set-dimension-size", shape, operand, size, dimensions=dimensions)
