"""How far apart two arrays are, and how far they may be."""

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.shapes import ELEMENT_TYPES, kind_of
from hlo_lab.values.dtypes import Array, Value, dtype_of, element_type_of, widened

MOST_WORST = 5
_CHUNK = 2**14
"""Elements whose temporaries stay in the cache."""
_SAMPLE = 2**16
_DEFAULTS = {"f64": 1e-10, "c128": 1e-10, "f32": 1e-4, "c64": 1e-4, "f16": 4e-3, "bf16": 2e-2}


@dataclass(frozen=True)
class Tolerance:
    """How far a value may be from the expected one.

    An element agrees if `|actual - expected| <= atol + rtol * |expected|`. None stands for the
    element type's own bound.
    """

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for key in ("rtol", "atol"):
            value = getattr(self, key)
            if value is None:
                continue
            if not (isinstance(value, numbers.Real) and 0 <= value < 1e308):  # type: ignore[operator]
                raise HloLabError(f"{key}= takes a finite number from 0, or None, not {value!r}.")
            object.__setattr__(self, key, float(value))

    def of(self, element_type: str) -> tuple[float, float]:
        """The `rtol` and `atol` for an element type.

        An index is no nearer for being large, so integers have no `rtol`.
        """
        kind = kind_of(element_type)
        if kind not in ("float", "complex"):
            return 0.0, (self.atol or 0.0) if kind in ("signed", "unsigned") else 0.0
        rtol, atol = _default(element_type)
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol

    @property
    def is_given(self) -> bool:
        """Whether it has a bound of its own, which then holds as it is."""
        return self.rtol is not None or self.atol is not None

    def grown_to(self, expected: Array, actual: Array) -> "Tolerance":
        """The bounds from which a difference is visible: `atol` grows with magnitudes over 1."""
        rtol, atol = self._of_both(expected, actual)
        if self.is_given or not rtol:
            return Tolerance(rtol, atol)
        largest = max((_largest_finite(a) for _, a, _ in chunks(expected, expected)), default=0)
        return Tolerance(rtol, min(atol * max(largest, 1), 1e307))

    def scaled_to(self, expected: Array, actual: Array) -> "Tolerance":
        """The bounds where no noise is known: `atol` follows the values, and has no floor."""
        rtol, atol = self._of_both(expected, actual)
        if self.is_given or not rtol:
            return Tolerance(rtol, atol)
        return Tolerance(rtol, min(rtol * _magnitude(expected, actual), 1e307))

    def _of_both(self, expected: Array, actual: Array) -> tuple[float, float]:
        return max(self.of(element_type_of(x.dtype)) for x in (expected, actual))


class Element(NamedTuple):
    """One position at which two arrays differ."""

    position: tuple[int, ...]
    expected: complex
    actual: complex
    absolute: float
    agrees: bool
    over_noise: float = 0.0


@dataclass(frozen=True)
class Error:
    """How far an array is from the expected one.

    The largest errors are among the elements that are finite on both sides.
    """

    elements: int = 0
    mismatches: int = 0
    """Elements beyond the tolerance or the noise, with the NaN and infinity mismatches."""
    absolute: float = 0.0
    relative: float = 0.0
    """To the larger of the two magnitudes, so at most 2."""
    ulps: int = 0
    nan_mismatches: int = 0
    inf_mismatches: int = 0
    largest: float = 0.0
    """The largest finite magnitude of the expected values."""
    worst: tuple[Element, ...] = ()
    """First those beyond the noise, by how far, and then other mismatches, by absolute error."""
    incomparable: str = ""
    """Why no elements were compared: the real sizes or the types differ."""
    over_noise: float = 0.0
    """The largest error over noise, if a noise was given."""

    @property
    def equal(self) -> bool:
        """Whether the arrays agree within the tolerance."""
        return not (self.mismatches or self.incomparable)


class Gaps(NamedTuple):
    """For each element, its absolute error and whether that is beyond the tolerance."""

    absolute: Array
    """Infinite where only one side has this NaN or infinity, and 0 where both do."""
    beyond: Array


