"""The float types whose rounding is modelled, and how a float64 is rounded to one at random."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from hlo_lab.ops.choices import epsilon
from hlo_lab.ops.numerics import wide
from hlo_lab.values.dtypes import Array

_CHUNK = 2**14
"""Elements whose temporaries stay in the cache."""
_FLOAT64_MANTISSA = 52
_SHORT = 20
"""A float64 that ends in so many zero bits is taken to be an exact result."""


@dataclass(frozen=True)
class Format:
    """The precision and the range of a float type."""

    mantissa: int
    """Its stored bits."""
    tiny: float
    """The least number that is not subnormal."""
    largest: float
    slack: int = 0
    """The bits by which errors are overstated, where the type has precision to spare."""
    flushes: bool = True
    """Whether backends may take its subnormals for zero."""

    @cached_property
    def ulp(self) -> float:
        """The unit in the last place of 1."""
        return 2.0**-self.mantissa

    @cached_property
    def error(self) -> float:
        """The relative error that one rounding is given."""
        return self.ulp * 2.0**self.slack

    @cached_property
    def is_narrow(self) -> bool:
        """Whether backends compute in f32 in its place, and round only where they store."""
        return self.mantissa < F32.mantissa

    @cached_property
    def lost_bits(self) -> np.uint64:
        """The bits of a float64 that are all zero if this type holds the value."""
        return np.uint64(2 ** (_FLOAT64_MANTISSA - self.mantissa or _SHORT) - 1)

    @cached_property
    def random_bits(self) -> tuple[np.uint64, np.uint64]:
        """The bits of a float64 that a rounding replaces, and how many are above them."""
        dropped = _FLOAT64_MANTISSA - self.mantissa + self.slack
        return np.uint64(2**dropped - 1), np.uint64(64 - dropped)


F32 = Format(23, 2.0**-126, 3.4028235677973366e38, slack=2)
F64 = Format(52, 2.0**-1022, np.inf, slack=5)
# A float of 8 bits or fewer is quantisation that the program asks for, so it is not here.
FORMATS = {
    "bf16": Format(7, 2.0**-126, 3.39617752923046e38),
    "f16": Format(10, 2.0**-14, 65520.0, flushes=False),
    "f32": F32,
    "c64": F32,
    "f64": F64,
    "c128": F64,
}


@cache
def quantum(dtype: np.dtype[Any]) -> float:
    """The step above 1 in a float of 8 bits or fewer, and 0 for any other type."""
    return epsilon(dtype) if dtype.itemsize == 1 else 0.0


def is_wide(value: Any) -> bool:
    """Whether a value is an array of float64 or complex128."""
    return isinstance(value, np.ndarray) and value.dtype.char in "dD"


def as_floats(x: Array) -> Array:
    """The values of an array of any type, as float64 or complex128."""
    return x if is_wide(x) else np.asarray(wide(x) * 1.0)


def parts(x: Array) -> Array:
    """The numbers in a wide array as a vector of float64, with two for a complex one."""
    return np.ascontiguousarray(x).reshape(-1).view(np.float64)


def hashed(x: Array, key: np.uint64) -> Array:
    """A number from -1 to 1 for each float64. It is the same for equal magnitudes."""
    return (parts(x).view(np.uint64) * key).view(np.int64).reshape(x.shape) * 2.0**-63


def rounded(x: Array, to: Format, key: np.uint64) -> Array:
    """Moves each value to a random place between its two neighbours in a format.

    A value that the format holds stays, and none crosses a power of two, as in true rounding. The
    place is a hash of the value, so a value that is computed twice is rounded alike.
    """
    (mask, shift), lost = to.random_bits, to.lost_bits
    bits = parts(x).view(np.uint64)
    moved = bits * key
    for start in range(0, bits.size, _CHUNK):
        old, new = bits[start : start + _CHUNK], moved[start : start + _CHUNK]
        new >>= shift
        new -= old & mask
        new *= (old & lost) != 0
        new += old
    result = moved.view(np.float64)
    if not to.flushes and (is_subnormal := np.abs(result) < to.tiny).any():
        small, step = result[is_subnormal], to.tiny * to.ulp
        cell = np.floor(np.abs(small) / step)
        place = np.copysign((cell + np.abs(hashed(small, key))) * step, small)
        result[is_subnormal] = np.where(cell * step == np.abs(small), small, place)
    return result.view(x.dtype).reshape(x.shape)


def truncated(x: Array, to: Format) -> Array:
    """Each value without the bits that a format lacks."""
    return (parts(x).view(np.uint64) & ~to.lost_bits).view(x.dtype).reshape(x.shape)


def in_range(x: Array, to: Format) -> Array:
    """The values with subnormals flushed and overflows infinite, or `x` itself if it has none."""
    numbers = parts(x)
    sizes = np.abs(numbers)
    # What is just above the least may be below it after other rounding.
    least = 2 * to.tiny if to.flushes else to.tiny * to.ulp / 2
    if not sizes.size or (least <= sizes.min() and sizes.max() < to.largest):
        return x
    is_large = (sizes >= to.largest) & (sizes < np.inf)
    is_small = (sizes < least) & (sizes > 0)
    if not (is_large.any() or is_small.any()):
        return x
    limited = np.where(is_large, np.inf, np.where(is_small, 0, sizes))
    return np.asarray(np.copysign(limited, numbers)).view(x.dtype).reshape(x.shape)
