"""Products, and ops over windows."""

from collections.abc import Sequence
from typing import Any

from hlo_lab.builder.applying import apply
from hlo_lab.builder.call_sites import brief
from hlo_lab.builder.encoding import SEQUENCES, encode, whole_numbers
from hlo_lab.builder.methods import recipe
from hlo_lab.builder.operands import common_sizes, operands_of, stretched
from hlo_lab.builder.recipes.calls import folded_operands
from hlo_lab.builder.shapes import require_array
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value
from hlo_lab.ops.decoding import decode
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.opcodes.convolution import DimLabels
from hlo_lab.ops.rules import shown
from hlo_lab.ops.windows import Window


@recipe("dot")
def _dot(
    tape: Tape,
    x: Any,
    y: Any,
    *,
    lhs_contracting_dims: Any = None,
    rhs_contracting_dims: Any = None,
    lhs_batch_dims: Any = None,
    rhs_batch_dims: Any = None,
    element_type: Any = None,
    **attributes: Any,
) -> Value:
    """With no dimensions named, it is NumPy's `x @ y`. `element_type` is the result's."""
    operands = operands_of(tape, "dot", [x, y])
    numbers = [lhs_batch_dims, lhs_contracting_dims, rhs_batch_dims, rhs_contracting_dims]
    if all(each is None for each in numbers):
        operands, numbers = _as_matmul(tape, *operands)
    keys = [f"{side}_{kind}_dims" for side in ("lhs", "rhs") for kind in ("batch", "contracting")]
    return apply(
        tape, "dot", operands, dict(zip(keys, numbers, strict=True)) | attributes, element_type
    )


def _as_matmul(tape: Tape, x: Value, y: Value) -> tuple[list[Value], list[Any]]:
    left, right = require_array(x), require_array(y)
    if not (left.rank and right.rank):
        found = f"{shown(left)} and {shown(right)}"
        raise Invalid(f"needs vectors or matrices, but has {found}. Multiply by a scalar with *")
    if left.rank == 1 or right.rank <= 2:
        return [x, y], [None, left.rank - 1, None, max(right.rank - 2, 0)]
    batch = common_sizes([left, right], spared=2)
    operands = [
        stretched(tape, each, [*batch, *shape.dimensions[-2:]])
        for each, shape in ((x, left), (y, right))
    ]
    return operands, [range(len(batch)), len(batch) + 1, range(len(batch)), len(batch)]


@recipe("convolution")
def _convolution(
    tape: Tape,
    x: Any,
    kernel: Any,
    stride: Any = None,
    pad: Any = None,
    *,
    lhs_dilate: Any = None,
    rhs_dilate: Any = None,
    rhs_reversal: Any = None,
    window: Any = None,
    dim_labels: str | None = None,
    feature_group_count: int | None = None,
    batch_group_count: int | None = None,
    element_type: Any = None,
    **attributes: Any,
) -> Value:
    """`b.convolution(x, kernel, [1, 1], "SAME")`. `pad` is "SAME", "VALID", or (low, high) for each
    spatial dimension. With no `dim_labels`, they are as in bf01_oi01->bf01."""
    operands = operands_of(tape, "convolution", [x, kernel])
    image, taps = map(require_array, operands)
    if dim_labels is None:
        digits = "0123456789"[: max(image.rank - 2, 0)]
        dim_labels = f"bf{digits}_oi{digits}->bf{digits}"
    labels = decode("dim_labels", encode("dim_labels", dim_labels, DimLabels), DimLabels, {})
    if not image.rank == taps.rank == len(labels.input):
        found = f"{shown(image)} and {shown(taps)}"
        raise Invalid(f"needs operands of rank {len(labels.input)} for {dim_labels}, not {found}")
    parts = {
        "stride": stride,
        "pad": pad,
        "lhs_dilate": lhs_dilate,
        "rhs_dilate": rhs_dilate,
        "rhs_reversal": rhs_reversal,
    }
    size = [taps.dimensions[axis] for axis in labels.kernel[2:]] if window is None else None
    space = [image.dimensions[axis] for axis in labels.input[2:]]
    own = {
        "window": _window(window, space, size=size, **parts),
        "dim_labels": dim_labels,
        "feature_group_count": feature_group_count,
        "batch_group_count": batch_group_count,
    }
    return apply(tape, "convolution", operands, own | attributes, element_type)


@recipe("reduce-window")
def _reduce_window(
    tape: Tape,
    operands: Any,
    initial: Any,
    to_apply: Any,
    size: Any = None,
    stride: Any = None,
    pad: Any = None,
    *,
    lhs_dilate: Any = None,
    rhs_dilate: Any = None,
    window: Any = None,
    **attributes: Any,
) -> Value:
    """`b.reduce_window(x, 0, "add", [2, 2], [2, 2], "VALID")`, or with `window="{size=2x2}"`."""
    values = folded_operands(tape, operands, initial)
    parts = {"stride": stride, "pad": pad, "lhs_dilate": lhs_dilate, "rhs_dilate": rhs_dilate}
    window = _window(window, require_array(values[0]).dimensions, size=size, **parts)
    return apply(
        tape, "reduce-window", values, {"window": window, "to_apply": to_apply, **attributes}
    )


@recipe("select-and-scatter")
def _select_and_scatter(
    tape: Tape,
    x: Any,
    source: Any,
    initial: Any,
    select: Any,
    scatter: Any,
    size: Any = None,
    stride: Any = None,
    pad: Any = None,
    *,
    window: Any = None,
    **attributes: Any,
) -> Value:
    """`b.select_and_scatter(x, source, 0, "GE", "add", [2], [2])`."""
    values = operands_of(tape, "select-and-scatter", [x, source, initial])
    window = _window(window, require_array(values[0]).dimensions, size=size, stride=stride, pad=pad)
    own = {"window": window, "select": select, "scatter": scatter}
    return apply(tape, "select-and-scatter", values, own | attributes)


def _window(whole: Any, space: Sequence[int], **parts: Any) -> Any:
    """From the whole attribute or from its parts, in which one number serves every dimension."""
    parts = {key: each for key, each in parts.items() if each is not None}
    if whole is not None:
        if parts:
            raise Invalid(f"takes window or its parts, but has both it and {', '.join(parts)}")
        return whole
    pad = parts.get("pad")
    mode = pad.upper() if isinstance(pad, str) else ""
    if mode in ("SAME", "VALID"):
        del parts["pad"]
    for key, each in parts.items():
        if not isinstance(each, (str, *SEQUENCES)):
            parts[key] = [whole_numbers(each, key) * (2 if key == "pad" else 1)] * len(space)
    if mode == "SAME":
        parts["pad"] = _same_padding(parts, space)
    if "size" not in parts and space:
        raise Invalid(f"needs size or window, but has only {brief(parts)}")
    return parts if space else None


def _same_padding(parts: dict[str, Any], space: Sequence[int]) -> list[tuple[int, int]]:
    """What gives one window for each stride. An odd element goes at the end."""
    window: Window = decode("window", encode("window", parts, Window), Window, {})
    window.counts(space)
    pads = []
    for span, size in zip(window.spans, space, strict=True):
        length = span.edge.applied_to(size)
        total = max((-(-length // span.stride) - 1) * span.stride + span.reach - length, 0)
        pads.append((total // 2, total - total // 2))
    return pads
