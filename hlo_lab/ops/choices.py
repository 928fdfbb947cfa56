"""How an op says that XLA promises no single result for the values that it got."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import Shape
from hlo_lab.ops.numerics import converted, type_info, wide
from hlo_lab.values.dtypes import Array, dtype_of, float_info

Known = Callable[[int], Array | None]
"""For the number of an operand, the one value of all its elements, if that is a constant."""
Permits = Callable[[int, Array], Any]
"""Given the number of a leaf and any value for it, a mask of the elements that may be right."""

_PROBES = 256


class Freedom(Flag):
    """How the permitted results of an op are related."""

    ANY = auto()
    """In no way that a few samples could show."""
    GENERATOR = auto()
    """They are the bits of other generators. A backend takes the same one throughout."""
    ORDER = auto()
    """They have the same elements, in another order."""
    BASIS = auto()
    """They are other factors of the same matrix."""
    PHASE = auto()
    """Their vectors differ by a sign or a phase."""


@dataclass(frozen=True)
class Choice:
    """One thing that a backend may decide by itself, in one run of an op."""

    kind: str
    """The end of the finding's code."""
    what: str
    """What is left open, as the rest of a sentence about the instruction."""
    advice: str
    open: Sequence[Any]
    """For the leading leaves of the result, a mask of the elements that it affects.

    With integers, each positive number stands for one vector or one group of ties, and -1 for an
    open element that is in neither.
    """
    freedom: Freedom = Freedom.ANY
    other: Sequence[Array] = ()
    """The leading leaves of another permitted result. That of an op's last choice is used."""
    permits: Permits | None = None


@dataclass
class Draw:
    """Decides which other result an op gives. Two samples are taken, which differ in `sample`."""

    sample: int
    random: np.random.Generator
    _turn: int = 0

    def signs(self, number: int) -> Array:
        """Signs for a matrix's vectors.

        Each sign, each product of two neighbours and the product of all is -1 in some sample.
        """
        self._turn += 1
        codes = (np.arange(number) + self._turn) % 3 + 1
        if number and not np.bitwise_xor.reduce(codes):
            codes[-1] = codes[-1] % 3 + 1
        return np.where(codes >> self.sample & 1, -1.0, 1.0)

    def phases(self, number: int, dtype: np.dtype[Any]) -> Array:
        """Factors of magnitude 1 for a matrix's vectors, which are complex if the type is."""
        signs = self.signs(number)
        return (
            signs * np.exp(1j * self.random.uniform(-1, 1, number)) if dtype.kind == "c" else signs
        )


def epsilon(dtype: np.dtype[Any]) -> float:
    """The gap between 1 and the next value of a type, or 0 if it is exact."""
    is_exact = type_info(dtype).kind not in ("float", "complex")
    return 0.0 if is_exact else float(float_info(dtype).eps)


def differs(x: Array, y: Array, slack: Any = 0) -> Array:
    """Where two arrays are further apart than `slack`. One NaN is as good as another."""
    x, y = wide(np.asarray(x)), wide(np.asarray(y))
    if x.dtype.kind not in "fc":
        return np.asarray(x != y)
    is_near = np.isfinite(x) & np.isfinite(y) & (np.abs(x - y) <= slack)
    return np.asarray(~(is_near | (x == y) | (np.isnan(x) & np.isnan(y))))


def probes(shapes: Sequence[Shape], seed: int, *, special: bool = False) -> list[Array]:
    """For each scalar shape, a vector of small values that often tie, to try a computation on.

    With `special`, floats are also NaN, infinite and -0.
    """
    random, found = np.random.default_rng(seed), []
    for shape in shapes:
        dtype = dtype_of(next(shape.leaves()).element_type)
        pool = [-2.0, 0.0, 1.0, 3.0, 100.0]
        if special and type_info(dtype).kind == "float":
            pool += [np.nan, np.inf, -0.0]
        found.append(converted(random.choice(pool, _PROBES), dtype))
    return found


def with_nans(x: Array, sign: int) -> Array:
    """The same array with another permitted NaN, of this sign, in the place of each NaN."""
    if type_info(x.dtype).kind != "float":
        return x
    nan = np.array(-1 if sign < 0 else 2**63 - 1).view(np.float64)
    return np.where(np.isnan(wide(x)), nan.astype(x.dtype), x)
