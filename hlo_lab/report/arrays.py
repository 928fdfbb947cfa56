"""Arrays in a few lines of text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlo_lab.ir.shapes import ArrayShape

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


def output_lines(shapes: Sequence[ArrayShape], outputs: Sequence[Value]) -> list[str]:
    """The first outputs of a run, each with its real shape and a preview."""
    lines = []
    for number, (shape, value) in enumerate(zip(shapes[:MOST_OUTPUTS], outputs, strict=False)):
        head, shown = f"  output {number}: {real_shape(shape, value)} =", preview(value)
        lines.append(
            f"{head}\n{textwrap.indent(shown, '    ')}" if "\n" in shown else f"{head} {shown}"
        )
    if len(outputs) > MOST_OUTPUTS:
        lines.append(f"  … and {len(outputs) - MOST_OUTPUTS:,} more in .outputs")
    return lines
