"""Where each real size is set and flows, and where padding can get into a result."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.analysis.dynamic_dimensions import DynamicDimensionInference, Origin
from hlo_lab.analysis.masking import masked
from hlo_lab.analysis.masks import Reader
from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, TupleShape
from hlo_lab.ir.signature import output_name
from hlo_lab.ir.wording import count, listing
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.movement import Slice
from hlo_lab.ops.rules import shown


@dataclass(frozen=True)
class DynamicSize:
    """A real size, from where it is set to all that it reaches."""

    instruction: str
    """The one that sets it."""
    dimension: int
    bound: int | None
    set_by: str | None
    """The instruction whose value is the size, unless it comes with an input."""
    reaches: tuple[tuple[str, int], ...]
    """Each (instruction, dimension) whose size is computed from it."""
    outputs: tuple[int, ...]


def dynamic_sizes(
    module: Module, inference: DynamicDimensionInference
) -> Iterator[tuple[DynamicSize, Finding]]:
    """Each real size of the module, with a note that says where it is set and what it reaches."""
    reaches: dict[Origin, dict[tuple[str, int], None]] = {}
    for owner in reversed(inference.computations):
        for instruction in owner.instructions:
            for sources in inference.sources(owner, instruction.name):
                for axis, origins in sorted(sources.items()):
                    for origin in origins:
                        reached = reaches.setdefault(origin, {})
                        if origin[:2] != (owner.name, instruction.name):
                            reached[module.label(owner, instruction.name), axis] = None
    results = inference.sources(module.entry, module.entry.root_name)
    for origin, reached in reaches.items():
        owner = module.computations[origin.computation]
        instruction = owner.by_name[origin.instruction]
        bound = list(instruction.shape.leaves())[origin.leaf].dimensions[origin.axis]
        size_operands = {"set-dimension-size": 1, "dynamic-reshape": 1 + origin.axis}
        giver = size_operands.get(instruction.opcode)
        size = DynamicSize(
            module.label(owner, instruction.name),
            origin.axis,
            None if bound == UNBOUNDED else bound,
            module.label(owner, instruction.operands[giver]) if giver else None,
            tuple(reached),
            tuple(n for n, x in enumerate(results) if any(origin in y for y in x.values())),
        )
        leaf = f" of leaf {origin.leaf}" if isinstance(instruction.shape, TupleShape) else ""
        message = _describe_size(instruction, size, leaf, module.output_paths)
        yield size, module.finding(owner, instruction, "dynamic.size", message, "note")


def _describe_size(
    instruction: Instruction, size: DynamicSize, leaf: str, paths: tuple[str | None, ...]
) -> str:
    what = f"the size of dimension {size.dimension}{leaf}"
    what += "" if size.bound is None else f" (at most {size.bound})"
    start = f"sets {what} to {size.set_by}" if size.set_by else f"brings {what}"
    names = list(dict.fromkeys(name for name, _ in size.reaches))
    flows = f"It flows to {count(len(names), 'instruction')} ({listing(names, 4)})"
    outputs = f", and to output {listing(list(map(str, size.outputs)))}" if size.outputs else ""
    if size.outputs and None not in paths:
        outputs = f", and to {listing([output_name(paths[n], n) for n in size.outputs])}"
    reach = flows if names else "It flows to no other instruction"
    return f"{instruction.name} {start}. {reach}{outputs}"


def padding_warnings(
    uses: Uses, inference: DynamicDimensionInference, live: Mapping[str, set[str]]
) -> Iterator[Finding]:
    """Warns of live instructions that take padding for data, unless it is then surely masked."""
    reads: dict[Reader, str] = {}
    sorts: dict[Reader, str] = {}
    undeclared: dict[Reader, tuple[ArrayShape, int]] = {}
    for owner in inference.computations:
        for instruction, use in zip(owner.instructions, uses.of[owner.name], strict=True):
            here = owner.name, instruction.name
            if lost := _undeclared_axis(owner, instruction, inference):
                undeclared[here] = lost
            if instruction.name not in live[owner.name] or use.op is None:
                continue
            if message := _read_at_bound(owner, instruction, use.op, inference):
                reads[here] = message
            elif message := _mixed_sort(owner, instruction, inference):
                sorts[here] = message
    if not (reads or sorts or undeclared):
        return
    module = uses.module
    firsts = {here for here in undeclared if _loses_size(module, here, undeclared, inference)}
    harmless = masked(uses, reads, firsts - {*reads, *sorts}, sorts)
    for owner in inference.computations:
        told: set[str] = set()
        for instruction in owner.instructions:
            here = owner.name, instruction.name
            is_told = not told.isdisjoint(instruction.operands)
            is_new = here in firsts and here not in harmless
            if here in undeclared and (is_told or is_new or not instruction.operands):
                told.add(instruction.name)
            if here in harmless or instruction.name not in live[owner.name]:
                continue
            if here in reads:
                yield module.finding(owner, instruction, "padding.read", reads[here], "warning")
            elif here in sorts:
                code = "padding.mixed"
                yield module.finding(owner, instruction, code, sorts[here], "warning", at="shape")
            elif is_new and not is_told:
                code, message = _dropped_bound(owner, instruction, inference, undeclared[here])
                yield module.finding(owner, instruction, code, message, "warning", at="shape")


def _loses_size(
    module: Module,
    here: Reader,
    undeclared: Container[Reader],
    inference: DynamicDimensionInference,
) -> bool:
    """Whether a value that is declared static gets a size that no operand has already lost."""
    owner = module.computations[here[0]]
    operands = owner.by_name[here[1]].operands
    declared = [name for name in operands if (owner.name, name) not in undeclared]
    has_size = any(any(inference.sources(owner, name)) for name in declared)
    return bool(operands) and (has_size or len(declared) == len(operands))


def _undeclared_axis(
    owner: Computation, instruction: Instruction, inference: DynamicDimensionInference
) -> tuple[ArrayShape, int] | None:
    """A leaf, and an axis of it that has a size and no `<=`."""
    pairs = zip(
        instruction.shape.leaves(), inference.sources(owner, instruction.name), strict=False
    )
    return next(((leaf, n) for leaf, x in pairs for n in sorted(x) if n not in leaf.dynamic), None)


def _mixed_sort(
    owner: Computation, sort: Instruction, inference: DynamicDimensionInference
) -> str | None:
    if sort.opcode != "sort":
        return None
    axis = sort.attributes.integer("dimensions")
    results = zip(sort.operands, inference.sources(owner, sort.name), strict=True)
    static = [name for name, sources in results if axis not in sources]
    dynamic = [name for name in sort.operands if axis in inference.sources(owner, name)[0]]
    if not (static and dynamic):
        return None
    return (
        f"{sort.name} mixes dynamic {dynamic[0]} with static {static[0]}, which stays static. "
        "Past the real size it is not sorted, and whatever goes by its shape reads that too"
    )


def _dropped_bound(
    owner: Computation,
    instruction: Instruction,
    inference: DynamicDimensionInference,
    lost: tuple[ArrayShape, int],
) -> tuple[str, str]:
    leaf, axis = lost
    shapes = {name: inference.shape(owner, name) for name in instruction.operands}
    dynamic = [name for name, shape in shapes.items() if shape.is_dynamic]
    static = [
        n for n, x in shapes.items() if isinstance(x, ArrayShape) and x.rank and not x.dynamic
    ]
    rest = (
        f"declares {shown(leaf)} static, though dimension {axis} has a real size. "
        "Whatever goes by that shape reads padding"
    )
    if dynamic and static and instruction.opcode != "tuple":
        mixes = f"mixes dynamic {dynamic[0]} with static {static[0]}"
        return "padding.mixed", f"{instruction.name} {mixes}, and {rest}"
    return "padding.undeclared", f"{instruction.name} {rest}"


def _read_at_bound(
    owner: Computation, instruction: Instruction, op: Op, inference: DynamicDimensionInference
) -> str | None:
    # A gather reads padding only if an index says so, and a custom-call may know of sizes.
    if op.is_opaque or instruction.opcode in ("gather", "custom-call"):
        return None
    found = [inference.shape(owner, name) for name in instruction.operands]
    shapes = [shape for shape in found if isinstance(shape, ArrayShape)]
    if len(shapes) < len(found) or not any(shape.dynamic for shape in shapes):
        return None
    labelled = op.dynamic_dimensions(*shapes)
    for number, (name, shape) in enumerate(zip(instruction.operands, shapes, strict=True)):
        for axis in shape.dynamic:
            if labelled.operand(number, shape.rank)[axis] is not None:
                continue
            if how := _extent_read(owner, instruction, op, axis, shape.dimensions[axis]):
                return (
                    f"{instruction.name} reads dimension {axis} of {name}, {shown(shape)}, {how}. "
                    f"Past the real size that is padding, which its result takes for data"
                )
    return None


def _extent_read(
    owner: Computation, instruction: Instruction, op: Op, axis: int, bound: int
) -> str | None:
    """How far the op reads, in words. None if nothing says that it goes past the real size."""
    first = 0
    if isinstance(op, Slice):
        first = op.slice.parts[axis][0]
    elif instruction.opcode == "dynamic-slice" and op.result.dimensions[axis] < bound:
        start = small_constant(owner, instruction.operands[1 + axis])
        size = op.result.dimensions[axis]
        first = 0 if start is None else min(max(int(start), 0), bound - size) + size - 1
    elif (
        instruction.opcode != "set-dimension-size"
        or small_constant(owner, instruction.operands[1]) == bound
    ):
        return f"at its full bound of {bound}" if bound > 1 else None
    return f"as far as index {first}" if first else None
