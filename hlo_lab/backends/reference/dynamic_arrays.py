"""Values that have a real size or undefined elements, and how an op is applied to them.

Only the real part of an array is kept, since its padding has no value. For the few ops that read up
to the bound, padding is made up on the spot and marked. The marks then follow the data.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hlo_lab.backends.reference.settings import Filling
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ops.dynamic_dimensions import ARITHMETIC, Axes, DynamicDimensions, Size, varies
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted
from hlo_lab.ops.op import Family, Op
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array

FRESH = np.uint64(1 << 63)
"""The mark of the padding that the current instruction reads."""


@dataclass(frozen=True, slots=True, eq=False)
class DynamicArray:
    data: Array
    """The real part."""
    dynamic: tuple[int, ...] = ()
    marks: Array | None = None
    """For each element, one bit for each instruction whose reading of padding it depends on."""
    is_given: bool = False
    """Whether its sizes are the caller's. Otherwise a full size may be a static one in disguise."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)


def sized(
    data: Array, dynamic: tuple[int, ...], marks: Array | None, is_given: bool = False
) -> Any:
    marks = np.asarray(marks) if marks is not None and marks.any() else None
    return DynamicArray(data, dynamic, marks, is_given) if dynamic or marks is not None else data


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map_leaves(function, each) for each in value)
    return None if value is None else function(value)


def plain(value: Any) -> Any:
    return map_leaves(lambda leaf: leaf.data if isinstance(leaf, DynamicArray) else leaf, value)


def marks_in(value: Any) -> int:
    """All the marks on a value."""
    found = (
        x.marks for x in leaves_of(value) if isinstance(x, DynamicArray) and x.marks is not None
    )
    return int(np.bitwise_or.reduce([np.bitwise_or.reduce(x, None) for x in found] or [0]))


def marked(value: Any, change: Callable[[Array], Array]) -> Any:
    def leaf(old: Any) -> Any:
        old = old if isinstance(old, DynamicArray) else DynamicArray(old)
        return sized(old.data, old.dynamic, change(_marks(old)), old.is_given)

    return map_leaves(leaf, value)


def apply(
    op: Op,
    evaluate: Callable[[Op, Sequence[Any]], Any],
    values: Sequence[Any],
    fill: Callable[[tuple[int, ...], np.dtype[Any]], Array],
    names: Sequence[str],
) -> tuple[Any, list[Any]]:
    """Returns the result, marked `FRESH` where it took in padding, and the kernel's operands."""
    if op.finds_sizes:
        return _apply_as_they_are(op, evaluate, values)
    if not all(isinstance(each, np.ndarray | DynamicArray) for each in values):
        return _apply_at_bounds(op, evaluate, values, fill)
    operands = [each if isinstance(each, DynamicArray) else DynamicArray(each) for each in values]
    shapes = [replace(s, dynamic=x.dynamic) for s, x in zip(op.operands, operands, strict=True)]
    flow = op.dynamic_dimensions(*shapes)
    real = _real_sizes(flow, shapes, operands, names)
    for number, (each, shape) in enumerate(zip(operands, shapes, strict=True)):
        pairs = zip(flow.operand(number, shape.rank), shape.dimensions, strict=True)
        used = [bound if y is None else real[y] for y, bound in pairs]
        operands[number] = _fitted(_repeated(each, used) if flow.broadcasts else each, used, fill)
    arrays = [each.data for each in operands]

    def measure(size: Size | int) -> int:
        if isinstance(size, int):
            return size
        return int(arrays[size.terms[0]]) if size.kind == "value" else real[size]

    declared, varying, resized, dynamic = list(op.shape.leaves()), flow.varying(shapes), [], []
    for number, leaf in enumerate(declared):
        sizes, axes = list(leaf.dimensions), []
        for axis, size in enumerate(flow.result(number, leaf.rank)):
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
    op = op.resized(_with_leaves(op.shape, iter(resized)))
    result = evaluate(op, arrays)
    marks = _spread(op, flow, operands, evaluate)
    if op.pads and operands and isinstance(result, tuple) and result[0].ndim == arrays[0].ndim:
        whole = _fitted(operands[0], result[0].shape, fill)
        result = (converted(whole.data, result[0].dtype), *result[1:])
        marks = [whole.marks, *[None] * len(marks[1:])]
    is_given = any(each.is_given for each in operands) and op.opcode != "set-dimension-size"
    rest = zip(dynamic, marks, strict=True)
    return _zip_leaves(result, lambda data: sized(data, *next(rest), is_given)), arrays


def _apply_as_they_are(
    op: Op, evaluate: Callable[[Op, Sequence[Any]], Any], values: Sequence[Any]
) -> tuple[Any, list[Any]]:
    arrays, marks = plain(tuple(values)), np.uint64(marks_in(tuple(values)))
    axes = (leaf.dynamic for leaf in op.shape.leaves())
    result = _zip_leaves(evaluate(op, arrays), lambda data: sized(data, next(axes), None))
    return marked(result, lambda old: old | marks), list(arrays)


