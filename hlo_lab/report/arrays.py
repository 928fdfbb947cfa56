"""Arrays in a few lines of text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ir.signature import is_returned, output_name

if TYPE_CHECKING:
    from hlo_lab.values.dtypes import Value

MOST_OUTPUTS = 20


def real_shape(shape: ArrayShape, value: Value) -> str:
    """`s32[4 of ≤5]`: the real size of each dimension, and its bound where it is dynamic."""
    sizes = shape.dimensions if value is None else value.shape
    parts = (
        f"{size} of ≤{bound}" if axis in shape.dynamic or size != bound else str(size)
        for axis, (size, bound) in enumerate(zip(sizes, shape.dimensions, strict=True))
    )
    return f"{shape.element_type}[{', '.join(parts)}]"


def preview(value: Value) -> str:
    """An array as NumPy prints it, cut to its edges if it is large."""
    import numpy as np

    if value is None:
        return "None"
    if not hasattr(np, value.dtype.name):
        # NumPy prints the types of ml_dtypes unaligned. Every one of them fits in a float32.
        value = value.astype(np.int8 if "int" in value.dtype.name else np.float32)
    return np.array2string(value, threshold=100, edgeitems=3, precision=6, max_line_width=100)


def listed_outputs(total: int, paths: Sequence[str | None] = ()) -> dict[int, str]:
    """The number and the name of each output that a report lists.

    Of many, those nearest the top of the result are kept: a step's loss, and not its weights.
    """

    def depth(number: int) -> tuple[bool, int]:
        path = named[number] or ""
        return not is_returned(path), path.count("[") + path.count(".")

    named = paths or [None] * total
    kept = sorted(sorted(range(total), key=depth)[:MOST_OUTPUTS])
    return {number: output_name(named[number], number) for number in kept}


def output_lines(
    shapes: Sequence[ArrayShape], outputs: Sequence[Value], paths: Sequence[str | None] = ()
) -> list[str]:
    """Some outputs of a run, each with its name, its real shape and a preview."""
    lines = []
    for number, name in listed_outputs(len(outputs), paths).items():
        value = outputs[number]
        head, shown = f"  {name}: {real_shape(shapes[number], value)} =", preview(value)
        lines.append(
            f"{head}\n{textwrap.indent(shown, '    ')}" if "\n" in shown else f"{head} {shown}"
        )
    if len(outputs) > MOST_OUTPUTS:
        lines.append(f"  … and {len(outputs) - MOST_OUTPUTS:,} more in .outputs")
    return lines
