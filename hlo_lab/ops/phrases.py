"""Pieces of the sentences in which an op says what it does."""

from collections.abc import Iterable, Sequence

from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape
from hlo_lab.ir.wording import count, listing
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.windows import Window

_FOLDS = {
    "add": "the sum",
    "multiply": "the product",
    "maximum": "the maximum",
    "minimum": "the minimum",
    "and": "the logical and",
    "or": "the logical or",
    "xor": "the exclusive or",
}


def series(items: Iterable[object], most: int = 6) -> str:
    """Lists items in words: `a, b and c`."""
    words = list(map(str, items))
    if len(words) > most:
        return listing(words, most)
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "nothing"


def box(sizes: Iterable[int]) -> str:
    """Writes sizes as `2×3`."""
    return "×".join("?" if size == UNBOUNDED else str(size) for size in sizes) or "scalar"


def size_at(x: ArrayShape, axis: int) -> str:
    """The size of a dimension in words: `8`, `at most 8` or `unbounded`."""
    size = x.dimensions[axis]
    if size == UNBOUNDED:
        return "unbounded"
    return f"at most {size}" if axis in x.dynamic else str(size)


def numbered(axes: Sequence[int]) -> str:
    """Names axes: `dimensions 0 and 2`."""
    return f"dimension{'s' if len(axes) > 1 else ''} {series(axes, 12)}" if axes else "no dimension"


def sized(axes: Sequence[int], x: ArrayShape) -> str:
    """Names axes with their sizes: `dimensions 0 and 2 (sizes 8 and 64)`."""
    sizes = series((size_at(x, axis) for axis in axes), 12)
    return numbered(axes) + (f" (size{'s' if len(axes) > 1 else ''} {sizes})" if axes else "")


def amount(x: ArrayShape, noun: str = "element", axes: Iterable[int] | None = None) -> str:
    """Counts the elements in all of `x`, or along some of its axes: `up to 12 elements`."""
    number, is_bound = 1, False
    for axis in range(x.rank) if axes is None else axes:
        if x.dimensions[axis] == UNBOUNDED:
            return f"any number of {noun}s"
        number, is_bound = number * x.dimensions[axis], is_bound or axis in x.dynamic
    return f"up to {count(number, noun)}" if is_bound else count(number, noun)


def fold_of(callee: Callee) -> str:
    """Names what a reducer computes: `the sum`, or `the fold by region_1`."""
    return _FOLDS.get(callee.binary_opcode or "", f"the fold by {callee.name}")


def sliding(window: Window) -> str:
    """Describes a window, with its padding and dilations: `a 3×3 window, in steps of 2×2`."""
    spans = window.spans
    parts = [f"a {box(span.size for span in spans)} window"]
    if len(spans) == 1:
        parts = [f"a window of {spans[0].size}"]
    if any(span.stride != 1 for span in spans):
        parts.append(f"in steps of {box(span.stride for span in spans)}")
    if any(span.dilation != 1 for span in spans):
        parts.append(f"with its taps {box(span.dilation for span in spans)} apart")
    if any(span.edge.interior for span in spans):
        parts.append(f"on the input spread to {box(s.edge.interior + 1 for s in spans)} apart")
    if any(span.edge.low or span.edge.high for span in spans):
        ends = series(f"{span.edge.low}+{span.edge.high}" for span in spans)
        parts.append(f"with {ends} of padding at the ends")
    return ", ".join(parts)


def sentences(*parts: object) -> str:
    """Joins sentences, and leaves out those that are empty or false."""
    return " ".join(str(part) for part in parts if part)
