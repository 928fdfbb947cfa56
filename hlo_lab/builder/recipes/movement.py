"""Ops that move elements."""

import math
from typing import Any

from hlo_lab.builder import operands as lifting
from hlo_lab.builder.applying import apply, axes_of
from hlo_lab.builder.call_sites import brief
from hlo_lab.builder.encoding import SEQUENCES, per_dimension, whole_numbers
from hlo_lab.builder.indexing import ranges_text
from hlo_lab.builder.methods import recipe
from hlo_lab.builder.operands import array_operand
from hlo_lab.builder.shapes import array_from, require_array
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value
from hlo_lab.ir.shapes import Shape
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.rules import shown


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
    x = lifting.operand(tape, x, array_from(shape, "") if is_typed else None)
    old = require_array(x)
    result = array_from(shape, old.element_type)
    if old.rank > result.rank:
        raise Invalid(f"can only add dimensions, but goes from {shown(old)} to {shown(result)}")
    places = axes_of(range(-old.rank, 0) if dimensions is None else dimensions, result.rank)
    return lifting.broadcast(tape, x, result, places)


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
            default if each is None else whole_numbers(each, key)
            for (key, each), default in zip(given.items(), defaults, strict=True)
        ]
        if any(len(each) != len(sizes) for each in columns):
            found = ", ".join(str(list(each)) for each in columns)
            wanted = f"a start, a limit and a stride for each dimension of {shown(x.shape)}"
            raise Invalid(f"needs {wanted}, but has {found}")
        slice = list(zip(*columns, strict=True))
    if isinstance(slice, SEQUENCES):
        slice = ranges_text([whole_numbers(each, "each range of slice") for each in slice])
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
    """From a list, a vector, or the scalars themselves."""
    if len(arguments) != 1:
        return list(arguments)
    (given,) = arguments
    if isinstance(given, Value):
        return list(given) if require_array(given).rank == 1 else [given]
    is_list = isinstance(given, SEQUENCES) and getattr(given, "ndim", None) != 0
    return list(given) if is_list else [given]
