"""Values that have a real size or undefined elements, and how an op is applied to them.

Only the real part of an array is kept, since its padding has no value. For the few ops that read up
to the bound, padding is made up on the spot and tainted. The taint then propagates with the data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hlo_lab.backends.reference.settings import Filling
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.tuple_tree import flatten, map_values, with_leaves
from hlo_lab.ops.dynamic_dimensions import ARITHMETIC, Axes, DynamicDimensions, Size, varies
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted
from hlo_lab.ops.op import Family, Op
from hlo_lab.values.dtypes import Array

Fill = Callable[[tuple[int, ...], np.dtype[Any]], Array]
"""Makes padding of these sizes and this type."""
Evaluate = Callable[[Op, Sequence[Any]], Any]

FRESH = np.uint64(1 << 63)
"""The taint bit of the padding that the current instruction reads."""


@dataclass(frozen=True, slots=True, eq=False)
class DynamicArray:
    """An array that has a dynamic dimension, or elements that depend on padding."""

    data: Array
    """The real part."""
    dynamic: tuple[int, ...] = ()
    taint: Array | None = None
    """For each element, one bit for each instruction whose reading of padding it depends on."""
    is_given: bool = False
    """Whether its sizes are the caller's. Otherwise a full size may be a static one in disguise."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)


def dynamic_array(
    data: Array, dynamic: tuple[int, ...], taint: Array | None, is_given: bool = False
) -> Any:
    """A `DynamicArray`, or `data` itself if it is static and has no taint."""
    taint = np.asarray(taint) if taint is not None and taint.any() else None
    return DynamicArray(data, dynamic, taint, is_given) if dynamic or taint is not None else data


def plain(value: Any) -> Any:
    """The value with NumPy arrays alone, each at its real size."""
    return map_values(value, lambda leaf: leaf.data if isinstance(leaf, DynamicArray) else leaf)


def taint_of(value: Any) -> int:
    """The union of the taint bits of a value's elements."""
    found = (x.taint for x in flatten(value) if isinstance(x, DynamicArray) and x.taint is not None)
    return int(np.bitwise_or.reduce([np.bitwise_or.reduce(x, None) for x in found] or [0]))


def with_taint(value: Any, change: Callable[[Array], Array]) -> Any:
    """The value with `change` applied to the taint of each of its arrays."""

    def leaf(old: Any) -> Any:
        if old is None:
            return None
        old = _wrapped(old)
        return dynamic_array(old.data, old.dynamic, change(_taint(old)), old.is_given)

    return map_values(value, leaf)


def apply(
    op: Op, evaluate: Evaluate, values: Sequence[Any], fill: Fill, names: Sequence[str]
) -> tuple[Any, list[Any]]:
    """Applies an op to operands at their real sizes.

    Returns the result, tainted `FRESH` where it took in padding, and the kernel's operands.
    """
    if op.finds_sizes:
        return _apply_as_they_are(op, evaluate, values)
    if not all(isinstance(value, np.ndarray | DynamicArray) for value in values):
        return _apply_at_bounds(op, evaluate, values, fill)
    operands = [_wrapped(value) for value in values]
    shapes = [replace(s, dynamic=x.dynamic) for s, x in zip(op.operands, operands, strict=True)]
    rule = op.dynamic_dimensions(*shapes)
    real = _real_sizes(rule, shapes, operands, names)
    for number, (operand, shape) in enumerate(zip(operands, shapes, strict=True)):
        pairs = zip(rule.operand(number, shape.rank), shape.dimensions, strict=True)
        used = [bound if y is None else real[y] for y, bound in pairs]
        operands[number] = _fitted(
            _repeated(operand, used) if rule.broadcasts else operand, used, fill
        )
    arrays = [operand.data for operand in operands]

    def measure(size: Size | int) -> int:
        if isinstance(size, int):
            return size
        return int(arrays[size.terms[0]]) if size.kind == "value" else real[size]

    declared, varying, resized, dynamic = list(op.shape.leaves()), rule.varying(shapes), [], []
    for number, leaf in enumerate(declared):
        sizes, axes = list(leaf.dimensions), []
        for axis, size in enumerate(rule.result(number, leaf.rank)):
            if size is not None and varies(size, varying):
                sizes[axis] = size.fold(measure, lambda kind, a, b: ARITHMETIC[kind](a, b))
                bound = leaf.dimensions[axis]
                if not 0 <= sizes[axis] <= bound:
                    raise Invalid(
                        f"sets dimension {axis} to size {sizes[axis]}, outside 0 to {bound}"
                    )
                axes.append(axis)
        resized.append(replace(leaf, dimensions=tuple(sizes)))
        dynamic.append(tuple(axes))
    op = op.resized(with_leaves(op.shape, resized))
    result = evaluate(op, arrays)
    taint = _propagate_taint(op, rule, operands, evaluate)
    if op.pads and operands and isinstance(result, tuple) and result[0].ndim == arrays[0].ndim:
        whole = _fitted(operands[0], result[0].shape, fill)
        result = (converted(whole.data, result[0].dtype), *result[1:])
        taint = [whole.taint, *[None] * len(taint[1:])]
    is_given = any(operand.is_given for operand in operands) and op.opcode != "set-dimension-size"
    rest = zip(dynamic, taint, strict=True)
    return map_values(result, lambda data: dynamic_array(data, *next(rest), is_given)), arrays


