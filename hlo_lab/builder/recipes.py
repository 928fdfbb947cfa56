"""Methods of their own, for ops that XlaBuilder, jax.lax or NumPy has a handier form of."""

import math
from collections.abc import Sequence
from typing import Any

from hlo_lab.builder.arguments import (
    SEQUENCES,
    array_from,
    brief,
    encode,
    per_dimension,
    shape_from,
    type_from,
    whole_numbers,
)
from hlo_lab.builder.callees import Wanted, callee, is_computation
from hlo_lab.builder.indexing import ranges_text
from hlo_lab.builder.methods import apply, axes_of, recipe, split_arguments
from hlo_lab.builder.operands import (
    array_operand,
    broadcast,
    common_sizes,
    constant,
    holds_values,
    listed,
    operand,
    operands_of,
    shaped_constant,
    stretched,
)
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value, require_array
from hlo_lab.ir.shapes import Shape, kind_of
from hlo_lab.ir.wording import count
from hlo_lab.ops.decoding import decode
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.opcodes.convolution import DimLabels
from hlo_lab.ops.rules import shown
from hlo_lab.ops.windows import Window

# Where values start, and changes of type.


@recipe("parameter")
def _parameter(tape: Tape, shape: str | Shape) -> Value:
    """`b.parameter("f32[<=4,3]", name="x")`. Numbers are given in the order of the calls."""
    if tape.frame is not tape.entry:
        raise Invalid(f"cannot be added to {tape.frame.name}, whose arguments are its parameters")
    return tape.parameter(shape_from(shape))


@recipe("constant")
def _constant(tape: Tape, value: Any, element_type: Any = None) -> Value:
    """`b.constant([1, 2], "f32")`. With no type, an array keeps its own, and Python's numbers are
    pred, s32, f32 or c64. With a whole shape, such as "f32[2,3]", one number fills it."""
    if isinstance(element_type, Shape) or (isinstance(element_type, str) and "[" in element_type):
        return shaped_constant(tape, value, shape_from(element_type))
    return constant(tape, value, None if element_type is None else type_from(element_type))


@recipe("iota")
def _iota(tape: Tape, shape: Any, iota_dimension: int = 0) -> Value:
    """`b.iota("f32[2,3]", 1)`. Sizes alone, as in `b.iota(5)`, give s32."""
    result = array_from(shape, "s32")
    axes = axes_of(iota_dimension, result.rank, "iota_dimension")
    axis = axes[0] if len(axes) == 1 else axes
    return apply(tape, "iota", [], {"iota_dimension": axis, "shape": result})


@recipe("convert")
def _convert(tape: Tape, x: Any, element_type: Any) -> Value:
    """`b.convert(x, "s32")`."""
    return apply(tape, "convert", [x], {}, type_from(element_type))


@recipe("bitcast-convert")
def _bitcast_convert(tape: Tape, x: Any, element_type: Any) -> Value:
    """`b.bitcast_convert(x, "u32")`."""
    return apply(tape, "bitcast-convert", [x], {}, type_from(element_type))


@recipe("stochastic-convert")
def _stochastic_convert(tape: Tape, x: Any, random: Any, element_type: Any) -> Value:
    return apply(tape, "stochastic-convert", [x, random], {}, type_from(element_type))


# Ops that move elements.


