"""What counts as the same difference, when a module has been cut or compiled otherwise."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.result import Run
from hlo_lab.tools.compare.verdict import Cell
from hlo_lab.values.convert import leaves_of
from hlo_lab.values.dtypes import Array, Value, element_type_of, widened
from hlo_lab.values.tolerance import Error, Tolerance, chunks, gaps, measure, over_noise

HIGHEST_BAR = 30.0
UNEQUAL = 1e30
"""The excess of finite values that had to be equal. Only a NaN or an infinity has more."""

Unit = Tolerance | Array
"""How far apart two arrays may be: a tolerance, or the noise of each element."""
Output = tuple[int, int]
"""A device, and the number of an output."""


class Reading(NamedTuple):
    """How two values of an instruction differ."""

    error: Error
    """Of the array that is furthest out, where the values have several."""
    size: float
    """In tolerances: up to 1, the values agree. Infinite for a NaN or an infinity on one side."""


@dataclass(frozen=True)
class Symptom:
    """A difference between two runs. Up to a size of 1, two values agree."""

    tolerance: Tolerance
    """Scaled to its values, it is the unit of whatever has no other."""
    bar: float
    """The size from which it counts as present. Lesser errors stay below."""
    is_nonfinite: bool = False
    """Whether it is a NaN or an infinity on one side only. Nothing else then counts."""
    masks: Mapping[int, Array | None] | None = None
    """The elements that differ, by output. None stands for all."""
    is_direct: bool = False
    """Whether any value that differs counts, whatever becomes of it."""
    units: Mapping[Output, Unit] = field(default_factory=dict)
    baseline: Run | None = None
    """The first side's run, in which the symptom was seen."""
    target: str | None = None
    """The instruction whose value has it, if that is not the root."""

    @classmethod
    def between(cls, first: Run, second: Run, tolerance: Tolerance) -> Symptom:
        """The symptom of two runs whose noise is not known."""
        units = {output: tolerance.scaled_to(a, b) for output, a, b in _pairs(first, second)}
        return cls._beyond(first, second, tolerance, units)

    @classmethod
    def of(cls, cells: Sequence[Cell], tolerance: Tolerance) -> Symptom:
        """The symptom of some cells of one side: a mismatch is measured in its noise."""
        units, cell = {(x.device, x.output): _unit_of(x) for x in cells}, cells[0]
        assert cell.side.run
        found = cls._beyond(cell.baseline, cell.side.run, tolerance, units)
        if cell.verdict == "rounding" and not found.is_nonfinite:
            # Which elements it spoils is a matter of chance.
            return replace(found, masks=dict.fromkeys(found.masks or ()))
        return found

    @classmethod
    def _beyond(
        cls, first: Run, second: Run, tolerance: Tolerance, units: Mapping[Output, Unit]
    ) -> Symptom:
        masks: dict[int, Array | None] = {}
        for (device, number), a, b in _pairs(first, second):
            if (unit := units.get((device, number))) is None:
                continue
            if a.shape != b.shape:
                masks[number] = None
                continue
            if isinstance(unit, Tolerance):
                beyond = gaps(a, b, unit).beyond
            else:
                beyond = over_noise(a, b, unit) > 1
            if beyond.any():
                old = masks.get(number, beyond)
                masks[number] = None if old is None or old.shape != a.shape else old | beyond
        found = cls(tolerance, 1, masks=masks, units=units, baseline=first)
        size = found.size(first, second)
        return replace(found, bar=min(math.sqrt(size), HIGHEST_BAR), is_nonfinite=math.isinf(size))

    @property
    def is_beyond_noise(self) -> bool:
        """Whether it is measured in noise, so that no rounding is enough for it."""
        return not all(isinstance(unit, Tolerance) for unit in self.units.values())

    def size(self, first: Run, second: Run) -> float:
        """The largest error between two runs, where the symptom has one."""
        size = 0.0
        for output, a, b in _pairs(first, second):
            is_watched = self.masks is None or output[1] in self.masks
            if is_watched and (output in self.units or not self.units):
                unit, mask = (
                    self.units.get(output, self.tolerance),
                    (self.masks or {}).get(output[1]),
                )
                size = max(size, _excess(a, b, unit, mask))
        return 0.0 if self.is_nonfinite and math.isfinite(size) else size

    def shows(self, first: Run, second: Run) -> bool:
        """Whether two runs have the symptom."""
        return self.size(first, second) > self.bar


