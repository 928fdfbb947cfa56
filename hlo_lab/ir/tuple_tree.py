"""Nested tuples as trees with arrays and tokens at the leaves, like XLA's `ShapeTree`.

A shape nests `TupleShape`s, and a value nests Python tuples. Leaves are always taken depth first,
as in `Shape.leaves`. Most of these recurse, since the parser bounds how deep a shape nests.
"""

from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import Any

from hlo_lab.ir.shapes import ArrayShape, BufferShape, Shape, ShapeIndex, TupleShape


def subshapes(shape: Shape, index: ShapeIndex = ()) -> Iterator[tuple[ShapeIndex, Shape]]:
    """The shape and all its parts, each with its index."""
    yield index, shape
    if isinstance(shape, TupleShape):
        for number, element in enumerate(shape.elements):
            yield from subshapes(element, (*index, number))


def subshape(shape: Shape, index: ShapeIndex) -> Shape | None:
    """The part at this index, or None if there is no such part."""
    for number in index:
        if not (isinstance(shape, TupleShape) and 0 <= number < len(shape.elements)):
            return None
        shape = shape.elements[number]
    return shape


def indexed_leaves(shape: Shape) -> list[tuple[ShapeIndex, ArrayShape]]:
    """The arrays and tokens, each with its index."""
    parts = (pair for pair in subshapes(shape) if not isinstance(pair[1], TupleShape))
    return [(index, leaf) for index, part in parts for leaf in part.leaves()]


def map_leaves(shape: Shape, function: Callable[[ArrayShape], Shape]) -> Shape:
    """The shape with the function applied to each array and token, those in buffers too.

    A part whose leaves all come back as the same objects is kept, and so stays interned.
    """
    if isinstance(shape, ArrayShape):
        return function(shape)
    if isinstance(shape, TupleShape):
        return _with_elements(shape, [map_leaves(part, function) for part in shape.elements])
    if isinstance(shape, BufferShape):
        array = map_leaves(shape.array, function)
        return shape if array is shape.array else BufferShape(array)
    return shape


def with_leaves(shape: Shape, leaves: Iterable[Shape]) -> Shape:
    """The shape with its leaves replaced, in order."""
    remaining = iter(leaves)
    return map_leaves(shape, lambda _: next(remaining))


def without_buffers(shape: Shape) -> Shape:
    """The shape with each buffer, `b(f32[4])`, replaced by its array."""
    if isinstance(shape, TupleShape):
        return _with_elements(shape, [without_buffers(part) for part in shape.elements])
    return without_buffers(shape.array) if isinstance(shape, BufferShape) else shape


def flatten(value: Any) -> Iterator[Any]:
    """The leaves of a value. Where a module is not checked, that may nest to any depth."""
    pending = [value]
    while pending:
        if isinstance(part := pending.pop(), tuple):
            pending += reversed(part)
        else:
            yield part


def unflatten(shape: Shape, leaves: Iterable[Any]) -> Any:
    """A value that nests as the shape does. Of an iterator, it takes only the leaves it needs."""
    remaining = iter(leaves)
    if isinstance(shape, TupleShape):
        return tuple([unflatten(element, remaining) for element in shape.elements])
    return next(remaining)


def map_values(value: Any, function: Callable[[Any], Any]) -> Any:
    """The value with the function applied to each leaf, a token's None included."""
    if isinstance(value, tuple):
        return tuple([map_values(element, function) for element in value])
    return function(value)


def _with_elements(shape: TupleShape, elements: list[Shape]) -> TupleShape:
    return shape if all(map(is_, elements, shape.elements)) else TupleShape(tuple(elements))