def gaps(expected: Array, actual: Array, tolerance: Tolerance) -> Gaps:
    """Compares two arrays of one shape and type, element by element."""
    rtol, atol = tolerance.of(element_type_of(expected.dtype))
    with np.errstate(all="ignore"):
        a, b = widened(expected), widened(actual)
        if a.dtype.kind in "biu":
            absolute = _distance(a, b).astype(np.float64)
            return Gaps(absolute, absolute > atol)
        finite = np.isfinite(a) & np.isfinite(b)
        same = _same(a.real, b.real) & _same(a.imag, b.imag) if a.dtype.kind == "c" else _same(a, b)
        absolute = np.where(same, 0.0, np.where(finite, np.abs(a - b), np.inf))
        return Gaps(absolute, ~same & ~(finite & (absolute <= atol + rtol * np.abs(a))))


@np.errstate(all="ignore")
def over_noise(expected: Array, actual: Array, noise: Array) -> Array:
    """Each element's error over its noise. It is 0 where the noise is infinite."""
    absolute = gaps(expected, actual, Tolerance()).absolute
    return np.where((absolute > 0) & (noise < np.inf), absolute / noise, 0.0)


def shared_nans(expected: Value, actual: Value) -> int:
    """How many elements are NaN on both sides."""
    if expected is None or actual is None or not _is_inexact(expected):
        return 0
    both = (np.isnan(a) & np.isnan(b) for _, a, b in chunks(expected, actual))
    return sum(int(np.count_nonzero(found)) for found in both)


def measure(
    expected: Value,
    actual: Value,
    tolerance: Tolerance,
    noise: Array | None = None,
    *,
    mixes_floats: bool = False,
) -> Error:
    """Compares two values. Both are at their real sizes, so padding is never compared.

    An element must also be within its `noise`, if that is given. With `mixes_floats`, the two may
    be floats of different types.
    """
    if expected is None or actual is None:
        return Error(incomparable="" if expected is actual else "only one is a token")
    are_alike = expected.dtype.name == actual.dtype.name or (
        mixes_floats and _kind(expected) == _kind(actual) and _is_inexact(actual)
    )
    if expected.shape != actual.shape or not are_alike:
        return Error(incomparable=f"{_shape(actual)} against {_shape(expected)}")
    noises = None if noise is None else noise.reshape(-1)
    parts = [
        _measure(*chunk, expected.shape, tolerance, noises) for chunk in chunks(expected, actual)
    ]
    worst = sorted(
        (x for part in parts for x in part.worst),
        key=lambda x: (-max(x.over_noise, 1), x.agrees, -x.absolute),
    )
    return Error(
        expected.size,
        sum(part.mismatches for part in parts),
        max((part.absolute for part in parts), default=0.0),
        max((part.relative for part in parts), default=0.0),
        max((part.ulps for part in parts), default=0),
        sum(part.nan_mismatches for part in parts),
        sum(part.inf_mismatches for part in parts),
        max((part.largest for part in parts), default=0.0),
        tuple(worst[:MOST_WORST]),
        over_noise=max((part.over_noise for part in parts), default=0.0),
    )


def are_identical(first: Iterable[Value], second: Iterable[Value]) -> bool:
    """Whether they hold the same values. One NaN is as good as another."""
    pairs = zip(first, second, strict=True)
    return all(measure(a, b, Tolerance(0, 0)).equal for a, b in pairs)


def chunks(first: Array, second: Array) -> Iterator[tuple[int, Array, Array]]:
    """Flat pieces with their offsets: widening a whole array would take many times its memory."""
    first, second = first.reshape(-1), second.reshape(-1)
    for start in range(0, first.size, _CHUNK):
        yield start, first[start : start + _CHUNK], second[start : start + _CHUNK]


def relative(expected: Array, actual: Array, absolute: Array) -> Array:
    """The error relative to the larger magnitude, for finite elements that differ."""
    scale = np.maximum(np.abs(widened(expected) * 1.0), np.abs(widened(actual) * 1.0))
    return np.asarray(np.minimum(absolute / scale, 2.0))


def ulps(expected: Array, actual: Array) -> Array:
    """How many values of their type lie from one to the other. For finite elements."""
    if expected.dtype != actual.dtype:
        narrower = min(expected.dtype, actual.dtype, key=lambda dtype: dtype.itemsize)
        return ulps(*(widened(x).astype(narrower) for x in (expected, actual)))
    if expected.dtype.kind == "c":
        return np.maximum(ulps(expected.real, actual.real), ulps(expected.imag, actual.imag))
    return _distance(_ordinals(expected), _ordinals(actual))