def _apply_as_they_are(op: Op, evaluate: Evaluate, values: Sequence[Any]) -> tuple[Any, list[Any]]:
    arrays, taint = plain(tuple(values)), np.uint64(taint_of(tuple(values)))
    axes = (leaf.dynamic for leaf in op.shape.leaves())
    result = map_values(evaluate(op, arrays), lambda data: dynamic_array(data, next(axes), None))
    return with_taint(result, lambda old: old | taint), list(arrays)


def _apply_at_bounds(
    op: Op, evaluate: Evaluate, values: Sequence[Any], fill: Fill
) -> tuple[Any, list[Any]]:
    """Pads every operand, for an op on tuples or tokens, which has no rule for real sizes."""
    bounds = (
        leaf.dimensions for shape in op.operands for leaf in shape.leaves() if not leaf.is_token
    )
    whole = map_values(
        tuple(values), lambda x: None if x is None else _fitted(_wrapped(x), next(bounds), fill)
    )
    result, taint = evaluate(op, plain(whole)), np.uint64(taint_of(whole))
    return with_taint(result, lambda old: old | taint), list(plain(whole))


def _real_sizes(
    rule: DynamicDimensions,
    shapes: Sequence[ArrayShape],
    operands: Sequence[DynamicArray],
    names: Sequence[str],
) -> dict[Size, int]:
    real = {}
    for size_class, members in rule.members(shapes).items():
        found = {member: operands[member[0]].data.shape[member[1]] for member in members}
        real[size_class] = min(found.values())
        dynamic = {(n, a): size for (n, a), size in found.items() if a in operands[n].dynamic}
        if rule.broadcasts:
            others = {member: size for member, size in dynamic.items() if size != 1}
            real[size_class] = min(others.values(), default=real[size_class])
            stated = {(n, a): size for (n, a), size in others.items() if operands[n].is_given}
        else:
            # A static operand may meet any size, so a full one counts only if it is the caller's.
            stated = {
                (n, a): size
                for (n, a), size in dynamic.items()
                if size < shapes[n].dimensions[a] or operands[n].is_given
            }
        if len(set(stated.values())) > 1:
            sizes = (f"{names[n]} has {size} in dimension {a}" for (n, a), size in stated.items())
            raise Invalid(f"needs operands of one real size, but {' and '.join(sizes)}")
    return real


def _repeated(value: DynamicArray, sizes: Sequence[int]) -> DynamicArray:
    """XLA's implicit broadcast, along each axis that has one real element."""
    pairs = zip(value.data.shape, sizes, strict=True)
    shape = tuple(size if own == 1 else own for own, size in pairs)
    taint = None if value.taint is None else np.broadcast_to(value.taint, shape)
    return replace(value, data=np.broadcast_to(value.data, shape), taint=taint)


