"""Elementwise arithmetic on numbers of any kind."""

from fractions import Fraction
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ArrayShape, Shape
from hlo_lab.ops.example import Example
from hlo_lab.ops.numerics import extreme, joined, native, quotient, type_info, wide
from hlo_lab.ops.op import Family, define
from hlo_lab.ops.pointwise import Binary, Pointwise, Unary, binary, common_dimensions, unary
from hlo_lab.ops.rules import (
    ANY,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMBER,
    Kinds,
    array,
    require_kind,
    require_same_type,
    require_shape,
)
from hlo_lab.values.dtypes import Array

_SIGNED: Kinds = ("signed", *INEXACT)
_PARTS = {"c64": "f32", "c128": "f64"}


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind == "c":
        return quotient(wide(x), wide(y))
    if x.dtype.kind == "f":
        return x / y
    # XLA truncates toward zero, and sets every bit where it divides by zero. NumPy floors.
    safe = np.where(y == 0, 1, y)
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, safe)) // safe)


def _remainder(x: Array, y: Array) -> Any:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _multiply(x: Array, y: Array) -> Any:
    if x.dtype.kind != "c":
        return x * y
    x, y = wide(x), wide(y)
    return joined(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind in "fc":
        # NumPy has 1 to the power NaN as 1 for real numbers only.
        return np.where(x == 1, x, np.power(wide(x), wide(y)))
    # A negative power of an integer truncates to 0, unless the integer is 1 or -1.
    result = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, result)


def _sign(x: Array) -> Any:
    return np.where(x == 0, x, x / np.abs(x) if x.dtype.kind == "c" else np.sign(x))


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _maximum(x: Array, y: Array) -> Array:
    return extreme(x, y, largest=True)


def _minimum(x: Array, y: Array) -> Array:
    return extreme(x, y, largest=False)


binary(
    "add", ANY, np.add, "Adds. Integers wrap around.", [1, 2], [3, 4], [4, 6], formula="{0} + {1}"
)
binary(
    "subtract",
    NUMBER,
    np.subtract,
    "The first minus the second.",
    [5, 2],
    [3, 4],
    [2, -2],
    formula="{0} - {1}",
)
binary(
    "multiply",
    ANY,
    _multiply,
    "Multiplies. Integers wrap around.",
    [2, 3],
    [4, 5],
    [8, 15],
    formula="{0} × {1}",
)
binary(
    "divide",
    NUMBER,
    _divide,
    "Divides. Integers round toward 0.",
    [1, 6],
    [4, 3],
    [0.25, 2],
    formula="{0} / {1}",
)
binary(
    "power",
    NUMBER,
    _power,
    "The first to the power of the second.",
    [2, 9],
    [3, 0.5],
    [8, 3],
    formula="{0} ** {1}",
    is_transcendental=True,
)
binary("maximum", ANY, _maximum, "The larger, or NaN if either is.", [1, 5], [3, 2], [3, 5])
binary("minimum", ANY, _minimum, "The smaller, or NaN if either is.", [1, 5], [3, 2], [1, 2])
binary(
    "remainder",
    (*INTEGER, *FLOAT),
    _remainder,
    "What is left after dividing. It has the sign of the first operand, unlike Python's `%`.",
    *([7, -7], [3, 3], [1, -1]),
)
unary("negate", NUMBER, np.negative, "Changes the sign.", [1, -2], [-1, 2], formula="-{0}")
unary("sign", _SIGNED, _sign, "-1, 0 or 1; NaN for NaN.", [-3, 0, 2], [-1, 0, 1])
unary("floor", FLOAT, np.floor, "Rounds down.", [1.5, -1.5], [1, -2])
unary("ceil", FLOAT, np.ceil, "Rounds up.", [1.5, -1.5], [2, -1])
unary("round-nearest-even", FLOAT, np.rint, "Rounds, halves to even.", [2.5, 3.5], [2, 4])
unary("round-nearest-afz", FLOAT, _round_away, "Rounds, halves away from 0.", [2.5, -0.5], [3, -1])


