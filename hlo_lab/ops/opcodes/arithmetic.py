"""Elementwise arithmetic on numbers of any kind, and the transcendental functions."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ArrayShape, Shape, kind_of
from hlo_lab.ops.choices import Choice, Draw, Known
from hlo_lab.ops.numerics import extreme, joined, native, quotient, type_info, wide
from hlo_lab.ops.op import Example, Family, Machine, Op, define
from hlo_lab.ops.pointwise import (
    Binary,
    Pointwise,
    Unary,
    common_dimensions,
    kernel_of,
    pointwise,
    taint_unless,
)
from hlo_lab.ops.rounding import Decides, Rounds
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
from hlo_lab.values.dtypes import Array, integer_range

_SIGNED: Kinds = ("signed", *INEXACT)
_PARTS = {"c64": "f32", "c128": "f64"}

_rounded_kernel = partial(kernel_of, rounds=Rounds.ONCE)
_function = partial(pointwise, is_transcendental=True, rounds=Rounds.APPROXIMATELY)
_function_kernel = partial(kernel_of, is_transcendental=True, rounds=Rounds.APPROXIMATELY)
_bounded = partial(_function, decides=Decides.AT_AN_EDGE)
_bounded_kernel = partial(_function_kernel, decides=Decides.AT_AN_EDGE)
_step = partial(pointwise, decides=Decides.BY_STEPS)


@_rounded_kernel("add", ANY, [1, 2], [3, 4], [4, 6], formula="{0} + {1}")
def _add(x: Array, y: Array) -> Any:
    """Adds. Integers wrap around."""
    return x + y


@_rounded_kernel("subtract", NUMBER, [5, 2], [3, 4], [2, -2], formula="{0} - {1}")
def _subtract(x: Array, y: Array) -> Any:
    """The first minus the second."""
    return x - y


def _may_overflow(op: Op, machine: Machine, known: Known) -> bool:
    if kind_of(op.operands[1].element_type) not in INTEGER:
        return False
    return (divisor := known(1)) is None or int(divisor) in (0, -1)


def _overflows(
    op: Op, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
) -> Iterator[Choice]:
    x, y = map(wide, arrays)
    least, _ = integer_range(op.operands[0].element_type)
    what = "divides an integer by 0, or the least one by -1, which may give anything"
    advice = "Replace such a divisor first, with a select."
    yield Choice("division", what, advice, [(y == 0) | ((x == least) & (y == -1))])


_DIVISION = {"may_choose": _may_overflow, "choices": _overflows}


@_rounded_kernel("divide", NUMBER, [1, 6], [4, 3], [0.25, 2], formula="{0} / {1}", **_DIVISION)
def _divide(x: Array, y: Array) -> Any:
    """Divides. Integers round toward 0."""
    if x.dtype.kind == "c":
        return quotient(wide(x), wide(y))
    if x.dtype.kind == "f":
        return x / y
    # XLA truncates toward zero, and sets every bit where it divides by zero. NumPy floors.
    safe = np.where(y == 0, 1, y)
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, safe)) // safe)


@kernel_of(
    "remainder",
    (*INTEGER, *FLOAT),
    [7, -7],
    [3, 3],
    [1, -1],
    decides=Decides.BY_WRAPPING,
    **_DIVISION,
)
def _remainder(x: Array, y: Array) -> Any:
    """What is left after dividing. It has the sign of the first operand, unlike Python's `%`."""
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


_UNLESS_ZERO = staticmethod(partial(taint_unless, 0))


@_rounded_kernel(
    "multiply", ANY, [2, 3], [4, 5], [8, 15], formula="{0} × {1}", propagate_taint=_UNLESS_ZERO
)
def _multiply(x: Array, y: Array) -> Any:
    """Multiplies. Integers wrap around."""
    if x.dtype.kind != "c":
        return x * y
    x, y = wide(x), wide(y)
    return joined(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


@_bounded_kernel("power", NUMBER, [2, 9], [3, 0.5], [8, 3], formula="{0} ** {1}")
def _power(x: Array, y: Array) -> Any:
    """The first to the power of the second."""
    if x.dtype.kind in "fc":
        # NumPy has 1 to the power NaN as 1 for real numbers only.
        return np.where(x == 1, x, np.power(wide(x), wide(y)))
    # A negative power of an integer truncates to 0, unless the integer is 1 or -1.
    result = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, result)


@kernel_of("sign", _SIGNED, [-3, 0, 2], [-1, 0, 1], decides=Decides.BY_SIGN)
def _sign(x: Array) -> Any:
    """-1, 0 or 1; NaN for NaN."""
    return np.where(x == 0, x, x / np.abs(x) if x.dtype.kind == "c" else np.sign(x))