def truncated_operand(
    op: Op, values: Sequence[Any], arrays: Sequence[Any]
) -> tuple[int, int] | None:
    """An (operand, axis) of which an elementwise op dropped real elements: XLA's implicit slice.

    `values` and `arrays` are the operands as they came and as the kernel got them.
    """
    if op.family is not Family.ELEMENTWISE:
        return None
    for number, (value, array) in enumerate(zip(values, arrays, strict=True)):
        for axis in value.dynamic if isinstance(value, DynamicArray) else ():
            size, bound = value.data.shape[axis], op.operands[number].dimensions[axis]
            if array.shape[axis] < size < bound and size != 1:
                return number, axis
    return None


def with_axes(value: Any, change: Callable[[set[int]], set[int]]) -> Any:
    """The value with other axes counted as dynamic. `change` is asked for each leaf, in order."""

    def leaf(old: Any) -> Any:
        axes = tuple(sorted(change(set(old.dynamic) if isinstance(old, DynamicArray) else set())))
        if isinstance(old, DynamicArray):
            return dynamic_array(old.data, axes, old.taint, old.is_given)
        return dynamic_array(old, axes, None)

    return map_values(value, leaf)


def _fitted(value: DynamicArray, sizes: Sequence[int], fill: Fill) -> DynamicArray:
    if value.data.shape == tuple(sizes):
        return value
    kept = tuple(slice(min(pair)) for pair in zip(value.data.shape, sizes, strict=True))
    data, taint = value.data[kept], None if value.taint is None else value.taint[kept]
    if data.shape != tuple(sizes):
        data, taint = fill(tuple(sizes), data.dtype), np.full(sizes, FRESH)
        data[kept], taint[kept] = value.data[kept], _taint(value)[kept]
    return replace(value, data=data, taint=taint)


def filler(filling: Filling, random: np.random.Generator) -> Fill:
    """Returns the function that makes padding of given sizes and type."""

    def fill(sizes: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if filling != "random":
            return np.full(sizes, converted(np.asarray(float(filling)), dtype))
        values = random.integers(0, 2, sizes) if dtype.kind == "b" else random.normal(0, 100, sizes)
        return np.array(converted(np.asarray(values), dtype))

    return fill


def _wrapped(value: Array | DynamicArray) -> DynamicArray:
    return value if isinstance(value, DynamicArray) else DynamicArray(value)


def _taint(value: DynamicArray) -> Array:
    return np.broadcast_to(np.uint64(0), value.data.shape) if value.taint is None else value.taint


def _propagate_taint(
    op: Op, rule: DynamicDimensions, operands: Sequence[DynamicArray], evaluate: Evaluate
) -> list[Array | None]:
    """The taint of each leaf of the result."""
    leaves = list(op.shape.leaves())
    if all(operand.taint is None for operand in operands):
        return [None] * len(leaves)
    arrays = [operand.data for operand in operands]
    taint = [_taint(operand) for operand in operands]
    if (own := op.propagate_taint(arrays, taint)) is not None:
        return [np.broadcast_to(own, leaf.dimensions) for leaf in leaves]
    results = [np.zeros(leaf.dimensions, np.uint64) for leaf in leaves]
    moved = len(operands) if op.moves < 0 else op.moves
    if moved:
        on_taint = op.resized(replace(op.result, element_type="u64"))
        results[0] |= evaluate(on_taint, [*taint[:moved], *arrays[moved:]])
    for number in range(moved, len(operands)):
        for leaf, result in enumerate(results):
            if operands[number].taint is not None:
                axes = rule.operand(number, taint[number].ndim), rule.result(leaf, result.ndim)
                result |= projected(taint[number], *axes)
    return list(results)


def projected(taint: Array, old: Axes, new: Axes) -> Array:
    """Maps an operand's taint onto the axes of a result, with a union along each axis that goes."""
    kept = [n for n, size in enumerate(old) if size and size in new and old.index(size) == n]
    taint = np.bitwise_or.reduce(taint, tuple(n for n in range(len(old)) if n not in kept))
    places = [new.index(old[axis]) for axis in kept]
    ordered = np.transpose(taint, np.argsort(places))
    return np.expand_dims(ordered, [axis for axis in range(len(new)) if axis not in places])
