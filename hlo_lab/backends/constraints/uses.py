"""The operands for which not every value will do."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from hlo_lab.backends.constraints.places import RESHAPES, Place
from hlo_lab.ir.shapes import kind_of

# What one use asks of a value.


class Use(IntEnum):
    """Where two cannot both be met, the earlier wins."""

    LOOP = 0
    SIZE = 1
    INDEX = 2
    DOMAIN = 3


@dataclass(frozen=True)
class Need:
    use: Use
    low: float
    high: float = math.inf
    """Like `low`, it is included."""
    columns: tuple[int, ...] = ()
    """For index vectors along the last axis, the highest value of each entry."""
    bound: int | None = None
    """For the size of a dynamic dimension, its bound."""
    is_sorted: bool = False
    is_definite: bool = False

    def within(self, low: float, high: float) -> "Need":
        """The same use, of a value from which this one is computed."""
        return replace(self, low=low, high=high, columns=(), bound=None)


def combined(needs: Iterable[Need]) -> Need:
    total, *others = sorted(needs, key=lambda each: (each.use, -each.high, each.low))
    for each in others:
        low, high = max(total.low, each.low), min(total.high, each.high)
        if low <= high:
            bounds = [x.bound for x in (total, each) if x.bound is not None]
            total = Need(
                total.use,
                low,
                high,
                total.columns if total.columns == each.columns else (),
                min(bounds, default=None),
                total.is_sorted or each.is_sorted,
                total.is_definite or each.is_definite,
            )
    return total


Asks = Iterator[tuple[Place, Need]]


def _starts(place: Place) -> Asks:
    x, *rest = place.operands
    sizes = (place if place.opcode == "dynamic-slice" else rest.pop(0)).shape.dimensions
    for start, room, size in zip(rest, x.shape.dimensions, sizes, strict=True):
        yield start, Need(Use.INDEX, 0, room - size)


def _vectors(place: Place, indices: Place, highs: list[int]) -> Asks:
    attributes = place.instruction.attributes
    is_last = attributes.integer("index_vector_dim") == indices.shape.rank - 1
    columns = tuple(highs) if is_last and highs[1:] else ()
    is_sorted = attributes.get("indices_are_sorted") == "true"
    yield indices, Need(Use.INDEX, 0, min(highs, default=0), columns, is_sorted=is_sorted)


def _axes(place: Place, key: str) -> tuple[int, ...]:
    return place.instruction.attributes.integers(key) or ()


def _gather(place: Place) -> Asks:
    x, indices = place.operands
    room, sizes = x.shape.dimensions, _axes(place, "slice_sizes")
    return _vectors(place, indices, [room[n] - sizes[n] for n in _axes(place, "start_index_map")])


def _scatter(place: Place) -> Asks:
    operands = place.operands
    room, updates = operands[0].shape.dimensions, operands[-1].shape.dimensions
    absent = _axes(place, "inserted_window_dims") + _axes(place, "input_batching_dims")
    kept = [axis for axis in range(len(room)) if axis not in absent]
    sizes = dict(zip(kept, (updates[n] for n in _axes(place, "update_window_dims")), strict=True))
    highs = [room[n] - sizes.get(n, 1) for n in _axes(place, "scatter_dims_to_operand_dims")]
    return _vectors(place, operands[len(operands) // 2], highs)


def _size(bound: int) -> Need:
    return Need(Use.SIZE, min(1, bound), bound, bound=bound)


def _set_size(place: Place) -> Asks:
    yield place.operands[1], _size(place.shape.dimensions[_axes(place, "dimensions")[0]])


def _all_sizes(place: Place) -> Asks:
    shape = place.shape
    for axis, (size, bound) in enumerate(zip(place.operands[1:], shape.dimensions, strict=True)):
        yield size, _size(bound) if axis in shape.dynamic else Need(Use.SIZE, bound, bound)


def _groups(place: Place) -> Asks:
    x, _, sizes = place.operands
    rows = x.shape.dimensions[_axes(place, "lhs_ragged_dims")[0]]
    yield sizes, Need(Use.SIZE, 0, rows // max(sizes.shape.dimensions[-1], 1))


def _branch(place: Place) -> Asks:
    yield place.operands[0], Need(Use.INDEX, 0, len(place.operands) - 2)


def _one_hot(place: Place) -> Asks:
    if place.instruction.attributes.get("direction") == "EQ":
        for label, other in (place.operands, place.operands[::-1]):
            if (classes := other.source(*RESHAPES)).opcode == "iota":
                width = classes.shape.dimensions[_axes(classes, "iota_dimension")[0]]
                yield label, Need(Use.INDEX, 0, width - 1)


def _divisor(place: Place) -> Asks:
    if kind_of(place.shape.element_type) in ("signed", "unsigned"):
        yield place.operands[1], Need(Use.DOMAIN, 1)


def _positive(place: Place) -> Asks:
    if kind_of(place.shape.element_type) == "float":
        yield place.operands[0], Need(Use.DOMAIN, 0)


def _definite(place: Place) -> Asks:
    for matrix in [each for each in place.operands if each.shape.rank][:1]:
        yield matrix, Need(Use.DOMAIN, 0, is_definite=True)


def _call(place: Place) -> Asks:
    target = place.instruction.custom_call_target
    if "potrf" in target or target == "__cusolver$cholesky":
        return _definite(place)
    return _all_sizes(place) if target == "SliceToDynamic" else iter(())


ASKS: dict[str, Callable[[Place], Asks]] = {
    "dynamic-slice": _starts,
    "dynamic-update-slice": _starts,
    "gather": _gather,
    "scatter": _scatter,
    "set-dimension-size": _set_size,
    "dynamic-reshape": _all_sizes,
    "ragged-dot": _groups,
    "conditional": _branch,
    "compare": _one_hot,
    "divide": _divisor,
    "remainder": _divisor,
    "cholesky": _definite,
    "custom-call": _call,
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log-plus-one"), _positive),
}
