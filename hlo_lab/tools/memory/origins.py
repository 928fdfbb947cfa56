"""Tells where each buffer comes from: its opcode, its scope and its Python line."""

from collections.abc import Iterable
from functools import cache

from hlo_lab.ir.attributes import fields
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.tiling import bytes_of
from hlo_lab.tools.memory.model import Buffer

_MOST_HOPS = 12
_CARRIERS = ("copy", "bitcast", "copy-start", "copy-done", "transpose")

_Place = tuple[Computation, Instruction]
_Element = tuple[Computation, Instruction, tuple[int, ...]]


def describe(buffers: Iterable[Buffer], module: Module) -> None:
    known = _places(module)
    for buffer in buffers:
        if place := known.get(buffer.name):
            owner, each = place
            maker = _maker(module, (owner, each, buffer.index))
            buffer.opcode, buffer.instruction = each.opcode, module.label(owner, each.name)
            buffer.shape = buffer.shape or _part(each.shape, buffer.index)
            buffer.op_name = _op_name(maker) or buffer.op_name
            buffer.source = maker.source or buffer.source


def trace_back(buffers: Iterable[Buffer], original: Module) -> None:
    """Our compile has each old name as `op_name`, after those of the calls that were inlined."""
    known = _places(original)
    for buffer in buffers:
        parts = buffer.op_name.partition(";")[0].split("/")
        buffer.instruction = buffer.op_name = ""
        if place := known.get("/".join(parts[-2:])) or known.get(parts[-1]):
            owner, each = place
            buffer.instruction = original.label(owner, each.name)
            buffer.op_name, buffer.source = _op_name(each), each.source


def measure_padding(buffers: Iterable[Buffer]) -> None:
    """What a layout's tiles add."""

    @cache
    def padding(shape: ArrayShape) -> int:
        return max(0, bytes_of(shape) - bytes_of(shape, tiled=False))

    for each in buffers:
        if isinstance(each.shape, ArrayShape) and each.shape.layout and each.shape.layout.details:
            each.padding = min(padding(each.shape), each.size)


def _places(module: Module) -> dict[str, _Place]:
    """A name that repeats also stands for its last use, which is the one outside a fusion."""
    found = {each.name: (owner, each) for owner, each in module.walk()}
    return found | {module.label(owner, each.name): (owner, each) for owner, each in module.walk()}


def _maker(module: Module, start: _Element) -> Instruction:
    """The nearest instruction with metadata. A loop's state stands for what the body puts in it."""
    element: _Element | None = start
    found = start[1]
    for _ in range(_MOST_HOPS):
        if element is None:
            break
        _, each, index = element
        if "metadata" in each.attributes and each.opcode != "get-tuple-element":
            found = each
            if not (index and each.opcode == "while"):
                break
        element = _behind(module, *element)
    return found


def _behind(
    module: Module, owner: Computation, each: Instruction, index: tuple[int, ...]
) -> _Element | None:
    def operand(number: int, within: tuple[int, ...]) -> _Element | None:
        found = owner.by_name.get("".join(each.operands[number : number + 1]))
        return (owner, found, within) if found else None

    callee = module.computations.get(each.calls[-1][1]) if each.calls else None
    match each.opcode:
        case "parameter" if index and owner.name in module.callers:
            return (*module.callers[owner.name], index)
        case "while" if callee:
            return callee, callee.root, index
        case "fusion" if callee:
            inner = (x for x in reversed(callee.instructions) if "metadata" in x.attributes)
            return next(((callee, x, ()) for x in inner), None)
        case "tuple" if index:
            return operand(index[0], index[1:])
        case "get-tuple-element" if (number := each.attributes.get("index", "")[:9]).isdecimal():
            return operand(0, (int(number), *index))
    return operand(0, ()) if each.opcode in _CARRIERS else None


def _op_name(each: Instruction) -> str:
    return fields(each.attributes.get("metadata", "")).get("op_name", "")


def _part(shape: Shape, index: tuple[int, ...]) -> Shape | None:
    for number in index:
        if not isinstance(shape, TupleShape) or not 0 <= number < len(shape.elements):
            return None
        shape = shape.elements[number]
    return shape