@np.errstate(all="ignore")
def _measure(
    start: int,
    expected: Array,
    actual: Array,
    shape: tuple[int, ...],
    tolerance: Tolerance,
    noise: Array | None,
) -> Error:
    largest = _largest_finite(expected)
    if expected.dtype == actual.dtype and expected.tobytes() == actual.tobytes():
        return Error(largest=largest)
    a, b = widened(expected), widened(actual)
    absolute, beyond = gaps(expected, actual, tolerance)
    ratios = np.zeros(a.size)
    if noise is not None:
        ratios = over_noise(expected, actual, noise[start : start + a.size])
    is_wrong = ratios > 1
    beyond = beyond | is_wrong
    finite = np.isfinite(a) & np.isfinite(b)
    unlike = finite & (absolute > 0)
    nans = int((beyond & (np.isnan(a) | np.isnan(b))).sum())
    ranked = [
        *_largest(ratios, is_wrong),
        *_largest(absolute, beyond & ~is_wrong),
        *_largest(absolute, unlike & ~beyond),
    ]
    worst = (
        Element(
            tuple(map(int, np.unravel_index(start + n, shape))),
            a[n].item(),
            b[n].item(),
            float(absolute[n]),
            not beyond[n],
            float(ratios[n]),
        )
        for n in ranked[:MOST_WORST]
    )
    return Error(
        mismatches=int(beyond.sum()),
        absolute=float(absolute[unlike].max(initial=0)),
        relative=float(relative(a[unlike], b[unlike], absolute[unlike]).max(initial=0)),
        ulps=int(ulps(expected[unlike], actual[unlike]).max(initial=0)),
        nan_mismatches=nans,
        inf_mismatches=int((beyond & ~finite).sum()) - nans,
        largest=largest,
        worst=tuple(worst),
        over_noise=float(ratios.max()),
    )


def _largest_finite(x: Array) -> float:
    with np.errstate(invalid="ignore"):
        sizes = np.abs(widened(x) * 1.0)
    return float(sizes[np.isfinite(sizes)].max(initial=0))


@np.errstate(all="ignore")
def _magnitude(expected: Array, actual: Array) -> float:
    """The usual size of an array's elements. A mask of -1e30 among them does not set it."""
    if expected.shape != actual.shape:
        return 0.0
    every = 1 + expected.size // _SAMPLE
    a, b = (widened(x.reshape(-1)[::every]) for x in (expected, actual))
    sizes = np.abs(a)
    counts = np.isfinite(sizes) & (sizes > 0)
    if not counts.any():
        return 0.0
    differing = sizes[counts & (a != b)]
    usual = float(np.median(differing)) if differing.size else 0.0
    return max(usual, float(np.quantile(sizes[counts], 0.25)))


def _kind(x: Array) -> str | None:
    return kind_of(element_type_of(x.dtype))


def _is_inexact(x: Array) -> bool:
    return _kind(x) in ("float", "complex")


def _largest(values: Array, among: Array) -> list[int]:
    places = np.flatnonzero(among)
    if places.size > MOST_WORST:
        least = np.partition(values[places], -MOST_WORST)[-MOST_WORST]
        places = places[values[places] >= least]
    return list(places[np.argsort(-values[places], kind="stable")[:MOST_WORST]])


def _same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def _distance(a: Array, b: Array) -> Array:
    """Exact for all 64-bit integers, whose difference may fit only an unsigned one."""
    return np.asarray(np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64))


def _ordinals(array: Array) -> Array:
    """Integers in the order of the values, with neighbours 1 apart and both zeros alike."""
    element_type = element_type_of(array.dtype)
    if kind_of(element_type) != "float":
        return widened(array)
    if array.itemsize == 1:
        return np.asarray(np.searchsorted(_all_values(element_type), widened(array)))
    bits = array.view(f"i{array.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & (2 ** (8 * array.itemsize - 1) - 1)), bits)


@cache
def _all_values(element_type: str) -> Array:
    patterns = np.arange(2 ** ELEMENT_TYPES[element_type].bits, dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = widened(patterns.view(dtype_of(element_type)))
    return np.unique(values[np.isfinite(values)])


def _default(element_type: str) -> tuple[float, float]:
    if element_type in _DEFAULTS:
        return _DEFAULTS[element_type], _DEFAULTS[element_type]
    # A float of 8 bits or fewer may be one step off.
    values = _all_values(element_type)
    return float(values[values > 1][0] - 1), float(values[values > 0][0])


def _shape(array: Array) -> str:
    return f"{element_type_of(array.dtype)}[{','.join(map(str, array.shape))}]"
