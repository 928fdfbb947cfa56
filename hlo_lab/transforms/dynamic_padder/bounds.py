"""Readies a module for XLA's own dynamic shapes, and says where those cannot be trusted.

XLA lets a size travel with its value, whatever shape is declared. StableHLO goes by the declared
type: it drops a size that is not declared, and rejects some bounds that no size stands behind. So
`<=` is put exactly where a size arrives, and each operand is given the size that its op uses.

StableHLO also rejects some dynamic ops and gets others wrong. An op counts as legal only as far as
random programs have shown it to agree with its static equivalent.
"""

from collections.abc import Sequence

from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.ops.op import Family
from hlo_lab.ops.rules import others
from hlo_lab.transforms.dynamic_padder.reduction import has_neutral_start
from hlo_lab.transforms.dynamic_padder.site import (
    SIZE_OPCODES,
    SIZE_TARGETS,
    Extent,
    Guard,
    Part,
    Site,
    Value,
    bounded,
)
from hlo_lab.transforms.dynamic_padder.walk import Walk
from hlo_lab.transforms.writer import Writer

_WIDE = ("s32", "s64")
_LEGAL_ABOVE_ONE = (
    *("bitcast-convert", "broadcast", "concatenate", "dot", "dynamic-slice", "gather", "pad"),
    *("reduce", "reshape", "reverse", "scatter", "slice", "sort", "transpose"),
)


class Bounding(Walk):
    """Keeps XLA's dynamic shapes, and records the instructions that are not legal with them."""

    def __init__(self, module: Module, first_size: int) -> None:
        super().__init__(module, first_size)
        self.illegal: list[tuple[Computation, Instruction, str]] = []
        """Each with the rest of a sentence that starts with the instruction's name."""
        self.adapted: list[tuple[Computation, Instruction]] = []

    def declared(self, shape: Shape) -> Shape:
        return shape

    def widened(self, guard: Guard, name: str, shape: Shape) -> str:
        out = guard.out
        if _axes(out.shapes[name]) == _axes(shape):
            return name
        if isinstance(shape, TupleShape):
            pairs = zip(out.parts(name), shape.elements, strict=True)
            return out.bundle(*(self.widened(guard, *pair) for pair in pairs))
        (leaf,) = shape.leaves()
        for axis in sorted(set(leaf.dynamic) - set(out.array(name).dynamic)):
            name = out.resized(name, axis, leaf.dimensions[axis])
        return name

    def unknown(self, guard: Guard, operands: Sequence[Value]) -> Value:
        out, shape = guard.out, guard.out.origin.shape
        name = out.restate(shape, *(operand.name for operand in operands))
        return Value(name, tuple(_asked(out, name)))

    def apply(self, site: Site) -> str:
        out, instruction = site.out, site.out.origin
        if reason := why_illegal(site):
            self.illegal.append((site.guard.owner, instruction, reason))
        extents = (Extent({n: x.sizes[n] for n in x.dynamic}) for x in site.results)
        shape = bounded(instruction.shape, extents)
        if instruction.opcode == "set-dimension-size":
            return out.restate(shape, *(x.name for x in site.operands))
        names = [_fitted(site, number) for number in range(len(site.operands))]
        if _axes(shape) != _axes(instruction.shape) or names != [x.name for x in site.operands]:
            self.adapted.append((site.guard.owner, instruction))
        if instruction.opcode == "sort" and len({tuple(x.dynamic) for x in site.operands}) > 1:
            # What a static operand has past the real size then keeps its order.
            return out.restate(shape, *names, is_stable="true")
        return out.restate(shape, *names)

    def resizes(self, guard: Guard) -> None:
        # StableHLO folds a size that equals its bound, and XLA then takes it for static for good.
        reason = f"({guard.out.origin.opcode}) changes a real size"
        self.illegal.append((guard.owner, guard.out.origin, reason))


