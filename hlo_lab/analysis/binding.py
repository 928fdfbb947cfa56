"""Binds one instruction to its op, as far as the text around it allows."""

from collections.abc import Mapping, Sequence

from hlo_lab.analysis.uses import Use, holds_loosely, is_known
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, OmittedShape, Shape, TupleShape, compatible
from hlo_lab.ir.tiling import is_tiled
from hlo_lab.ir.wording import listing, shorten
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import Op
from hlo_lab.ops.rules import PRED, one_or_tuple, shown
from hlo_lab.ops.table import bind

_LONGEST_TUPLE = 64
_FOLDING = ("reduce", "reduce-window", "scatter", "select-and-scatter", "reduce-scatter")


class Obstacle(Exception):
    """Why an instruction cannot be described, as a sentence."""


def checked_op(
    instruction: Instruction, owner: Computation, computations: Mapping[str, Computation]
) -> Op:
    """Binds an instruction to its op.

    Raises `Obstacle`, unless the shape rule holds and gives the declared shape.
    """
    missing = [name for name in dict.fromkeys(instruction.operands) if name not in owner.by_name]
    if missing:
        raise Obstacle(
            f"To say more takes the shape of {listing(missing)}. Use "
            f'`hl.explain(module, "{instruction.name}")` on a module that defines each operand, '
            "or write the shapes into the line, as in "
            f"`{instruction.opcode}(f32[2,3] {missing[0]}, …)`."
        )
    operands = [owner.by_name[name].shape for name in instruction.operands]
    declared = [] if isinstance(instruction.shape, OmittedShape) else [instruction.shape]
    if not all(map(is_known, (*operands, *declared))):
        raise Obstacle("No more can be said, since a shape is left out or has an unknown type.")
    callees = {
        name: computations.get(name) or _stand_in(instruction, operands, key, name)
        for key, name in instruction.calls
    }

    def is_loose() -> bool:
        """A TPU's compiler mixes bf16 and f32 freely, and its layouts have tiles."""
        may_mix = any(map(is_tiled, (*declared, *operands)))
        return holds_loosely(callees, Use(instruction, tuple(operands), tuple(callees)), may_mix)

    try:
        if (op := bind(instruction, operands, callees)) is None:
            raise Obstacle(f"hlo-lab does not know the opcode {instruction.opcode}.")
        shape = op.checked()
    except Invalid as fault:
        if is_loose():
            raise Obstacle("It mixes types or buffers as only a compiler may.") from None
        raise Obstacle(f"It is not valid: {instruction.name} {fault}.") from None
    if not (compatible(shape, instruction.shape) or is_loose()):
        written, found = (shorten(shown(x), 200) for x in (instruction.shape, shape))
        raise Obstacle(f"It is not valid: it is declared {written}, but its operands give {found}.")
    return op if declared else op.resized(shape)


def _stand_in(
    instruction: Instruction, operands: Sequence[Shape], key: str, name: str
) -> Computation:
    """A pasted line comes without its computation of scalars, but implies the signature."""
    given = [ArrayShape(x.element_type) for shape in operands for x in shape.leaves()]
    results = [ArrayShape(x.element_type) for x in instruction.shape.leaves()]
    result: Shape = PRED
    if instruction.opcode == "sort":
        taken = [x for x in given for _ in range(2)]
    elif key == "select":
        taken = given[:1] * 2
    elif instruction.opcode in _FOLDING and results:
        taken, result = results * 2, one_or_tuple(results)
    elif instruction.opcode.startswith(("all-reduce", "collective-reduce")) and given:
        taken, result = given[:1] * 2, given[0]
    else:
        raise Obstacle(f"To say more takes the computation {name}, which is not in the text.")
    parameters = (Instruction(f"p{n}", "parameter", x, literal=str(n)) for n, x in enumerate(taken))
    return Computation(name, (*parameters, Instruction("root", "custom-call", result)), "root")


def description(instruction: Instruction, owner: Computation, module: Module) -> str:
    """What this one instruction does, or nothing if that cannot be said at once."""
    # A loop's state can have thousands of elements, and as many users.
    shapes = (x.shape for x in filter(None, map(owner.by_name.get, instruction.operands[:2])))
    if any(isinstance(x, TupleShape) and len(x.elements) > _LONGEST_TUPLE for x in shapes):
        return ""
    try:
        return checked_op(instruction, owner, module.computations).describe(*instruction.operands)
    except Obstacle:
        return ""
