"""What counts as the same difference, when a module has been cut or compiled otherwise."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.result import Run
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, Value, element_type_of, widened
from hlo_lab.values.tolerance import Error, Tolerance, chunks, gaps, measure

HIGHEST_BAR = 30.0
UNEQUAL = 1e30
"""The excess of finite values that had to be equal. Only a NaN or an infinity has more."""


class Reading(NamedTuple):
    """How two values of an instruction differ."""

    error: Error
    """Of the array that is furthest out, where the values have several."""
    size: float
    """In tolerances: up to 1, the values agree. Infinite for a NaN or an infinity on one side."""


@dataclass(frozen=True)
class Symptom:
    """A difference between two runs. Sizes are in tolerances: up to 1, two values agree."""

    tolerance: Tolerance
    bar: float
    """The size from which it counts as present. Rounding noise stays below."""
    is_nonfinite: bool
    """Whether it is a NaN or an infinity on one side only. Nothing else then counts."""
    masks: Mapping[int, Array | None] | None
    """The elements that differ, by output. None stands for all."""
    is_direct: bool = False
    """Whether any value that differs counts, whatever becomes of it."""

    @classmethod
    def between(cls, first: Run, second: Run, tolerance: Tolerance) -> Symptom:
        """The symptom of two runs that differ."""
        masks: dict[int, Array | None] = {}
        for number, a, b in _pairs(first, second):
            if a is None or b is None:
                continue
            if a.shape != b.shape:
                masks[number] = None
            elif (beyond := gaps(a, b, tolerance).beyond).any():
                old = masks.get(number, beyond)
                masks[number] = None if old is None or old.shape != a.shape else old | beyond
        size = cls(tolerance, 1, False, masks).size(first, second)
        return cls(tolerance, min(math.sqrt(size), HIGHEST_BAR), math.isinf(size), masks)

    def size(self, first: Run, second: Run) -> float:
        """The largest error between two runs, where the symptom has one."""
        sizes = (
            _excess(a, b, self.tolerance, (self.masks or {}).get(number))
            for number, a, b in _pairs(first, second)
            if self.masks is None or number in self.masks
        )
        size = max(sizes, default=0.0)
        return 0.0 if self.is_nonfinite and math.isfinite(size) else size

    def shows(self, first: Run, second: Run) -> bool:
        """Whether two runs have the symptom."""
        return self.size(first, second) > self.bar


def excess(first: object, second: object, tolerance: Tolerance) -> float:
    """The largest error between two values of an instruction, in tolerances."""
    pairs = zip(leaves_of(first), leaves_of(second), strict=False)
    return max((_excess(a, b, tolerance) for a, b in pairs), default=0.0)


def reading(first: object, second: object, tolerance: Tolerance) -> Reading:
    """Measures how two values of an instruction differ."""
    pairs = zip(leaves_of(first), leaves_of(second), strict=False)
    sized = ((_excess(a, b, tolerance), a, b) for a, b in pairs)
    size, a, b = max(sized, key=lambda entry: entry[0], default=(0.0, None, None))
    return Reading(measure(a, b, tolerance), size)


def _pairs(first: Run, second: Run) -> list[tuple[int, Value, Value]]:
    return [
        (number, a, b)
        for ours, theirs in zip(first.per_device, second.per_device, strict=False)
        for number, (a, b) in enumerate(zip(ours, theirs, strict=False))
    ]


@np.errstate(all="ignore")
def _excess(a: Value, b: Value, tolerance: Tolerance, mask: Array | None = None) -> float:
    if a is None or b is None:
        return 0.0
    if a.shape != b.shape:
        return UNEQUAL
    if mask is not None and mask.shape == a.shape:
        a, b = a[mask], b[mask]
    rtol, atol = tolerance.of(element_type_of(a.dtype))
    largest = 0.0
    for _, ours, theirs in chunks(a, b):
        if ours.tobytes() == theirs.tobytes():
            continue
        absolute = gaps(ours, theirs, tolerance).absolute
        if np.isinf(absolute).any():
            return math.inf
        unlike = absolute > 0
        ratios = absolute[unlike] / (atol + rtol * np.abs(widened(ours)[unlike] * 1.0))
        largest = max(largest, min(float(ratios.max(initial=0)), UNEQUAL))
    return largest