@kernel_of("round-nearest-afz", FLOAT, [2.5, -0.5], [3, -1], decides=Decides.BY_STEPS)
def _round_away(x: Array) -> Any:
    """Rounds, halves away from 0."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


@kernel_of("maximum", ANY, [1, 5], [3, 2], [3, 5], decides=Decides.AT_A_BOUND)
def _maximum(x: Array, y: Array) -> Array:
    """The larger, or NaN if either is."""
    return extreme(x, y, largest=True)


@kernel_of("minimum", ANY, [1, 5], [3, 2], [1, 2], decides=Decides.AT_A_BOUND)
def _minimum(x: Array, y: Array) -> Array:
    """The smaller, or NaN if either is."""
    return extreme(x, y, largest=False)


pointwise("negate", NUMBER, np.negative, "Changes the sign.", [1, -2], [-1, 2], formula="-{0}")
_step("floor", FLOAT, np.floor, "Rounds down.", [1.5, -1.5], [1, -2])
_step("ceil", FLOAT, np.ceil, "Rounds up.", [1.5, -1.5], [2, -1])
_step("round-nearest-even", FLOAT, np.rint, "Rounds, halves to even.", [2.5, 3.5], [2, 4])


@define("fma", family=Family.ELEMENTWISE)
class Fma(Pointwise):
    """Multiplies the first two operands, adds the third, and rounds once."""

    rounds = Rounds.ONCE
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


# Roots, exponentials and trigonometry. Each is computed in 64 bits and rounded once.


@_function_kernel("exponential", INEXACT, [0, 1], [1, 2.7182818], formula="exp({0})")
def _exp(x: Array) -> Any:
    """e to the power of the operand."""
    return np.exp(x)


@_function_kernel("erf", FLOAT, [0, 1], [0, 0.8427008])
def _erf(x: Array) -> Any:
    """The error function."""
    from scipy.special import erf

    return erf(x)


@_function_kernel("cbrt", INEXACT, [8, -27], [2, -3])
def _cbrt(x: Array) -> Any:
    """The cube root."""
    return x ** (1 / 3) if x.dtype.kind == "c" else np.cbrt(x)


@_bounded_kernel("rsqrt", INEXACT, [4, 0], [0.5, np.inf], formula="1 / sqrt({0})")
def _rsqrt(x: Array) -> Any:
    """One over the square root."""
    return quotient(np.ones_like(x), np.sqrt(x))


@_function_kernel("logistic", INEXACT, [0, 1], [0.5, 0.7310586], formula="1 / (1 + exp(-{0}))")
def _logistic(x: Array) -> Any:
    """The sigmoid, from 0 to 1."""
    return quotient(np.ones_like(x), 1 + np.exp(-x))


@_function_kernel("exponential-minus-one", INEXACT, [1e-9], [1e-9], formula="exp({0}) - 1")
def _expm1(x: Array) -> Any:
    """The exponential less 1, exact near 0."""
    if x.dtype.kind != "c":
        return np.expm1(x)
    # NumPy multiplies an imaginary part of 0 by the real one, which may be infinite.
    return np.where(x.imag == 0, joined(np.expm1(x.real), x.imag), np.expm1(x))


@_bounded_kernel("log-plus-one", INEXACT, [1e-9, 1], [1e-9, 0.6931472], formula="log(1 + {0})")
def _log1p(x: Array) -> Any:
    """The logarithm of 1 more, exact near 0."""
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy adds 1 first, which loses a small real part.
    near = np.log1p(x.real * (2 + x.real) + x.imag**2) / 2 + 1j * np.arctan2(x.imag, 1 + x.real)
    return np.where(np.abs(x) < 0.5, near, np.log1p(x))


@_function_kernel("atan2", INEXACT, [1], [-1], [2.3561945], decides=Decides.BY_WRAPPING)
def _atan2(y: Array, x: Array) -> Any:
    """The angle of a point, height first."""
    y, x = wide(y), wide(x)
    if x.dtype.kind != "c":
        return np.arctan2(y, x)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


_bounded("sqrt", INEXACT, np.sqrt, "The square root; NaN below 0.", [4, 2], [2, 1.4142136])
_function("exp2", INEXACT, np.exp2, "2 to the power of the operand.", [3, -1], [8, 0.5])
_bounded("log", INEXACT, np.log, "The natural logarithm; NaN below 0.", [1, 0], [0, -np.inf])
_bounded("log2", INEXACT, np.log2, "The logarithm to base 2.", [8, 0.5], [3, -1])
_function("sine", INEXACT, np.sin, "The sine of an angle in radians.", [0, 1], [0, 0.841471])
_function("cosine", INEXACT, np.cos, "The cosine of an angle in radians.", [0, 1], [1, 0.5403023])
_function("tan", INEXACT, np.tan, "The tangent of an angle in radians.", [0, 1], [0, 1.5574077])
_bounded("asin", INEXACT, np.arcsin, "The inverse sine.", [0, 1], [0, 1.5707963])
_bounded("acos", INEXACT, np.arccos, "The inverse cosine.", [1, 0], [0, 1.5707963])
_function("atan", INEXACT, np.arctan, "The inverse tangent.", [0, 1], [0, 0.7853982])
_function("sinh", INEXACT, np.sinh, "The hyperbolic sine.", [0, 1], [0, 1.1752012])
_function("cosh", INEXACT, np.cosh, "The hyperbolic cosine.", [0, 1], [1, 1.5430806])
_function("tanh", INEXACT, np.tanh, "The hyperbolic tangent.", [0, 1], [0, 0.7615942])
_function("asinh", INEXACT, np.arcsinh, "The inverse hyperbolic sine.", [0, 1], [0, 0.8813736])
_bounded("acosh", INEXACT, np.arccosh, "The inverse hyperbolic cosine.", [1, 2], [0, 1.3169579])
_bounded("atanh", INEXACT, np.arctanh, "The inverse hyperbolic tangent.", [0, 0.5], [0, 0.5493061])
