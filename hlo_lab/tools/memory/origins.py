"""Tells where each buffer comes from: its opcode, its scope and its Python line."""

from collections.abc import Iterable
from functools import cache

from hlo_lab.analysis.scopes import op_name
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tiling import bytes_of
from hlo_lab.ir.tuple_tree import subshape
from hlo_lab.ops.traits import LAYOUT_CHANGES
from hlo_lab.tools.memory.buffers import Buffer

_MOST_HOPS = 12

_Place = tuple[Computation, Instruction]
_Element = tuple[Computation, Instruction, tuple[int, ...]]


def describe(buffers: Iterable[Buffer], module: Module) -> None:
    """Gives each buffer the opcode, scope and Python line that its module has for it."""
    known = _places(module)
    for buffer in buffers:
        if place := known.get(buffer.name):
            owner, instruction = place
            maker = _maker(module, (owner, instruction, buffer.index))
            buffer.opcode, buffer.instruction = (
                instruction.opcode,
                module.label(owner, instruction.name),
            )
            buffer.shape = buffer.shape or subshape(instruction.shape, buffer.index)
            buffer.op_name = op_name(maker) or buffer.op_name
            buffer.source = maker.source or buffer.source


def trace_back(buffers: Iterable[Buffer], original: Module) -> None:
    """Renames the buffers of a module that we compiled to the user's own instructions.

    Our compile has each old name as `op_name`, after those of the calls that were inlined.
    """
    known = _places(original)
    for buffer in buffers:
        parts = buffer.op_name.partition(";")[0].split("/")
        buffer.instruction = buffer.op_name = ""
        if place := known.get("/".join(parts[-2:])) or known.get(parts[-1]):
            owner, instruction = place
            buffer.instruction = original.label(owner, instruction.name)
            buffer.op_name, buffer.source = op_name(instruction), instruction.source


def measure_padding(buffers: Iterable[Buffer]) -> None:
    """Gives each buffer the bytes that its layout's tiles add."""

    @cache
    def padding(shape: ArrayShape) -> int:
        return max(0, bytes_of(shape) - bytes_of(shape, tiled=False))

    for buffer in buffers:
        if (
            isinstance(buffer.shape, ArrayShape)
            and buffer.shape.layout
            and buffer.shape.layout.details
        ):
            buffer.padding = min(padding(buffer.shape), buffer.size)


def _places(module: Module) -> dict[str, _Place]:
    """A name that repeats also stands for its last use, which is the one outside a fusion."""
    places = list(module.walk())
    by_name = {place[1].name: place for place in places}
    return by_name | {module.label(place[0], place[1].name): place for place in places}


def _maker(module: Module, start: _Element) -> Instruction:
    """The nearest instruction with metadata. A loop's state stands for what the body puts in it."""
    element: _Element | None = start
    found = start[1]
    for _ in range(_MOST_HOPS):
        if element is None:
            break
        _, instruction, index = element
        if "metadata" in instruction.attributes and instruction.opcode != "get-tuple-element":
            found = instruction
            if not (index and instruction.opcode == "while"):
                break
        element = _behind(module, *element)
    return found


def _behind(
    module: Module, owner: Computation, instruction: Instruction, index: tuple[int, ...]
) -> _Element | None:
    def operand(number: int, within: tuple[int, ...]) -> _Element | None:
        found = owner.by_name.get("".join(instruction.operands[number : number + 1]))
        return (owner, found, within) if found else None

    callee = module.computations.get(instruction.calls[-1][1]) if instruction.calls else None
    match instruction.opcode:
        case "parameter" if index and owner.name in module.callers:
            return (*module.callers[owner.name], index)
        case "while" if callee:
            return callee, callee.root, index
        case "fusion" if callee:
            inner = (
                fused for fused in reversed(callee.instructions) if "metadata" in fused.attributes
            )
            return next(((callee, x, ()) for x in inner), None)
        case "tuple" if index:
            return operand(index[0], index[1:])
        case "get-tuple-element" if (
            number := instruction.attributes.get("index", "")[:9]
        ).isdecimal():
            return operand(0, (int(number), *index))
    return operand(0, ()) if instruction.opcode in LAYOUT_CHANGES else None
