"""`InputConstraint`: what one use of a value needs of it, and how several uses combine."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from hlo_lab.analysis.dataflow import Place


class Use(IntEnum):
    """Why a value is constrained. Where two constraints cannot both be met, the earlier wins."""

    LOOP = 0
    SIZE = 1
    INDEX = 2
    IDENTITY = 3
    """The initial value of a reduction, which XLA may fold in any number of times."""
    DOMAIN = 4
    ORDER = 5
    """What is compared must not tie."""
    SCALE = 6


@dataclass(frozen=True)
class InputConstraint:
    """The range, and the form, that one use of a value needs it to have."""

    use: Use
    low: float = -math.inf
    high: float = math.inf
    """Like `low`, it is included."""
    columns: tuple[int, ...] = ()
    """For index vectors along the last axis, the highest value of each entry."""
    bound: int | None = None
    """For the size of a dynamic dimension, its bound."""
    is_sorted: bool = False
    is_definite: bool = False
    is_distinct: bool = False
    spacing: int = 1
    """For the starts of windows that must not overlap, how far apart they have to be."""
    scale: float = 1.0
    """The typical size of a float, where its range leaves that open."""

    def within(self, low: float, high: float) -> "InputConstraint":
        """The same use, of a value from which this one is computed."""
        return replace(self, low=low, high=high, columns=(), bound=None)


def _priority(constraint: InputConstraint) -> tuple[float, ...]:
    """Of several domains, that of the earliest function comes first: the later ones build on it."""
    if constraint.use == Use.DOMAIN:
        return (constraint.use,)
    return constraint.use, -constraint.high, constraint.low


def combined(constraints: Iterable[InputConstraint]) -> InputConstraint:
    """One constraint that meets as many of these as it can."""
    total, *others = sorted(constraints, key=_priority)
    for other in others:
        low, high = max(total.low, other.low), min(total.high, other.high)
        # A domain that is narrowed to one point would make every element alike.
        if low < high or (low == high and total.use < Use.DOMAIN):
            bounds = [x.bound for x in (total, other) if x.bound is not None]
            total = InputConstraint(
                total.use,
                low,
                high,
                total.columns if total.columns == other.columns or other.use > Use.DOMAIN else (),
                min(bounds, default=None),
                total.is_sorted or other.is_sorted,
                total.is_definite or other.is_definite,
                total.is_distinct or other.is_distinct,
                max(total.spacing, other.spacing),
                min(total.scale, other.scale),
            )
    return total


Placed = Iterator[tuple[Place, InputConstraint]]
