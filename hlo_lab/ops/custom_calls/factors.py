"""Library calls that factor matrices in a fixed number of steps, and solve with the factors.

An integer result is LAPACK's `info`, which is 0 on success, unless the definition says otherwise.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hlo_lab.ops.choices import Choice, Draw, epsilon
from hlo_lab.ops.custom_calls import bases
from hlo_lab.ops.custom_calls.lapack import (
    FFI,
    SQUARE,
    Decomposition,
    Factorisation,
    MatrixCall,
    Parts,
    lapack,
    on_cpu,
    on_gpu,
)
from hlo_lab.ops.custom_calls.library_call import ON_GPU, LibraryCall
from hlo_lab.ops.numerics import wide
from hlo_lab.ops.op import Example, Machine, target
from hlo_lab.ops.opcodes.solvers import TriangularSolve
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import shown
from hlo_lab.values.dtypes import Array


@target(*on_cpu("getrf"), *on_gpu("getrf"), "cublas_getrf_batched")
class Lu(Factorisation):
    """Both triangles of an LU factorisation in one matrix, and for each step the row that it
    swapped in, counted from 1."""

    rounds = Rounds.COMPONENTWISE
    examples = (
        Example(
            "(f32[2,2]{0,1}, s32[2], s32[]) custom-call(a), "
            f'custom_call_target="lapack_sgetrf_ffi", {SQUARE}',
            a=[[1, 5], [2, 4]],
            gives=([[2, 4], [0.5, 3]], [2, 2], 0),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        factors, pivots, info = lapack("getrf", a)
        return factors, pivots + 1, info

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        for masks, factors, swaps in _other_pivots(a, parts[0], draw):
            yield bases.pivot_choice(masks, [factors, swaps + 1])


@target("LuDecomposition")
class LuDecomposition(Factorisation):
    """An LU factorisation with the swaps counted from 0, and the order of rows that they give."""

    rounds = Rounds.COMPONENTWISE
    examples = (
        Example(
            '(f32[2,2], s32[2], s32[2]) custom-call(a), custom_call_target="LuDecomposition"',
            a=[[1, 5], [2, 4]],
            gives=([[2, 4], [0.5, 3]], [1, 1], [1, 0]),
            not_on_xla="It needs a TPU. A result that JAX recorded on one confirms the definition.",
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        factors, pivots, _ = lapack("getrf", a)
        return factors, pivots, _permutation(pivots, len(a))

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        for masks, factors, swaps in _other_pivots(a, parts[0], draw):
            other = [factors, swaps, _permutation(swaps, len(a))]
            yield bases.pivot_choice([*masks, masks[0][:, 0]], other)


@target("cu_lu_pivots_to_permutation", "hip_lu_pivots_to_permutation")
@target("cuda_lu_pivots_to_permutation")
class PivotsToPermutation(LibraryCall):
    """The order of rows after swapping each in turn with its pivot."""

    examples = (
        Example(
            's32[3] custom-call(pivots), custom_call_target="cu_lu_pivots_to_permutation"',
            pivots=[2, 2],
            gives=[2, 0, 1],
            not_on_xla=ON_GPU,
        ),
    )

    def compute(self, machine: Machine, pivots: Array) -> list[Array]:
        if not (pivots.ndim and self.leaves[0].rank) or pivots.dtype.kind not in "iu":
            raise self.misfit(f"takes vectors of integers, but has {shown(*self.operands)}")
        result = np.empty((*pivots.shape[:-1], self.leaves[0].dimensions[-1]), np.int64)
        for index in np.ndindex(pivots.shape[:-1]):
            machine.tick()
            result[index] = _permutation(pivots[index], result.shape[-1])
        return [result]


def _other_pivots(
    a: Array, factors: Array, draw: Draw
) -> Iterator[tuple[list[Array], Array, Array]]:
    """If pivots tie: what is open of the factors and the swaps, and others that are as right."""
    steps = min(a.shape)
    # LAPACK takes the largest sum of the magnitudes of the real and the imaginary part.
    below = np.tril(factors, -1)[:, :steps] * (pivots := np.diagonal(factors))
    size, best = (np.abs(x.real) + np.abs(x.imag) for x in (below, pivots))
    is_tied = ((size >= best * (1 - 8 * epsilon(a.dtype))) & (size > 0)).any(0)
    if not is_tied.any():
        return
    rows = np.roll(range(len(a)), -1 - is_tied.argmax()) if draw.sample else np.arange(len(a))[::-1]
    other, swaps, _ = lapack("getrf", a[rows])
    is_open = np.arange(len(a)) >= is_tied.argmax()
    order = rows[_permutation(swaps, len(a))]
    yield [is_open[:, None], is_open[:steps]], other, bases.swaps_for(order, steps)


def _permutation(pivots: Array, size: int) -> Array:
    order = np.arange(size)
    for row, pivot in enumerate(pivots[:size].tolist()):
        if 0 <= pivot < size:
            order[row], order[pivot] = order[pivot], order[row]
    return order


@target(*on_cpu("potrf"), *on_gpu("potrf"), "__cusolver$cholesky")
class CholeskyCall(Factorisation):
    """A Cholesky factor in one triangle. The other stays as it was."""

    rounds = Rounds.COMPONENTWISE
    is_square = True
    examples = (
        Example(
            '(f32[2,2]{0,1}, s32[]) custom-call(a), custom_call_target="lapack_spotrf_ffi", '
            f"{SQUARE}, backend_config={{uplo = 76 : ui8}}",
            a=[[4, 7], [2, 10]],
            gives=([[2, 7], [1, 3]], 0),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        factor, info = lapack("potrf", a, lower=self.is_lower(flags), clean=False)
        is_xlas = self.custom_call_target == "__cusolver$cholesky"
        return (factor, None, info) if is_xlas else (factor, info)

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        if parts[-1].any():
            yield bases.failure_choice("not positive definite", [True])


def _diagonal_signs(factors: Array) -> Array:
    return np.where(np.diagonal(factors).real < 0, -1.0, 1.0)


def _with_signs(factors: Array, scales: Array, signs: Array) -> tuple[Array, Array]:
    """The factorisation of the same matrix in which R's diagonal has these signs."""
    if (_diagonal_signs(factors) == signs).all():
        return factors, scales
    q = lapack("orgqr", wide(factors[:, : len(signs)]), wide(scales))[0]
    return bases.householder(q @ np.triu(factors)[: len(signs)], signs)