def excess(first: object, second: object, tolerance: Tolerance) -> float:
    """The largest error between two values of an instruction, in tolerances."""
    pairs = zip(leaves_of(first), leaves_of(second), strict=False)
    return max((_excess(a, b, tolerance) for a, b in pairs), default=0.0)


def reading(
    first: object, second: object, tolerance: Tolerance, *, has_floor: bool = False
) -> Reading:
    """Measures how two values of an instruction differ.

    With `has_floor`, small values agree, as they do when a comparison asks what is visible.
    """
    fitted = tolerance.grown_to if has_floor else tolerance.scaled_to
    largest: tuple[float, Value, Value, Tolerance] | None = None
    for a, b in zip(leaves_of(first), leaves_of(second), strict=False):
        unit = tolerance if a is None or b is None or _are_same(a, b) else fitted(a, b)
        size = _excess(a, b, unit)
        if not largest or size > largest[0]:
            largest = size, a, b, unit
    return Reading(measure(*largest[1:]), largest[0]) if largest else Reading(Error(), 0.0)


def _unit_of(cell: Cell) -> Unit:
    if cell.noise is None:
        return cell.tolerance
    if cell.verdict == "mismatch":
        return cell.noise
    # Rounding that is visible. One large element would make the rest of it seem slight.
    bounds = (x.of(cell.element_type) for x in (Tolerance(), Tolerance().scaled_to(*cell.arrays)))
    return Tolerance(*max(bounds))


def _pairs(first: Run, second: Run) -> Iterator[tuple[Output, Array, Array]]:
    for device, rows in enumerate(zip(first.per_device, second.per_device, strict=False)):
        for number, (a, b) in enumerate(zip(*rows, strict=False)):
            if a is not None and b is not None:
                yield (device, number), a, b


def _are_same(a: Value, b: Value) -> bool:
    if a is b or a is None or b is None:
        return True
    return a.shape == b.shape and all(x.tobytes() == y.tobytes() for _, x, y in chunks(a, b))


@np.errstate(all="ignore")
def _excess(a: Value, b: Value, unit: Unit, mask: Array | None = None) -> float:
    if a is None or b is None or _are_same(a, b):
        return 0.0
    if a.shape != b.shape or not (isinstance(unit, Tolerance) or unit.shape == a.shape):
        return UNEQUAL
    if isinstance(unit, Tolerance):
        unit = unit.scaled_to(a, b)
    if mask is not None and mask.shape == a.shape:
        a, b, unit = a[mask], b[mask], unit if isinstance(unit, Tolerance) else unit[mask]
    largest = 0.0
    for start, ours, theirs in chunks(a, b):
        if isinstance(unit, Tolerance):
            rtol, atol = unit.of(element_type_of(a.dtype))
            sizes = np.abs(widened(ours) * 1.0)
            allowed = atol + rtol * np.where(np.isfinite(sizes), sizes, 0)
        else:
            allowed = unit.reshape(-1)[start : start + ours.size]
        absolute = gaps(ours, theirs, Tolerance()).absolute
        counts = (absolute > 0) & (allowed < np.inf)
        if np.isinf(absolute[counts]).any():
            return math.inf
        ratio = float((absolute[counts] / allowed[counts]).max(initial=0))
        largest = max(largest, min(ratio, UNEQUAL))
    return largest
