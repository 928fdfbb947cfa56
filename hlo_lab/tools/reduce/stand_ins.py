"""Made-up values. Those of a whole model would take minutes to draw, so they repeat one row."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ir.tuple_tree import unflatten
from hlo_lab.ops.op import data_bytes
from hlo_lab.tools.locate.cases import Values
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, Value
from hlo_lab.values.generate import QUICKLY_GENERATED, generate


def are_large(shapes: Iterable[Shape]) -> bool:
    """Whether values for them all would be slow to draw."""
    return sum(map(data_bytes, shapes)) > QUICKLY_GENERATED


def values_for(shapes: Mapping[str, Shape]) -> Values:
    """A value for each name. If they are large, each array is a view that repeats its first row."""
    repeats = are_large(shapes.values())
    values = {}
    for number, (name, shape) in enumerate(shapes.items()):
        if repeats:
            leaves = [_repeated(leaf, name, (number, n)) for n, leaf in enumerate(shape.leaves())]
        else:
            leaves = generate(shape, name, 0, (number,))
        values[name] = unflatten(shape, leaves)
    return values


def is_repeated(value: object) -> bool:
    """Whether any array in it is such a view."""
    arrays = (leaf for leaf in leaves_of(value) if isinstance(leaf, np.ndarray))
    return any(distinct(array).size < array.size for array in arrays)


def distinct(array: Array) -> Array:
    """The part of an array that is in memory: one index of each axis along which it repeats."""
    return array[*(slice(None) if stride else slice(1) for stride in array.strides), ...]


def _repeated(shape: ArrayShape, name: str, stream: tuple[int, ...]) -> Value:
    if shape.dynamic or shape.rank < 2:
        return generate(shape, name, 0, stream)[0]
    (row,) = generate(
        replace(shape, dimensions=shape.dimensions[-1:], layout=None), name, 0, stream
    )
    assert row is not None
    return np.broadcast_to(row, shape.dimensions)