def _fitted(site: Site, number: int) -> str:
    """The operand with the sizes that the op uses of it."""
    x, given = site.operands[number], site.given[number].sizes
    name = x.name
    if site.repeated_axes(number):
        for axis in given:
            name = site.out.resized(name, axis, x.shape.dimensions[axis], is_dynamic=False)
        name, given = site.broadcast(number, name), {}
    for axis, (size, bound) in enumerate(zip(x.sizes, x.shape.dimensions, strict=True)):
        if given.get(axis, bound) != size:
            name = site.out.resized(name, axis, size, is_dynamic=size != bound)
    return name


def _asked(out: Writer, name: str) -> list[Extent]:
    """The sizes that XLA gives to the dimensions that are declared dynamic."""
    if isinstance(out.shapes[name], TupleShape):
        return [extent for part in out.parts(name) for extent in _asked(out, part)]
    return [Extent({n: out.size(name, n) for n in axes}) for axes in _axes(out.shapes[name])]


def _axes(shape: Shape) -> list[tuple[int, ...]]:
    return [leaf.dynamic for leaf in shape.leaves()]


def why_illegal(site: Site) -> str | None:
    """Why the op is not legal, as the rest of a sentence that starts with its name, or None."""
    instruction, parts = site.out.origin, (*site.operands, *site.results)
    if instruction.custom_call_target in SIZE_TARGETS:
        return f"calls {instruction.custom_call_target}, a step of XLA's own lowering"
    if instruction.opcode in SIZE_OPCODES or not any(x.dynamic for x in parts):
        return None
    if site.op.family is not Family.ELEMENTWISE:
        if instruction.opcode not in _LEGAL_ABOVE_ONE:
            kind = instruction.custom_call_target or instruction.opcode
            return f"({kind}) works on a bounded dimension"
        if any(x.shape.dimensions[axis] <= 1 for x in parts for axis in x.dynamic):
            return "has a dimension with a bound of at most 1"
    return _why_this_form_is_illegal(site, site.operands[0], site.results[0])


def _why_this_form_is_illegal(site: Site, x: Part, result: Part) -> str | None:
    op = site.op
    match op.opcode:
        case "broadcast" | "reshape" if len(result.dynamic) > 1:
            return f"({op.opcode}) keeps several bounded dimensions"
        case "convert" if len(result.dynamic) > 1 and result.shape.element_type == "pred":
            return "converts to pred with several bounded dimensions"
        case "bitcast-convert" if x.shape.rank != result.shape.rank:
            return "changes the width of the elements of a bounded array"
        case "reshape" if _above_one(x) != _above_one(result):
            return "merges or splits the dimensions of a bounded array"
        case "slice" if any(result.sizes[axis] != x.sizes[axis] for axis in x.dynamic):
            return "takes part of a bounded dimension"
        case "pad" if any(min(op.padding.edges[axis]) < 0 for axis in x.dynamic):
            return "cuts a bounded dimension"
        case "reduce" if x.among(op.dimensions) and not has_neutral_start(site):
            return "folds a bounded dimension from a value that is not known to be neutral"
        case "dot" if op.lhs_batch_dims and any(
            n >= len(op.lhs_batch_dims) for n in result.dynamic
        ):
            return "keeps a bounded dimension beside a batch"
        case "gather" if op.operand_batching_dims:
            return "gathers in batches from bounded arrays"
        case "scatter" if x.among(others(x.shape.rank, op.inserted_window_dims)):
            return "scatters windows or batches along a bounded dimension"
        case "scatter" if op.input_batching_dims or site.operands[-1].among(op.update_window_dims):
            return "scatters bounded windows, or in batches"
        case "scatter" if site.operands[len(site.results)].shape.element_type not in _WIDE:
            return "scatters at narrow or unsigned indices"
    return None


def _above_one(x: Part) -> list[int]:
    return [bound for bound in x.shape.dimensions if bound != 1]