def _apply_at_bounds(
    op: Op,
    evaluate: Callable[[Op, Sequence[Any]], Any],
    values: Sequence[Any],
    fill: Callable[[tuple[int, ...], np.dtype[Any]], Array],
) -> tuple[Any, list[Any]]:
    """For an op that looks inside tuples, or takes tokens. `dynamic_dimensions` speaks of arrays alone."""
    bounds = (
        leaf.dimensions for shape in op.operands for leaf in shape.leaves() if not leaf.is_token
    )
    whole = map_leaves(
        lambda x: _fitted(
            x if isinstance(x, DynamicArray) else DynamicArray(x), next(bounds), fill
        ),
        tuple(values),
    )
    result, marks = evaluate(op, plain(whole)), np.uint64(marks_in(whole))
    return marked(result, lambda old: old | marks), list(plain(whole))


def _real_sizes(
    flow: DynamicDimensions,
    shapes: Sequence[ArrayShape],
    operands: Sequence[DynamicArray],
    names: Sequence[str],
) -> dict[Size, int]:
    real = {}
    for each, members in flow.members(shapes).items():
        found = {member: operands[member[0]].data.shape[member[1]] for member in members}
        real[each] = min(found.values())
        dynamic = {(n, a): size for (n, a), size in found.items() if a in operands[n].dynamic}
        if flow.broadcasts:
            others = {member: size for member, size in dynamic.items() if size != 1}
            real[each] = min(others.values(), default=real[each])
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
    marks = None if value.marks is None else np.broadcast_to(value.marks, shape)
    return replace(value, data=np.broadcast_to(value.data, shape), marks=marks)


def cut_operand(op: Op, values: Sequence[Any], arrays: Sequence[Any]) -> tuple[int, int] | None:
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
    """The value with other axes counted as dynamic. `change` is asked for each leaf in turn."""

    def leaf(old: Any) -> Any:
        axes = tuple(sorted(change(set(old.dynamic) if isinstance(old, DynamicArray) else set())))
        if isinstance(old, DynamicArray):
            return sized(old.data, axes, old.marks, old.is_given)
        return sized(old, axes, None)

    return _zip_leaves(value, leaf)


def _fitted(
    value: DynamicArray,
    sizes: Sequence[int],
    fill: Callable[[tuple[int, ...], np.dtype[Any]], Array],
) -> DynamicArray:
    if value.data.shape == tuple(sizes):
        return value
    kept = tuple(slice(min(pair)) for pair in zip(value.data.shape, sizes, strict=True))
    data, marks = value.data[kept], None if value.marks is None else value.marks[kept]
    if data.shape != tuple(sizes):
        data, marks = fill(tuple(sizes), data.dtype), np.full(sizes, FRESH)
        data[kept], marks[kept] = value.data[kept], _marks(value)[kept]
    return replace(value, data=data, marks=marks)


def filler(filling: Filling, random: np.random.Generator) -> Callable[..., Array]:
    def fill(sizes: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if filling != "random":
            return np.full(sizes, converted(np.asarray(float(filling)), dtype))
        values = random.integers(0, 2, sizes) if dtype.kind == "b" else random.normal(0, 100, sizes)
        return np.array(converted(np.asarray(values), dtype))

    return fill


def _marks(value: DynamicArray) -> Array:
    return np.broadcast_to(np.uint64(0), value.data.shape) if value.marks is None else value.marks


def _spread(
    op: Op,
    flow: DynamicDimensions,
    operands: Sequence[DynamicArray],
    evaluate: Callable[[Op, Sequence[Any]], Any],
) -> list[Array | None]:
    """The marks of each leaf of the result."""
    leaves = list(op.shape.leaves())
    if all(each.marks is None for each in operands):
        return [None] * len(leaves)
    arrays, marks = [each.data for each in operands], [_marks(each) for each in operands]
    if (own := op.propagate_taint(arrays, marks)) is not None:
        return [np.broadcast_to(own, leaf.dimensions) for leaf in leaves]
    results = [np.zeros(leaf.dimensions, np.uint64) for leaf in leaves]
    moved = len(operands) if op.moves < 0 else op.moves
    if moved:
        on_marks = op.resized(replace(op.result, element_type="u64"))
        results[0] |= evaluate(on_marks, [*marks[:moved], *arrays[moved:]])
    for number in range(moved, len(operands)):
        for leaf, result in enumerate(results):
            if operands[number].marks is not None:
                axes = flow.operand(number, marks[number].ndim), flow.result(leaf, result.ndim)
                result |= projected(marks[number], *axes)
    return list(results)


def projected(marks: Array, old: Axes, new: Axes) -> Array:
    """Along an axis that is not in the result, one mark is as good as all."""
    kept = [n for n, each in enumerate(old) if each and each in new and old.index(each) == n]
    marks = np.bitwise_or.reduce(marks, tuple(n for n in range(len(old)) if n not in kept))
    places = [new.index(old[axis]) for axis in kept]
    ordered = np.transpose(marks, np.argsort(places))
    return np.expand_dims(ordered, [axis for axis in range(len(new)) if axis not in places])


def _with_leaves(shape: Shape, leaves: Iterator[ArrayShape]) -> Shape:
    if isinstance(shape, TupleShape):
        return TupleShape(tuple(_with_leaves(each, leaves) for each in shape.elements))
    return next(leaves)


def _zip_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Like `map_leaves`, but a token takes its turn too."""
    if isinstance(value, tuple):
        return tuple(_zip_leaves(each, change) for each in value)
    return change(value)
