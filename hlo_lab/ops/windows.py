"""The `window=` attribute, and the windows that it cuts from an array."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hlo_lab.ir.attributes import integer
from hlo_lab.ir.shapes import UNBOUNDED
from hlo_lab.ops.dynamic_dimensions import Size
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.values.dtypes import Array
from hlo_lab.values.memory import require_memory

_FORM = "a window such as {size=3x3 stride=2x2 pad=1_1x1_1}, with as many entries in each part"
_LONGEST = 2**21
_FIELDS = ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal")


class Edge(NamedTuple):
    """The padding of one dimension. A negative end cuts."""

    low: int = 0
    high: int = 0
    interior: int = 0

    def applied_to(self, size: int) -> int:
        return self.low + size + max(size - 1, 0) * self.interior + self.high

    def applied_to_real(self, size: Size) -> Size:
        gaps = (size + -1).at_least(0) * self.interior
        return (size + gaps + (self.low + self.high)).at_least(0)


class Span(NamedTuple):
    """One dimension of a window."""

    size: int = 1
    stride: int = 1
    edge: Edge = Edge()
    dilation: int = 1
    is_reversed: bool = False

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1 if self.size else 0

    def count(self, size: int) -> int:
        """How many windows fit along a dimension of this size."""
        if size == UNBOUNDED:
            return size
        return max(self.edge.applied_to(size) - self.reach + self.stride, 0) // self.stride

    def real_count(self, size: Size) -> Size:
        if self == Span():
            return size
        room = self.edge.applied_to_real(size) + (self.stride - self.reach)
        return room.at_least(0) // self.stride

    def real_taps(self, size: int) -> int:
        """Over all windows, how many taps fall on an element and not on padding."""
        spacing, low = self.edge.interior + 1, self.edge.low
        last = (size - 1) * spacing
        runs = (self.size, self.dilation), (self.count(size), self.stride)
        (few, outer), (many, inner) = sorted(runs)
        if few > _LONGEST:
            raise Unsupported(f"has over {_LONGEST:,} taps and positions along one dimension")
        # For each start, the steps that reach an element recur with one period.
        common = math.gcd(inner, spacing)
        period, total = spacing // common, 0
        inverse = pow(inner // common, -1, period)
        for start in range(-low, few * outer - low, outer):
            if start % common == 0:
                first, end = max(0, -(start // inner)), min(many, (last - start) // inner + 1)
                first += (-start // common * inverse - first) % period
                total += max(0, -((first - end) // period))
        return total


@dataclass(frozen=True)
class Window:
    """The `window=` attribute of a convolution or a pooling."""

    spans: tuple[Span, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a window such as `{size=3x3 stride=2x2}`."""
        parts = dict(re.findall(r"(\w+)=([^\s{}]*)", text))
        columns = {key: value.split("x") for key, value in parts.items()}
        rank = len(columns.get("size", ()))
        is_whole = text[:1] == "{" and len(parts) == len(text.strip("{} ").split())
        if not is_whole or any(k not in _FIELDS or len(v) != rank for k, v in columns.items()):
            raise ValueError(_FORM)

        def span(axis: int) -> Span:
            def entry(key: str, default: str = "1") -> str:
                return columns[key][axis] if key in columns else default

            low, high = map(integer, entry("pad", "0_0").split("_"))
            return Span(
                integer(entry("size")),
                integer(entry("stride")),
                Edge(low, high, integer(entry("lhs_dilate")) - 1),
                integer(entry("rhs_dilate")),
                bool(integer(entry("rhs_reversal", "0"))),
            )

        try:
            return cls(tuple(map(span, range(rank))))
        except ValueError:
            raise ValueError(_FORM) from None

    def counts(self, sizes: Sequence[int]) -> list[int]:
        """How many windows fit along each dimension. Raises `Invalid`."""
        if len(self.spans) != len(sizes):
            message = f"needs a window of {len(sizes)} dimensions, but has one of {len(self.spans)}"
            raise Invalid(message, at="window")
        for axis, span in enumerate(self.spans):
            if (least := min(span.size, span.stride, span.dilation, span.edge.interior + 1)) < 1:
                wanted = "a size, stride and dilations of at least 1"
                raise Invalid(f"needs {wanted} in window dimension {axis}, not {least}", "window")
        return [span.count(size) for span, size in zip(self.spans, sizes, strict=True)]

    @property
    def volume(self) -> int:
        """The number of taps in one window."""
        return math.prod(span.size for span in self.spans)


def padded(x: Array, edges: Sequence[Edge], fill: Any) -> Array:
    """Pads an array as XLA's `pad` does."""
    if not any(map(any, edges)):
        return x
    sizes = [max(edge.applied_to(size), 0) for edge, size in zip(edges, x.shape, strict=True)]
    require_memory(math.prod(sizes) * x.itemsize, "a padded array")
    result = np.full(sizes, fill, x.dtype)
    sources, places = [], []
    for (low, _, interior), size, room in zip(edges, x.shape, sizes, strict=True):
        step = interior + 1
        first, end = max(0, -(low // step)), min(size, -((low - room) // step))
        if first >= end:
            return result
        sources.append(slice(first, end))
        places.append(slice(low + first * step, low + (end - 1) * step + 1, step))
    result[tuple(places)] = x[tuple(sources)]
    return result


def windows(x: Array, spans: Sequence[Span], fill: Any) -> Array:
    """A view whose first axes say which window, and whose last say where in it."""
    counts = [span.count(size) for span, size in zip(spans, x.shape, strict=True)]
    if 0 in counts or not spans:
        return np.broadcast_to(
            x if not spans else x.dtype.type(0), counts + [s.size for s in spans]
        )
    base = padded(x, [span.edge for span in spans], fill)
    # NumPy makes such a view only of types that it knows.
    raw = base.view(f"V{x.itemsize}")
    view: Array = sliding_window_view(raw, tuple(span.reach for span in spans)).view(x.dtype)
    steps = [span.stride for span in spans] + [span.dilation for span in spans]
    return view[tuple(slice(None, None, step) for step in steps)]