@recipe("reshape")
def _reshape(tape: Tape, x: Any, shape: Any, **attributes: Any) -> Value:
    """`b.reshape(x, (2, -1))`, or with a whole shape such as "f32[2,<=6]"."""
    old = require_array(x := array_operand(tape, x))
    if not isinstance(shape, str | Shape) and (sizes := whole_numbers(shape, "the shape")):
        rest = -math.prod(sizes)
        if sizes.count(-1) == 1 and rest > 0:
            if old.element_count % rest:
                raise Invalid(f"cannot arrange the elements of {shown(old)} as {list(sizes)}")
            shape = [old.element_count // rest if size == -1 else size for size in sizes]
    return apply(tape, "reshape", [x], {**attributes, "shape": array_from(shape, old.element_type)})


@recipe("broadcast")
def _broadcast(tape: Tape, x: Any, shape: Any, dimensions: Any = None) -> Value:
    """`b.broadcast(x, (2, 3), [0])`. `shape` is the result's. With no `dimensions`, those of x go
    last, as in NumPy. One of size 1 that has to grow is first dropped by a reshape."""
    is_typed = isinstance(shape, str | Shape) and not isinstance(x, Value)
    x = operand(tape, x, array_from(shape, "") if is_typed else None)
    old = require_array(x)
    result = array_from(shape, old.element_type)
    if old.rank > result.rank:
        raise Invalid(f"can only add dimensions, but goes from {shown(old)} to {shown(result)}")
    places = axes_of(range(-old.rank, 0) if dimensions is None else dimensions, result.rank)
    return broadcast(tape, x, result, places)


@recipe("transpose")
def _transpose(tape: Tape, x: Any, dimensions: Any = None, **attributes: Any) -> Value:
    """With no `dimensions`, their order is reversed."""
    rank = require_array(x := array_operand(tape, x)).rank
    dimensions = range(rank)[::-1] if dimensions is None else dimensions
    return apply(tape, "transpose", [x], {"dimensions": dimensions, **attributes})


@recipe("slice")
def _slice(
    tape: Tape,
    x: Any,
    starts: Any = None,
    limits: Any = None,
    strides: Any = None,
    *,
    slice: Any = None,
    **attributes: Any,
) -> Value:
    """`b.slice(x, [0, 1], [2, 3])`, `b.slice(x, slice="{[0:2], [1:3]}")`, or just `x[:2, 1:3]`."""
    sizes = require_array(x := array_operand(tape, x)).dimensions
    if slice is None and isinstance(starts, str):
        slice = starts
    if slice is None:
        given = {"starts": starts, "limits": limits, "strides": strides}
        defaults = [0] * len(sizes), sizes, [1] * len(sizes)
        columns = [
            default if entries is None else whole_numbers(entries, key)
            for (key, entries), default in zip(given.items(), defaults, strict=True)
        ]
        if any(len(column) != len(sizes) for column in columns):
            found = ", ".join(str(list(column)) for column in columns)
            wanted = f"a start, a limit and a stride for each dimension of {shown(x.shape)}"
            raise Invalid(f"needs {wanted}, but has {found}")
        slice = list(zip(*columns, strict=True))
    if isinstance(slice, SEQUENCES):
        slice = ranges_text([whole_numbers(bounds, "each range of slice") for bounds in slice])
    return apply(tape, "slice", [x], {"slice": slice, **attributes})


@recipe("pad")
def _pad(tape: Tape, x: Any, value: Any, padding: Any, **attributes: Any) -> Value:
    """`b.pad(x, 0, [(1, 1), (0, 2, 1)])`: low, high and perhaps interior, for each dimension."""
    if not (text := per_dimension(padding, "padding")):
        raise Invalid(f"needs padding for one dimension or more, but has {brief(padding)}")
    return apply(tape, "pad", [x, value], {"padding": text, **attributes})


@recipe("concatenate")
def _concatenate(tape: Tape, *operands: Any, dimensions: Any = None, **attributes: Any) -> Value:
    """`b.concatenate([x, y], 1)`. With no dimension, it is the first."""
    parts = list(operands)
    is_list = bool(parts) and isinstance(parts[0], list | tuple)
    if is_list and len(parts) == 2 and dimensions is None and not isinstance(parts[1], Value):
        dimensions = parts.pop()
    parts = list(parts[0]) if is_list and len(parts) == 1 else parts
    axes = 0 if dimensions is None else dimensions
    return apply(tape, "concatenate", parts, {"dimensions": axes, **attributes})


@recipe("dynamic-slice")
def _dynamic_slice(
    tape: Tape, x: Any, *starts: Any, dynamic_slice_sizes: Any = None, **attributes: Any
) -> Value:
    """`b.dynamic_slice(x, [i, 0], [1, 3])`: a start and a size for each dimension."""
    if dynamic_slice_sizes is None and len(starts) > 1:
        starts, dynamic_slice_sizes = starts[:-1], starts[-1]
    sizes = {"dynamic_slice_sizes": dynamic_slice_sizes}
    return apply(tape, "dynamic-slice", [x, *_scalars(*starts)], sizes | attributes)


@recipe("dynamic-update-slice")
def _dynamic_update_slice(
    tape: Tape, x: Any, update: Any, *starts: Any, **attributes: Any
) -> Value:
    """`b.dynamic_update_slice(x, update, [i, 0])`: a start for each dimension."""
    return apply(tape, "dynamic-update-slice", [x, update, *_scalars(*starts)], attributes)


@recipe("dynamic-reshape")
def _dynamic_reshape(tape: Tape, x: Any, sizes: Any, shape: Any) -> Value:
    """`b.dynamic_reshape(x, [n, 3], "f32[<=4,3]")`."""
    return apply(tape, "dynamic-reshape", [x, *_scalars(sizes)], {"shape": shape})


def _scalars(*arguments: Any) -> list[Any]:
    """Reads scalars from a list, a vector, or the arguments themselves."""
    if len(arguments) != 1:
        return list(arguments)
    (given,) = arguments
    if isinstance(given, Value):
        return list(given) if require_array(given).rank == 1 else [given]
    is_list = isinstance(given, SEQUENCES) and getattr(given, "ndim", None) != 0
    return list(given) if is_list else [given]


# Ops that call computations.


def _folded_operands(tape: Tape, operands: Any, initial: Any) -> list[Value]:
    """The operands of a reduction: the arrays, and then an initial value for each."""
    arrays = listed(operands)
    is_many = holds_values(operands) and not isinstance(operands, Value)
    starts = list(initial) if is_many and isinstance(initial, list | tuple) else [initial]
    if len(starts) != len(arrays):
        found = f"{count(len(arrays), 'array')} and {brief(initial)}"
        raise Invalid(f"needs one initial value for each array, but has {found}")
    return operands_of(tape, "reduce", [*arrays, *starts])


@recipe("reduce")
def _reduce(
    tape: Tape,
    operands: Any,
    initial: Any,
    to_apply: Any,
    dimensions: Any = None,
    **attributes: Any,
) -> Value:
    """`b.reduce(x, 0, "add", [1])`; with no `dimensions`, all go. For several arrays, pass two
    lists: the computation gets all the totals so far, and then all the next elements."""
    values = _folded_operands(tape, operands, initial)
    dimensions = range(require_array(values[0]).rank) if dimensions is None else dimensions
    own = {"dimensions": dimensions, "to_apply": to_apply}
    return apply(tape, "reduce", values, own | attributes)


@recipe("map")
def _map(tape: Tape, *operands: Any, to_apply: Any = None, **attributes: Any) -> Value:
    """`b.map([x, y], lambda a, b: a * b + 1)`. The computation may also come first."""
    own = {"dimensions": None, "to_apply": to_apply}
    values = operands_of(tape, "map", split_arguments(tape, "map", operands, own))
    own["dimensions"] = range(max((require_array(value).rank for value in values), default=0))
    return apply(tape, "map", values, own | attributes)


@recipe("sort")
def _sort(
    tape: Tape,
    *operands: Any,
    dimensions: Any = -1,
    to_apply: Any = None,
    is_stable: bool | None = None,
    **attributes: Any,
) -> Value:
    """`b.sort(x, 0)` or `b.sort([keys, values], lambda a, b, *_: a > b)`. With no comparator, the
    first operand rises, and floats are in total order: -0 before 0, and NaN after infinity."""

    def rising(a: Value, b: Value, *_: Value) -> Any:
        is_float = kind_of(require_array(a).element_type) == "float"
        return tape.builder.compare(a, b, "LT", type="TOTALORDER" if is_float else None)

    own = {"dimensions": dimensions, "is_stable": is_stable, "to_apply": to_apply}
    values = split_arguments(tape, "sort", operands, own)
    if len(values) > 1 and isinstance(values[-1], int):
        own["dimensions"] = values.pop()
    if own["to_apply"] is None and values:
        own["to_apply"] = rising
    return apply(tape, "sort", values, own | attributes)


@recipe("while")
def _while(
    tape: Tape, *arguments: Any, condition: Any = None, body: Any = None, **attributes: Any
) -> Value:
    """`b.while_(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, x))`: the condition, the body
    and the first state. A function takes a tuple whole, or one argument for each element."""
    own = {"condition": condition, "body": body}
    states = split_arguments(tape, "while", arguments, own)
    if len(states) != 1:
        raise Invalid(f"needs one state, which may be a tuple, but has {len(states)}")
    return apply(tape, "while", states, own | attributes)


@recipe("conditional")
def _conditional(
    tape: Tape,
    selector: Any,
    *arguments: Any,
    true_computation: Any = None,
    false_computation: Any = None,
    branch_computations: Any = (),
) -> Value:
    """`b.conditional(p, if_true, if_false, x)` or `b.conditional(index, [f, g, h], x)`. There may
    be one operand for each branch, one that they share (a tuple, for several values), or none."""
    branches: list[Any] = []
    given = []
    for argument in arguments:
        group = argument if isinstance(argument, list | tuple) and argument else [argument]
        if all(is_computation(tape, x) for x in group):
            branches += group
        else:
            given.append(argument)
    is_list = isinstance(branch_computations, list | tuple)
    named = [true_computation, false_computation]
    named += branch_computations if is_list else [branch_computations]
    branches += [branch for branch in named if branch is not None]
    if len(given) == 1 and isinstance(given[0], list) and len(given[0]) == len(branches):
        given = listed(given[0])
    if not branches or len(given) not in (0, 1, len(branches)):
        found = f"{count(len(branches), 'computation')} and {count(len(given), 'operand')}"
        raise Invalid(f"needs branches, with one operand for all or one for each, but has {found}")
    selector = array_operand(tape, selector)
    values = [operand(tape, argument) for argument in given or [()]]
    values *= len(branches) // len(values)
    names: list[str] = []
    for branch, value in zip(branches, values, strict=True):
        result = tape.computations[names[0]].root.shape if names else None
        names.append(callee(tape, "branch", branch, Wanted([value.shape], result)))
    attributes = {"branch_computations": f"{{{', '.join(f'%{name}' for name in names)}}}"}
    if require_array(selector).element_type == "pred" and len(names) == 2:
        attributes = {"true_computation": f"%{names[0]}", "false_computation": f"%{names[1]}"}
    return tape.add("conditional", [selector, *values], attributes)


@recipe("custom-call")
def _custom_call(
    tape: Tape,
    *operands: Any,
    custom_call_target: str | None = None,
    shape: Any = None,
    **attributes: Any,
) -> Value:
    """`b.custom_call("target", x, y, shape="f32[4]")`. `backend_config` may be a dict."""
    if custom_call_target is None and operands and isinstance(operands[0], str):
        custom_call_target, operands = operands[0], operands[1:]
    own = {"custom_call_target": custom_call_target, "shape": shape}
    return apply(
        tape, "custom-call", split_arguments(tape, "custom-call", operands, {}), own | attributes
    )


# Products, and ops over windows.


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
    if all(dims is None for dims in numbers):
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
        stretched(tape, value, [*batch, *shape.dimensions[-2:]])
        for value, shape in ((x, left), (y, right))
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
    values = _folded_operands(tape, operands, initial)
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
    """Reads a window, whole or from its parts. In a part, one number serves every dimension."""
    parts = {key: part for key, part in parts.items() if part is not None}
    if whole is not None:
        if parts:
            raise Invalid(f"takes window or its parts, but has both it and {', '.join(parts)}")
        return whole
    pad = parts.get("pad")
    mode = pad.upper() if isinstance(pad, str) else ""
    if mode in ("SAME", "VALID"):
        del parts["pad"]
    for key, part in parts.items():
        if not isinstance(part, (str, *SEQUENCES)):
            parts[key] = [whole_numbers(part, key) * (2 if key == "pad" else 1)] * len(space)
    if mode == "SAME":
        parts["pad"] = _same_padding(parts, space)
    if "size" not in parts and space:
        raise Invalid(f"needs size or window, but has only {brief(parts)}")
    return parts if space else None


def _same_padding(parts: dict[str, Any], space: Sequence[int]) -> list[tuple[int, int]]:
    """The padding that gives one window for each stride. An odd element goes at the end."""
    window: Window = decode("window", encode("window", parts, Window), Window, {})
    window.counts(space)
    pads = []
    for span, size in zip(window.spans, space, strict=True):
        length = span.edge.applied_to(size)
        total = max((-(-length // span.stride) - 1) * span.stride + span.reach - length, 0)
        pads.append((total // 2, total - total // 2))
    return pads