@define("fma", family=Family.ELEMENTWISE)
class Fma(Pointwise):
    """Multiplies the first two operands, adds the third, and rounds once."""

    formula = "{0} × {1} + {2}"
    examples = (Example("f32[2] fma(x, y, z)", x=[2, 3], y=[4, 5], z=[1, 1], gives=[9, 16]),)

    def infer(self, x: ArrayShape, y: ArrayShape, z: ArrayShape) -> Shape:
        require_same_type(x, y, z)
        require_kind(x, NUMBER)
        return array(x.element_type, common_dimensions(x, y, z))

    def evaluate(self, x: Array, y: Array, z: Array) -> Any:
        if x.dtype != np.float64:
            return wide(x) * wide(y) + wide(z)
        return np.vectorize(_exact_fma, [np.float64])(x, y, z)


def _exact_fma(x: float, y: float, z: float) -> float:
    """NumPy has no type that holds the product of two float64."""
    try:
        return float(Fraction(x) * Fraction(y) + Fraction(z)) or (0.0 if x * y + z else x * y + z)
    except (OverflowError, ValueError):
        return z if np.isfinite([x, y]).all() and np.isinf(z) else x * y + z


@define("mulhi", family=Family.ELEMENTWISE)
class Mulhi(Binary):
    """The upper half of the bits of an integer product."""

    kinds = INTEGER
    examples = (Example("s32[2] mulhi(x, y)", x=[1 << 30, -1], y=[16, 5], gives=[4, -1]),)

    def evaluate(self, x: Array, y: Array) -> Any:
        bits = type_info(x.dtype).bits
        if bits < 64:
            return (wide(x) * wide(y)) >> bits
        return np.array((x.astype(object) * y.astype(object)) >> bits, x.dtype)


class _ToReal(Unary):
    """A unary op that gives a real number for a complex one."""

    def infer(self, x: ArrayShape) -> Shape:
        require_kind(x, self.kinds)
        return array(_PARTS.get(x.element_type, x.element_type), x.dimensions)


@define("abs", family=Family.ELEMENTWISE)
class Abs(_ToReal):
    """The magnitude. The lowest integer has no positive counterpart, and stays as it is."""

    kinds = _SIGNED
    examples = (Example("s8[3] abs(x)", x=[-3, 4, -128], gives=[3, 4, -128]),)

    def evaluate(self, x: Array) -> Any:
        return np.abs(wide(x) if x.dtype.kind == "c" else native(x))


@define("real", family=Family.ELEMENTWISE)
class Real(_ToReal):
    """The real part."""

    kinds = INEXACT
    examples = (Example("f32[1] real(x)", x=("c64", [1 + 2j]), gives=[1]),)

    def evaluate(self, x: Array) -> Any:
        return native(x).real


@define("imag", family=Family.ELEMENTWISE)
class Imag(_ToReal):
    """The imaginary part; 0 for a real number."""

    kinds = INEXACT
    examples = (Example("f32[1] imag(x)", x=("c64", [1 + 2j]), gives=[2]),)

    def evaluate(self, x: Array) -> Any:
        return native(x).imag


@define("complex", family=Family.ELEMENTWISE)
class Complex(Pointwise):
    """Joins real and imaginary parts."""

    formula = "{0} + i × {1}"
    examples = (Example("c64[1] complex(x, y)", x=("f32", [1]), y=("f32", [2]), gives=[1 + 2j]),)

    def infer(self, x: ArrayShape, y: ArrayShape) -> Shape:
        require_same_type(x, y)
        if x.element_type != "f64":
            require_shape(x, array("f32", x.dimensions), "each part, or the same in f64,")
        return array("c64" if x.element_type == "f32" else "c128", common_dimensions(x, y))

    def evaluate(self, x: Array, y: Array) -> Array:
        return joined(x, y)


@define("is-finite", family=Family.ELEMENTWISE)
class IsFinite(Pointwise):
    """Whether a number is neither infinite nor NaN."""

    examples = (Example("pred[2] is-finite(x)", x=("f32", [1, np.inf]), gives=[True, False]),)

    def infer(self, x: ArrayShape) -> Shape:
        require_kind(x, FLOAT)
        return array("pred", x.dimensions)

    def evaluate(self, x: Array) -> Any:
        return np.isfinite(native(x))
