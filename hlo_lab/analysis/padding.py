"""Where each real size is set and flows, and where padding can get into a result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hlo_lab.analysis.constants import small_constant
from hlo_lab.analysis.dynamic_dimensions import Origin, SizeFlow
from hlo_lab.analysis.uses import Uses
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, TupleShape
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


def dynamic_sizes(module: Module, flow: SizeFlow) -> Iterator[tuple[DynamicSize, Finding]]:
    reaches: dict[Origin, dict[tuple[str, int], None]] = {}
    for owner in reversed(flow.computations):
        for each in owner.instructions:
            for sources in flow.sources(owner, each.name):
                for axis, origins in sorted(sources.items()):
                    for origin in origins:
                        reached = reaches.setdefault(origin, {})
                        if origin[:2] != (owner.name, each.name):
                            reached[module.label(owner, each.name), axis] = None
    results = flow.sources(module.entry, module.entry.root_name)
    for origin, reached in reaches.items():
        owner = module.computations[origin.computation]
        each = owner.by_name[origin.instruction]
        bound = list(each.shape.leaves())[origin.leaf].dimensions[origin.axis]
        giver = {"set-dimension-size": 1, "dynamic-reshape": 1 + origin.axis}.get(each.opcode)
        size = DynamicSize(
            module.label(owner, each.name),
            origin.axis,
            None if bound == UNBOUNDED else bound,
            module.label(owner, each.operands[giver]) if giver else None,
            tuple(reached),
            tuple(n for n, x in enumerate(results) if any(origin in y for y in x.values())),
        )
        leaf = f" of leaf {origin.leaf}" if isinstance(each.shape, TupleShape) else ""
        yield size, module.finding(owner, each, "dynamic.size", _story(each, size, leaf), "note")


def _story(each: Instruction, size: DynamicSize, leaf: str) -> str:
    what = f"the size of dimension {size.dimension}{leaf}"
    what += "" if size.bound is None else f" (at most {size.bound})"
    start = f"sets {what} to {size.set_by}" if size.set_by else f"brings {what}"
    names = list(dict.fromkeys(name for name, _ in size.reaches))
    flows = f"It flows to {count(len(names), 'instruction')} ({listing(names, 4)})"
    outputs = f", and to output {listing(list(map(str, size.outputs)))}" if size.outputs else ""
    return f"{each.name} {start}. {flows if names else 'It flows to no other instruction'}{outputs}"


def padding_warnings(uses: Uses, flow: SizeFlow, live: Mapping[str, set[str]]) -> Iterator[Finding]:
    module = uses.module
    for owner in flow.computations:
        undeclared: set[str] = set()
        for each, use in zip(owner.instructions, uses.of[owner.name], strict=True):
            if lost := _lost(owner, each, flow):
                undeclared.add(each.name)
            if each.name not in live[owner.name] or use.op is None:
                continue
            if message := _read_at_bound(owner, each, use.op, flow):
                yield module.finding(owner, each, "padding.read", message, "warning")
            elif each.opcode == "sort" and (message := _mixed_sort(owner, each, flow)):
                yield module.finding(owner, each, "padding.mixed", message, "warning", at="shape")
            elif lost and each.operands and undeclared.isdisjoint(each.operands):
                code, message = _dropped_bound(owner, each, flow, lost)
                yield module.finding(owner, each, code, message, "warning", at="shape")


def _lost(owner: Computation, each: Instruction, flow: SizeFlow) -> tuple[ArrayShape, int] | None:
    """A leaf, and an axis of it that has a size and no `<=`."""
    pairs = zip(each.shape.leaves(), flow.sources(owner, each.name), strict=False)
    return next(((leaf, n) for leaf, x in pairs for n in sorted(x) if n not in leaf.dynamic), None)


def _mixed_sort(owner: Computation, sort: Instruction, flow: SizeFlow) -> str | None:
    axis = sort.attributes.integer("dimensions")
    results = zip(sort.operands, flow.sources(owner, sort.name), strict=True)
    static = [name for name, sources in results if axis not in sources]
    dynamic = [name for name in sort.operands if axis in flow.sources(owner, name)[0]]
    if not (static and dynamic):
        return None
    return (
        f"{sort.name} mixes dynamic {dynamic[0]} with static {static[0]}, which stays static. "
        "Past the real size it is not sorted, and whatever goes by its shape reads that too"
    )


def _dropped_bound(
    owner: Computation, each: Instruction, flow: SizeFlow, lost: tuple[ArrayShape, int]
) -> tuple[str, str]:
    leaf, axis = lost
    shapes = {name: flow.shape(owner, name) for name in each.operands}
    dynamic = [name for name, shape in shapes.items() if shape.is_dynamic]
    static = [
        n for n, x in shapes.items() if isinstance(x, ArrayShape) and x.rank and not x.dynamic
    ]
    rest = (
        f"declares {shown(leaf)} static, though dimension {axis} has a real size. "
        "Whatever goes by that shape reads padding"
    )
    if dynamic and static and each.opcode != "tuple":
        return (
            "padding.mixed",
            f"{each.name} mixes dynamic {dynamic[0]} with static {static[0]}, and {rest}",
        )
    return "padding.undeclared", f"{each.name} {rest}"


def _read_at_bound(owner: Computation, each: Instruction, op: Op, flow: SizeFlow) -> str | None:
    # A gather reads padding only if an index says so, and a custom-call may know of sizes.
    if op.is_opaque or each.opcode in ("gather", "custom-call"):
        return None
    found = [flow.shape(owner, name) for name in each.operands]
    shapes = [shape for shape in found if isinstance(shape, ArrayShape)]
    if len(shapes) < len(found) or not any(shape.dynamic for shape in shapes):
        return None
    labelled = op.dynamic_dimensions(*shapes)
    for number, (name, shape) in enumerate(zip(each.operands, shapes, strict=True)):
        for axis in shape.dynamic:
            is_read_whole = labelled.operand(number, shape.rank)[axis] is None
            if is_read_whole and (how := _how(owner, each, op, axis, shape.dimensions[axis])):
                return (
                    f"{each.name} reads dimension {axis} of {name}, {shown(shape)}, {how}. "
                    f"Past the real size that is padding, which its result takes for data"
                )
    return None


def _how(owner: Computation, each: Instruction, op: Op, axis: int, bound: int) -> str | None:
    """None if nothing says that the part read goes past the real size."""
    first = 0
    if isinstance(op, Slice):
        first = op.slice.parts[axis][0]
    elif each.opcode == "dynamic-slice" and op.result.dimensions[axis] < bound:
        start = small_constant(owner, each.operands[1 + axis])
        size = op.result.dimensions[axis]
        first = 0 if start is None else min(max(int(start), 0), bound - size) + size - 1
    elif each.opcode != "set-dimension-size" or small_constant(owner, each.operands[1]) == bound:
        return f"at its full bound of {bound}" if bound > 1 else None
    return f"as far as index {first}" if first else None