def _rows_of_r(a: Array) -> Array:
    """Numbers the rows of R from 1. The Householder vectors below it have -1."""
    rows, columns = np.indices(a.shape)
    return np.where(rows <= columns, rows + 1, -1)


def _row_signs(masks: Sequence[Any], other: Sequence[Array]) -> Choice:
    return bases.sign_choice("column of Q, with its row of R,", masks, other, np.dtype(float))


@target(*on_cpu("geqrf"), *on_gpu("geqrf"), "cublas_geqrf_batched", "Qr")
class Qr(Decomposition):
    """A QR factorisation: R with the Householder vectors of Q below it, and their factors."""

    examples = (
        Example(
            '(f32[2,1], f32[1]) custom-call(a), custom_call_target="Qr"',
            a=[[3], [4]],
            gives=([[-5], [0.5]], [1.6]),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        return list(lapack("geqrf", a)[:2])

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        other = bases.householder(a, _diagonal_signs(parts[0]) * draw.signs(min(a.shape)))
        yield _row_signs([_rows_of_r(a), True], other)

    def nearest(self, parts: Parts, like: Parts) -> Parts:
        return _with_signs(parts[0], parts[1], _diagonal_signs(like[0]))


@target(*on_cpu("geqp3"), "cuhybrid_geqp3", "hiphybrid_geqp3")
class PivotedQr(Decomposition):
    """A QR factorisation that takes the largest column first. The second result is the order of
    the columns, counted from 1."""

    examples = (
        Example(
            "(f32[1,2]{0,1}, s32[2], f32[1]) custom-call(a, fixed), "
            f'custom_call_target="lapack_sgeqp3_ffi", {FFI}',
            a=[[3, 4]],
            fixed=("s32", [0, 0]),
            gives=([[4, 3]], [2, 1], [0]),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array, fixed: Array) -> Parts:
        if fixed.any():
            raise self.unsupported("columns that are fixed in place")
        return list(lapack("geqp3", a)[:3])

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        columns = np.roll(range(a.shape[1]), 1) if draw.sample else np.arange(a.shape[1])[::-1]
        order = columns[lapack("geqp3", a[:, columns])[1] - 1]
        signs = _diagonal_signs(parts[0]) * draw.signs(min(a.shape))
        factors, scales = bases.householder(a[:, order], signs)
        other = [factors, order + 1, scales]
        yield _row_signs([_rows_of_r(a), False, True], other)
        if (order + 1 != parts[1]).any():
            yield bases.pivot_choice([True, True, True], other)

    def nearest(self, parts: Parts, like: Parts) -> Parts:
        factors, scales = _with_signs(parts[0], parts[2], _diagonal_signs(like[0]))
        return factors, parts[1], scales


@target(*on_cpu("orgqr", "ungqr"), *on_gpu("orgqr"), "ProductOfElementaryHouseholderReflectors")
class FormQ(MatrixCall):
    """The first columns of Q, from its Householder vectors and their factors."""

    examples = (
        Example(
            "f32[2,1] custom-call(a, factors), "
            'custom_call_target="ProductOfElementaryHouseholderReflectors"',
            a=[[-5], [0.5]],
            factors=[1.6],
            gives=[[-0.6], [-0.8]],
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array, factors: Array) -> Parts:
        if (a.ndim, factors.ndim) != (2, 1) or not len(factors) <= a.shape[1] <= a.shape[0]:
            raise self.misfit(f"does not take {shown(*self.operands)}")
        return [lapack("orgqr", a, factors)[0] if factors.size else np.eye(*a.shape)]


@target(*on_cpu("ormqr", "unmqr"), *on_gpu("ormqr"))
class ApplyQ(MatrixCall):
    """A matrix times Q or its conjugate transpose, on either side."""

    examples = (
        Example(
            'f32[2,1] custom-call(a, factors, c), custom_call_target="lapack_sormqr_ffi", '
            f"{FFI}, backend_config={{left = true, transpose = true}}",
            a=[[-5], [0.5]],
            factors=[1.6],
            c=[[3], [4]],
            gives=[[-5], [0]],
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array, factors: Array, c: Array) -> Parts:
        is_left, is_transposed = (self.option(key, default=False) for key in ("left", "transpose"))
        c = np.array(wide(c if is_left else c.conj().T))
        if (a.ndim, factors.ndim) != (2, 1) or len(c) != len(a) or len(factors) > min(a.shape):
            raise self.misfit(f"does not take {shown(*self.operands)}")
        # c Q is (Q* c*)*.
        is_adjoint = is_transposed == is_left
        for n in range(len(factors))[:: 1 if is_adjoint else -1]:
            vector = np.concatenate(([1], a[n + 1 :, n]))
            factor = factors[n].conj() if is_adjoint else factors[n]
            c[n:] -= factor * np.outer(vector, vector.conj() @ c[n:])
        return [c if is_left else c.conj().T]


@target(*(f"lapack_{x}trsm_ffi" for x in "sdcz"), *(f"blas_{x}trsm" for x in "sdcz"))
@target("__cublas$triangularSolve")
class TriangularSolveCall(MatrixCall):
    """A `triangular-solve`, times the last scalar operand if there is one."""

    rounds = Rounds.COMPONENTWISE
    examples = (
        Example(
            f'f32[2,1] custom-call(a, b), custom_call_target="lapack_strsm_ffi", {FFI}, '
            "operand_layout_constraints={f32[2,2]{0,1}, f32[2,1]{0,1}}, backend_config="
            "{diag = 78 : ui8, side = 76 : ui8, trans_x = 78 : ui8, uplo = 76 : ui8}",
            a=[[2, 0], [1, 4]],
            b=[[6], [11]],
            gives=[[3], [2]],
        ),
    )

    def compute(self, machine: Machine, *operands: Array) -> list[Array | None]:
        flags = [operand.item() for operand in operands if not operand.ndim]
        shapes = [operand for operand in self.operands if operand.rank]
        op = self.like(TriangularSolve, self.leaves[0], shapes, self.solve_attributes(flags))
        solution = op.evaluate(machine, *(operand for operand in operands if operand.ndim))
        return [solution * flags[-1] if flags else solution]

    def solve_attributes(self, flags: Sequence[Any]) -> dict[str, object]:
        modes = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}
        if len(flags) > 4:
            is_left, is_lower, is_unit = (bool(flags[n]) for n in (0, 1, 3))
            mode = dict(enumerate(modes.values())).get(flags[2])
        else:
            is_left = self.option("left_side", default=self.letter("side", "R") == "L")
            is_unit = self.option("unit_diagonal", default=self.letter("diag", "N") == "U")
            mode = self.option("transpose_a", default=modes.get(self.letter("trans_x", "N"), ""))
            is_lower = self.is_lower(())
        options = {"left_side": is_left, "lower": is_lower, "unit_diagonal": is_unit}
        return {**options, "transpose_a": mode}


@target(*on_cpu("gtsv"), "cusparse_gtsv2_ffi", "hipsparse_gtsv2_ffi")
class TridiagonalSolve(MatrixCall):
    """Solves with a matrix that is given as three diagonals of one length, the lowest first. On
    CPU, three results of scratch space come before the solution."""

    rounds = Rounds.COMPONENTWISE
    examples = (
        Example(
            "(f32[2], f32[2], f32[2], f32[2,1], s32[]) custom-call(below, on, above, b), "
            f'custom_call_target="lapack_sgtsv_ffi", {FFI}',
            below=[0, 1],
            on=[2, 4],
            above=[1, 0],
            b=[[8], [11]],
            gives=(..., ..., ..., [[3], [2]], 0),
        ),
    )

    def solve(self, flags: Sequence[Any], below: Array, on: Array, above: Array, b: Array) -> Parts:
        if not below.shape == on.shape == above.shape == b.shape[:1]:
            raise self.misfit(f"does not take {shown(*self.operands)}")
        if len(on) == 1 or not b.size:  # SciPy takes no empty array.
            x, info = b / on[:, None], int(not on.all())
        else:
            *_, x, info = lapack("gtsv", below[1:], on, above[:-1], b)
        return (None, None, None, x, info) if len(self.leaves) > 1 else (x,)
