"""A traced value, in a line for its node and as a grid for the details. Padding is masked."""

import math
from typing import Any, TypeGuard

import numpy as np

from hlo_lab.backends.reference.store import Summary, summary
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ops.numerics import native
from hlo_lab.report.arrays import real_shape
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array

_MASK = "░"
_GAP = -1
_MOST_GRIDS = 4


def real_shapes(shape: Shape, value: Any) -> list[str]:
    """A traced value's shapes at their real sizes: of an array, or of a tuple's elements."""
    if isinstance(shape, TupleShape) and isinstance(value, tuple):
        parts = zip(shape.elements, value, strict=False)
        return [
            f"({', '.join(inner)})" if isinstance(element, TupleShape) else "".join(inner)
            for element, part in parts
            for inner in [real_shapes(element, part)]
        ]
    return [real_shape(shape, value)] if _fits(shape, value) else []


def glance(shape: Shape, value: Any) -> str:
    """A traced array in one line: its elements if they are few, and otherwise statistics."""
    if value is None or not _fits(shape, value):
        return ""
    if isinstance(value, Summary) or value.ndim > 1:
        return _statistics(value)
    if value.ndim == 0:
        return f"= {_number(value[()], 6)}"
    cells = [_cell(value, (n,), 3) for n in _indices(len(value), shape.dimensions[0], 5)]
    odd = _oddities(summary(value)) if len(value) > 5 else ""
    return f"= [{' '.join(_MASK if cell is None else cell for cell in cells)}]{odd}"


def grids(shape: Shape, value: Any) -> list[dict[str, Any]]:
    """A corner of the last two dimensions of each leaf. A cell of padding is None."""
    found = []
    for leaf, part in list(zip(shape.leaves(), leaves_of(value), strict=False))[:_MOST_GRIDS]:
        if part is None or not _fits(leaf, part):
            continue
        caption, rows = f"{real_shape(leaf, part)}: {_statistics(part)}", []
        if isinstance(part, Summary):
            caption += "; the trace's budget had no room for the elements"
        elif all(part.shape[:-2]):
            if part.ndim > 2:
                caption += f"; [{'0, ' * (part.ndim - 2)}:, :] is shown"
            table = np.atleast_2d(part[(0,) * (part.ndim - 2) + (...,)])
            height, width = (1, 1, *leaf.dimensions)[-2:]
            columns = _indices(table.shape[1], width, 6 if part.ndim > 1 else 12)
            rows = [
                [_cell(table, (row, column), 4) for column in columns]
                for row in _indices(len(table), height, 8)
            ]
        found.append({"caption": caption, "rows": rows})
    return found


def _fits(shape: Shape, value: Any) -> TypeGuard[ArrayShape]:
    """An old module is traced in today's form, in which a shape can differ."""
    if not isinstance(shape, ArrayShape) or isinstance(value, tuple):
        return False
    return value is None or len(value.shape) == shape.rank


def _indices(size: int, bound: int, most: int) -> list[int]:
    """The first few and the last that are real, and then the first of the padding."""
    real = [*range(size)] if size <= most else [*range(most - 2), _GAP, size - 1]
    return real + ([*range(size, bound)] if bound - size <= 3 else [size, size + 1, _GAP])


def _cell(array: Array, index: tuple[int, ...], digits: int) -> str | None:
    if any(n >= size for n, size in zip(index, array.shape, strict=True)):
        return None
    return "…" if _GAP in index else _number(array[index], digits)


def _number(element: Any, digits: int) -> str:
    number = native(np.asarray(element)).item()
    return str(number).lower() if isinstance(number, int) else f"{number:.{digits}g}"


def _statistics(value: Array | Summary) -> str:
    about = summary(value)
    if about.mean is None:
        return _oddities(about).removeprefix(", ") or "empty"
    if about.dtype.kind == "b":
        size = math.prod(about.shape)
        return f"{round(about.mean * size):,} of {size:,} true"
    span = (
        f"all {about.min:.4g}" if about.min == about.max else f"{about.min:.4g} to {about.max:.4g}"
    )
    return span + _oddities(about)


def _oddities(about: Summary) -> str:
    return "".join(f", {n:,} {what}" for n, what in ((about.nans, "NaN"), (about.infs, "inf")) if n)
