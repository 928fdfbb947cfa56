"""Factorising, solving, and Fourier transforms."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from hlo_lab.ir.attributes import Ints, braced
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape, compatible
from hlo_lab.ops.choices import Choice, Draw
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, label, labels
from hlo_lab.ops.faults import Invalid, Undefined
from hlo_lab.ops.numerics import wide
from hlo_lab.ops.op import Example, Family, Machine, Op, Traffic, Work, data_bytes, define, elements
from hlo_lab.ops.phrases import box, numbered
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import (
    INEXACT,
    array,
    fits,
    require_kind,
    require_same_type,
    require_shape,
    shown,
)
from hlo_lab.values.dtypes import Array

_REAL_OR_COMPLEX = {"f32": "c64", "f64": "c128", "c64": "f32", "c128": "f64"}


def _require_square(a: ArrayShape) -> None:
    require_kind(a, INEXACT)
    if a.rank < 2 or not fits(*a.dimensions[-2:]):
        raise Invalid(f"needs square matrices in the last two dimensions, but has {shown(a)}")


@define("cholesky", family=Family.ALGEBRA)
class Cholesky(Op):
    """Factors a positive definite matrix into a triangle times its own conjugate transpose.

    Only that triangle is read, and XLA promises nothing of the other one in the result, where the
    reference puts 0. A matrix that is not positive definite gives NaN.
    """

    lower: bool = False
    rounds = Rounds.COMPONENTWISE
    examples = (
        Example("f32[2,2] cholesky(a), lower=true", a=[[4, 2], [2, 10]], gives=[[2, 0], [1, 3]]),
    )

    def infer(self, a: ArrayShape) -> Shape:
        _require_square(a)
        return a

    def dynamic_dimensions(self, a: ArrayShape) -> DynamicDimensions:
        batch, side = labels(a.rank - 2), label("side")
        return DynamicDimensions([[*batch, side, side]], [[*batch, side.mixed(), side.mixed()]])

    def evaluate(self, a: Array) -> Array:
        a = wide(a)
        result = np.empty_like(a)
        for index in np.ndindex(a.shape[:-2]):
            try:
                result[index] = np.linalg.cholesky(a[index], upper=not self.lower)
            except np.linalg.LinAlgError:
                result[index] = np.nan
        return result

    def work(self) -> Work:
        return Work(self.result.dimensions[-1] * self.result.element_count // 3)

    def traffic(self) -> Traffic:
        return Traffic([data_bytes(self.shape) // 2], data_bytes(self.shape) // 2)

    def describe(self, a: str) -> str:
        product = "L Lᴴ, and gives the lower" if self.lower else "Uᴴ U, and gives the upper"
        return f"Factors {_matrices(a, self.operands[0])} into {product} triangle."

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        (factor,) = results
        is_failed = np.isnan(wide(factor)).any((-2, -1), keepdims=True)
        is_other = ~np.tri(factor.shape[-1], dtype=bool)
        yield Choice(
            "triangle",
            f"may leave anything in the {'upper' if self.lower else 'lower'} triangle",
            "Mask that triangle, as jnp.linalg.cholesky does.",
            [(is_other if self.lower else is_other.T) & ~is_failed],
        )
        what = "has a matrix that is not positive definite, so its result may be anything"
        yield Choice("failure", what, "Add a small multiple of the identity to it.", [is_failed])


@define("triangular-solve", family=Family.ALGEBRA)
class TriangularSolve(Op):
    """Solves a x = b, or x a = b without `left_side`, reading one triangle of a."""

    left_side: bool = False
    lower: bool = False
    unit_diagonal: bool = False
    transpose_a: Literal["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"] = "NO_TRANSPOSE"
    rounds = Rounds.COMPONENTWISE
    examples = (
        Example(
            "f32[2,1] triangular-solve(a, b), left_side=true, lower=true, transpose_a=NO_TRANSPOSE",
            a=[[2, 0], [1, 4]],
            b=[[6], [11]],
            gives=[[3], [2]],
        ),
    )

    def infer(self, a: ArrayShape, b: ArrayShape) -> Shape:
        _require_square(a)
        require_same_type(a, b)
        other = b.dimensions[-1 if self.left_side else -2] if b.rank > 1 else 1
        matrix = (a.dimensions[-1], other)[:: 1 if self.left_side else -1]
        require_shape(b, array(a.element_type, a.dimensions[:-2] + matrix), "its second operand")
        return b

    def dynamic_dimensions(self, a: ArrayShape, b: ArrayShape) -> DynamicDimensions:
        batch, side, other = labels(a.rank - 2), label("side"), label("other")
        step = 1 if self.left_side else -1
        operands = [[*batch, side, side], [*batch, *[side, other][::step]]]
        return DynamicDimensions(operands, [[*batch, *[side.mixed(), other][::step]]])

    def evaluate(self, machine: Machine, a: Array, b: Array) -> Array:
        a, x, is_lower = wide(a), np.array(wide(b)), self.lower
        a = a.conj() if self.transpose_a == "ADJOINT" else a
        # x a = b is a' x' = b'.
        if (self.transpose_a != "NO_TRANSPOSE") == self.left_side:
            a, is_lower = a.mT, not is_lower
        rows = x if self.left_side else x.mT
        for row in range(a.shape[-1])[:: 1 if is_lower else -1]:
            machine.tick()
            known = slice(row) if is_lower else slice(row + 1, None)
            rows[..., row, :] -= (a[..., row : row + 1, known] @ rows[..., known, :])[..., 0, :]
            if not self.unit_diagonal:
                rows[..., row, :] /= a[..., row, row, None]
        return x

    def work(self) -> Work:
        return Work(2 * self.operands[0].dimensions[-1] * elements(self.shape))

    def traffic(self) -> Traffic:
        a, b = map(data_bytes, self.operands)
        return Traffic([a // 2, b], b)

    def describe(self, a: str, b: str) -> str:
        matrix = a + {"TRANSPOSE": "ᵀ", "ADJOINT": "ᴴ"}.get(self.transpose_a, "")
        diagonal = ", with ones as the diagonal" if self.unit_diagonal else ""
        equation = f"{matrix} · X = {b}" if self.left_side else f"X · {matrix} = {b}"
        return (
            f"Solves {equation} for X. It reads the {'lower' if self.lower else 'upper'} triangle "
            f"of {_matrices(a, self.operands[0])}{diagonal}."
        )


@define("fft", family=Family.ALGEBRA)
class Fft(Op):
    """The discrete Fourier transform over the last one to three dimensions. RFFT takes real
    numbers and keeps half of the spectrum; IFFT and IRFFT are the inverses."""

    fft_type: Literal["FFT", "IFFT", "RFFT", "IRFFT"]
    fft_length: Ints
    rounds = Rounds.NORMWISE
    examples = (
        Example(
            "c64[3] fft(x), fft_type=RFFT, fft_length={4}",
            x=("f32", [1, 2, 3, 4]),
            gives=[10, -2 + 2j, -2],
        ),
    )

    def infer(self, x: ArrayShape) -> Shape:
        lengths, rank = self.fft_length, len(self.fft_length)
        if not 1 <= rank <= min(3, x.rank) or min(lengths) < 0:
            wanted = f"1 to 3 lengths, and no more than the rank of {shown(x)}"
            raise Invalid(f"needs {wanted}, but has {braced(lengths)}", at="fft_length")
        types = ("f32", "f64") if self.fft_type == "RFFT" else ("c64", "c128")
        if x.element_type not in types:
            raise Invalid(f"needs {' or '.join(types)} for {self.fft_type}, but has {shown(x)}")
        halved = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)
        before, after = (lengths, halved) if self.fft_type == "RFFT" else (halved, lengths)
        is_complex = self.fft_type in ("FFT", "IFFT")
        if is_complex and not x.element_count:
            return x
        before = lengths if is_complex else before
        if not all(map(fits, before, x.dimensions[-rank:])) and UNBOUNDED not in x.dimensions:
            wanted = f"an operand that ends in the dimensions {list(before)}"
            fault = Undefined if is_complex and compatible(self.shape, x) else Invalid
            raise fault(f"needs {wanted}, but has {shown(x)}", at="fft_length")
        if is_complex:
            return x
        return array(_REAL_OR_COMPLEX[x.element_type], x.dimensions[:-rank] + after)

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        batch = labels(x.rank - len(self.fft_length))
        return DynamicDimensions([batch], [batch])

    def evaluate(self, x: Array) -> Any:
        if not (x.size and self.result.element_count):
            return np.zeros(self.result.dimensions)
        rank = len(self.fft_length)
        sizes = self.fft_length if self.fft_type == "IRFFT" else x.shape[-rank:]
        return getattr(np.fft, f"{self.fft_type.lower()}n")(wide(x), sizes, range(-rank, 0))

    def work(self) -> Work:
        stages = math.prod(max(length.bit_length() - 1, 0) for length in self.fft_length)
        return Work(8 * stages * elements(self.operands[0]))

    def describe(self, x: str) -> str:
        axes = range(self.operands[0].rank)[-len(self.fft_length) :]
        kinds = {"FFT": "", "IFFT": "inverse ", "RFFT": "real ", "IRFFT": "inverse real "}
        over = f"over {numbered(axes)}, of length {box(self.fft_length)}"
        return f"The {kinds[self.fft_type]}Fourier transform of {x} {over}."


def _matrices(name: str, a: ArrayShape) -> str:
    matrix = f"{box(a.dimensions[-2:])} matrix"
    return f"each {matrix} of {name}" if a.rank > 2 else f"the {matrix} {name}"
