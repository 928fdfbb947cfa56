"""Kin of `dot` for which XLA has no kernel on CPU."""

from collections.abc import Sequence

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.element_types import kind_of
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.opcodes.dots import Contraction
from hlo_lab.ops.opcodes.products import RaggedDot, ScaledDot
from hlo_lab.ops.rules import INTEGER
from hlo_lab.rewrites.dumps.activations import accumulator
from hlo_lab.rewrites.dumps.expansion import Expansion, expands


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
    return out.reshaped(out.spread(scale, pairs, range(0, len(pairs), 2)), shape.dimensions)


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
        return out.select(inside, out.spread(operand, whole, range(1, len(whole))), 0)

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
    earlier = out.select(is_earlier, out.spread(sizes, square, [*range(last), last + 1]), 0)
    starts = out.fold_axes("add", earlier, [last + 1])
    ends = out.apply("add", starts, sizes)
    first, end = (out.spread(z, dimensions, [*axes[:last], group_axis]) for z in (starts, ends))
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
