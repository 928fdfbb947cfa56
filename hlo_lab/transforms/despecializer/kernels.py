"""Rewrites library calls as plain ops: sorts, top-k, hashes, functions and dynamic windows."""

from dataclasses import replace

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ArrayShape, TupleShape, kind_of
from hlo_lab.ops.custom_calls.dynamic_shapes import DynamicReduceWindow, DynamicWindow
from hlo_lab.ops.custom_calls.kernels import ApproxTopK, Function, RadixSort, Threefry, TopKCall
from hlo_lab.ops.opcodes import randomness
from hlo_lab.ops.windows import Span
from hlo_lab.transforms.despecializer.expansion import Expansion, Parts, expands, expands_call
from hlo_lab.transforms.writer import Writer

_OPCODES = {"mhlo.erf": "erf", "mhlo.tan": "tan"}
_WINDOW_OP_ATTRIBUTES = (
    "dim_labels",
    "feature_group_count",
    "batch_group_count",
    "operand_precision",
)


@expands_call(TopKCall)
def top_k(op: TopKCall, out: Expansion, x: str) -> Parts:
    """A library's top-k became `topk`."""
    shape, k = out.array(x), op.leaves[0].dimensions[-1]
    sizes = (*shape.dimensions[:-1], k)
    result = TupleShape((ArrayShape(shape.element_type, sizes), ArrayShape("s32", sizes)))
    if op.option("largest", default=True):
        return out.parts(out.write("topk", result, x, k=k, largest="true"))
    # StableHLO has only the largest.
    places = out.iota(shape.dimensions, shape.rank - 1)
    return [out.cut(y, shape.rank - 1, 0, k) for y in _by_keys(out, [x, places], "LT")]


@expands_call(ApproxTopK)
def approximate_top_k(op: ApproxTopK, out: Expansion, *operands: str) -> Parts:
    """An approximate top-k became a `sort`, and so is exact."""
    axis = op.option("reduction_dim", default=-1) % op.leaves[0].rank
    arrays = out.stably_sorted(operands[: len(op.leaves)], axis, out.origin.calls[0][1])
    return [out.cut(array, axis, 0, op.leaves[0].dimensions[axis]) for array in arrays]


@expands_call(RadixSort)
def radix_sort(op: RadixSort, out: Expansion, *arrays: str) -> Parts:
    """A call to CUB became a stable `sort`."""
    direction = "GT" if op.option("descending", default=False) else "LT"
    return _by_keys(out, list(arrays), direction, ties_zeros=True)


def _by_keys(
    out: Expansion, arrays: list[str], direction: str, ties_zeros: bool = False
) -> list[str]:
    """Sorts along the last axis by the first array."""
    is_float = kind_of(out.array(arrays[0]).element_type) == "float"

    def precedes(inner: Writer, a: str, b: str, *_: str) -> str:
        if not is_float:
            return inner.compare(a, direction, b)
        pred = ArrayShape("pred")
        ordered = inner.write("compare", pred, a, b, direction=direction, type="TOTALORDER")
        return inner.all(ordered, inner.compare(a, "NE", b)) if ties_zeros else ordered

    return out.stably_sorted(
        arrays, out.array(arrays[0]).rank - 1, out.comparator(arrays, precedes)
    )


@expands_call(Function)
def elementwise_call(op: Function, out: Expansion, x: str) -> Parts | None:
    """The function has an opcode of its own."""
    opcode = _OPCODES.get(op.custom_call_target)
    return [out.apply(opcode, x)] if opcode else None


@expands_call(Threefry)
def threefry(op: Threefry, out: Expansion, k0: str, k1: str, a: str, b: str, *_: str) -> Parts:
    """JAX's GPU kernel for random bits became the shifts and sums that it consists of."""
    keys = [k0, k1, out.apply("xor", out.apply("xor", k0, k1), randomness.PARITY)]
    for step in range(21):
        if step % 4 == 0:
            n = step // 4
            a = out.apply("add", a, keys[n % 3])
            b = out.apply("add", b, out.apply("add", keys[(n + 1) % 3], n))
        if step < 20:
            a, distance = out.apply("add", a, b), randomness.ROTATIONS[step % 8]
            high = out.apply("shift-left", b, distance)
            low = out.apply("shift-right-logical", b, 32 - distance)
            b = out.apply("xor", a, out.apply("or", high, low))
    return [a, b]


@expands(DynamicWindow, opcodes=["custom-call"])
def dynamic_window(op: DynamicWindow, out: Expansion, x: str, y: str) -> str:
    """StableHLO drops the window of a custom-call, so it became a plain op."""
    op.checked()
    attributes = {key: op.attributes[key] for key in _WINDOW_OP_ATTRIBUTES if key in op.attributes}
    window = op.attributes.get("window", "{}")
    is_fold = isinstance(op, DynamicReduceWindow)
    if is_fold:
        attributes["to_apply"] = op.at_bounds.to_apply.name
    if op.is_same:
        for span, axis in zip(op.window.spans, op.windowed_axes, strict=True):
            x = _padded(out, x, y if is_fold else out.number(0, x), axis, span)
        fields = (field for field in window.strip("{}").split() if not field.startswith("pad="))
        window = f"{{{' '.join(fields)}}}"
    return out.add(op.plain_opcode, op.shape, x, y, window=window, **attributes)


def _padded(out: Expansion, x: str, fill: str, axis: int, span: Span) -> str:
    """With as much padding around the real elements as gives size / stride windows, rounded up."""
    shape, most = out.array(x), span.reach - 1
    if not most:
        return x

    def resized(length: int) -> tuple[int, ...]:
        return (*shape.dimensions[:axis], length, *shape.dimensions[axis + 1 :])

    size = out.size(x, axis)
    # The last window starts at the last multiple of the stride.
    beyond = out.apply("remainder", out.apply("add", size, span.stride - 1), span.stride)
    total = out.apply("maximum", out.apply("subtract", most, beyond), 0)
    before = out.apply("divide", total, 2)
    filler = out.broadcast_to(out.typed(fill, shape.element_type), resized(most))
    low = out.resized(filler, axis, before)
    high = out.resized(filler, axis, out.apply("subtract", total, before))
    bound = shape.dimensions[axis]
    whole = replace(out.array(low), dimensions=resized(bound + 2 * most))
    joined = out.write("concatenate", whole, low, x, high, dimensions=braced([axis]))
    windows = -(-bound // span.stride)
    return out.cut(joined, axis, 0, (windows - 1) * span.stride + span.reach)
