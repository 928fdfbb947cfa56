"""Rewrites what XLA cannot run on CPU: `scaled-dot`, `ragged-dot`, and a TPU's mixed precision."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, compatible, kind_of
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import Op
from hlo_lab.ops.opcodes.dots import Contraction, RaggedDot, ScaledDot
from hlo_lab.ops.rules import INTEGER
from hlo_lab.ops.table import bind
from hlo_lab.transforms.despecializer.expansion import Expansion, expands
from hlo_lab.transforms.despecializer.gpu_libraries import accumulator


@expands(ScaledDot, opcodes=["scaled-dot"])
def scaled_dot(op: ScaledDot, out: Expansion, x: str, y: str, p: str, q: str) -> str:
    """XLA on CPU lacks `scaled-dot`, so the operands are scaled before a `dot`."""
    op.checked()
    kind = accumulator(op.result.element_type)
    x, y = (
        out.apply("multiply", out.typed(z, kind), _by_blocks(out, scale, out.array(z)))
        for z, scale in ((x, p), (y, q))
    )
    return out.coerced(_dot(op, out, op.result.dimensions, x, y), op.shape)


def _by_blocks(out: Expansion, scale: str, shape: ArrayShape) -> str:
    counts = out.array(scale).dimensions
    if not counts:
        return scale
    pairs = [n for c, size in zip(counts, shape.dimensions, strict=True) for n in (c, size // c)]
    return out.reshaped(out.broadcast_to(scale, pairs, range(0, len(pairs), 2)), shape.dimensions)


@expands(RaggedDot, opcodes=["ragged-dot"])
def ragged_dot(op: RaggedDot, out: Expansion, x: str, y: str, sizes: str) -> str:
    """XLA on CPU lacks `ragged-dot`, so it became a `dot` for each group, and masks."""
    op.checked()
    (ragged,), result = op.lhs_ragged_dims, op.result
    kind = result.element_type
    kind = kind if kind_of(kind) in INTEGER else accumulator(kind)
    x, y, sizes = out.typed(x, kind), out.typed(y, kind), out.typed(sizes)
    if ragged in op.lhs_batch_dims:
        return out.coerced(_dot(op, out, result.dimensions, x, y), result)
    by_group = _rows_by_group if op.rhs_group_dims else _sums_by_group
    return out.coerced(by_group(op, out, x, y, sizes), result)


def _rows_by_group(op: RaggedDot, out: Expansion, x: str, y: str, sizes: str) -> str:
    """Each row meets the matrix of every group, and keeps the product with its own.

    Masking the rows first would multiply another group's infinity by 0.
    """
    rank, dimensions = out.array(x).rank, op.result.dimensions
    (group_axis,), leading = op.rhs_group_dims, len(op.leading_axes(rank))
    earlier = [axis for axis in op.free(1, out.array(y).rank) if axis < group_axis]
    place = rank - len(op.lhs_contracting_dims) + len(earlier)
    whole = (*dimensions[:place], out.array(y).dimensions[group_axis], *dimensions[place:])
    inside = _is_in_group(out, sizes, whole, range(leading + 1), place)
    return out.fold_axes("add", out.select(inside, _dot(op, out, whole, x, y), 0), [place])


def _sums_by_group(op: RaggedDot, out: Expansion, x: str, y: str, sizes: str) -> str:
    """The groups become a first batch dimension of both operands, with zeros outside each."""
    on_left = [*op.leading_axes(out.array(x).rank), *op.lhs_ragged_dims]
    on_right = [*op.rhs_batch_dims, *op.rhs_contracting_dims][: len(on_left)]

    def masked(operand: str, axes: Sequence[int]) -> str:
        whole = (out.array(sizes).dimensions[-1], *out.array(operand).dimensions)
        inside = _is_in_group(out, sizes, whole, _shifted(axes), 0)
        return out.select(inside, out.broadcast_to(operand, whole, range(1, len(whole))), 0)

    batch = [(0, *_shifted(axes)) for axes in op.batch]
    operands = masked(x, on_left), masked(y, on_right)
    contracting = [_shifted(axes) for axes in op.contracting]
    return _dot(op, out, op.result.dimensions, *operands, batch, contracting)


def _shifted(axes: Sequence[int]) -> list[int]:
    return [axis + 1 for axis in axes]


def _is_in_group(
    out: Expansion, sizes: str, dimensions: Sequence[int], axes: Sequence[int], group_axis: int
) -> str:
    """A mask. `axes` are those along which the sizes may differ, and then the ragged one."""
    *leading, groups = out.array(sizes).dimensions
    square, last = [*leading, groups, groups], len(leading)
    is_earlier = out.compare(out.iota(square, last + 1), "LT", out.iota(square, last))
    earlier = out.select(is_earlier, out.broadcast_to(sizes, square, [*range(last), last + 1]), 0)
    starts = out.fold_axes("add", earlier, [last + 1])
    ends = out.apply("add", starts, sizes)
    first, end = (
        out.broadcast_to(z, dimensions, [*axes[:last], group_axis]) for z in (starts, ends)
    )
    places = out.iota(dimensions, axes[-1])
    return out.all(out.compare(places, "GE", first), out.compare(places, "LT", end))


def _dot(
    op: Contraction,
    out: Expansion,
    dimensions: tuple[int, ...],
    x: str,
    y: str,
    batch: Sequence[Sequence[int]] = (),
    contracting: Sequence[Sequence[int]] = (),
) -> str:
    axes = {"batch": batch or op.batch, "contracting": contracting or op.contracting}
    attributes = {
        f"{side}_{role}_dims": braced(pair[number])
        for role, pair in axes.items()
        for number, side in enumerate(("lhs", "rhs"))
    }
    return out.write("dot", ArrayShape(out.array(x).element_type, dimensions), x, y, **attributes)


@expands(Op)
def mixed_precision(op: Op, out: Expansion, *operands: str) -> str | None:
    """An op that mixed bf16 and f32, as it may on a TPU, got a `convert` on either side."""
    old, computations = out.origin, out.scope.module.computations
    callees = [computations[name] for _, name in old.calls]
    ends = [end.shape for callee in callees for end in (*callee.parameters, callee.root)]
    shapes = TupleShape((op.shape, *op.operands, *ends))
    if not {"bf16", "f32"} <= {leaf.element_type for leaf in shapes.leaves()}:
        return None
    for wanted in _candidates(op.operands, ends[:-1] if len(callees) == 1 else ()):
        try:
            result = (bind(old, wanted, computations) or op).checked()
        except Invalid:
            continue
        if wanted is op.operands and compatible(result, op.shape):
            return None
        coerced = map(out.coerced, operands, wanted)
        attributes = old.attributes.without("control-predecessors")
        return out.coerced(out.add(old.opcode, result, *coerced, **attributes), op.shape)
    return None


def _candidates(
    operands: Sequence[Shape], parameters: Sequence[Shape]
) -> Iterator[Sequence[Shape]]:
    yield operands
    widened = [_as(operand, "f32") for operand in operands]
    if compatible(TupleShape(tuple(widened)), _as(TupleShape(tuple(parameters)), "f32")):
        yield parameters
    yield widened
    yield [_as(operand, "bf16") for operand in operands]


def _as(shape: Shape, kind: str) -> Shape:
    return map_leaves(
        shape, lambda x: replace(x, element_type=kind) if x.element_type in ("bf16", "f32") else x
    )
