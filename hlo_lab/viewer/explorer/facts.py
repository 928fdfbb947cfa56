"""What a shape, a layout, a sharding, an opcode and a traced value are, in words.

A value is one line for its node, or a grid for the details. Its padding is masked.
"""

import inspect
import math
from typing import Any, TypeGuard

import numpy as np

from hlo_lab.backends.reference.store import Summary, summary
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape, TupleShape
from hlo_lab.ir.shardings import Sharding, shardings
from hlo_lab.ir.tiling import bytes_of, has_sound_layout, major_to_minor
from hlo_lab.ir.wording import byte_size, count, listing, shorten
from hlo_lab.ops.numerics import native
from hlo_lab.ops.table import definition_of
from hlo_lab.report.arrays import real_shape
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array

_MASK = "░"
_GAP = -1
_MOST_GRIDS = 4


def meaning(instruction: Instruction) -> str:
    """What an instruction's opcode does: the first paragraph of its definition's docstring."""
    definition = definition_of(instruction)
    if definition is None:
        return "hlo-lab does not know this opcode."
    return " ".join(
        (inspect.getdoc(definition) or "").partition("\n\n")[0].replace("`", "").split()
    )


def brief(shape: Shape, width: int, *, layout: bool = False) -> str:
    """A shape's text, cut to `width` characters.

    A loop's state can have thousands of elements, and as many users.
    """
    if isinstance(shape, TupleShape):
        shape = TupleShape(shape.elements[: width // 5])
    return shorten(shape.text(layout=layout), width)


def size_words(shape: Shape) -> str:
    """The bytes of a shape, and those with its tiles' padding if that adds any."""
    if any(UNBOUNDED in leaf.dimensions for leaf in shape.leaves()):
        return "unbounded"
    data, stored = bytes_of(shape, tiled=False), bytes_of(shape)
    words = f"at most {byte_size(data)}" if shape.is_dynamic else byte_size(data)
    return words if stored <= data else f"{words}; {byte_size(stored)} with its tiles' padding"


def layout_words(shape: Shape) -> str:
    """A layout's text, and what it means."""
    if not isinstance(shape, ArrayShape) or not shape.layout:
        return ""
    order = major_to_minor(shape)
    if not has_sound_layout(shape) or shape.rank < 2:
        return str(shape.layout)
    if order == tuple(range(shape.rank)):
        return f"{shape.layout}: row-major"
    if order == tuple(reversed(range(shape.rank))):
        return f"{shape.layout}: column-major"
    return f"{shape.layout}: dimension {order[-1]} varies fastest"


def sharding_words(text: str) -> str:
    """A sharding's text, and how it cuts and copies the array."""
    found = shardings(text) if text else None
    if not isinstance(found, Sharding) or not found.devices:
        return text
    cuts = [f"dimension {axis} into {n}" for axis, n in enumerate(found.tiles) if n > 1]
    copies = math.prod(size for kind, size in found.subgroups if kind == "replicated")
    words = [f"cuts {listing(cuts)}"] if cuts else []
    words += [f"each piece on {count(copies, 'device')}"] if copies > 1 else []
    return f"{text}: {'; '.join(words)}" if words else text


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
    """Whether a value is an array of this rank. An old module runs upgraded, so it may not be."""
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
