"""Library calls that find eigenvalues and singular values, or reduce a matrix on the way there.

A vector is defined only up to its sign or phase. The reference has LAPACK's choice.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.ops.custom_calls.lapack import SQUARE, MatrixCall, Parts, lapack, on_cpu, on_gpu
from hlo_lab.ops.custom_calls.library_call import ON_GPU
from hlo_lab.ops.op import Example, target
from hlo_lab.values.dtypes import Array

_MATRIX = "f32[2,2]{0,1}"


@target(*on_cpu("syevd", "heevd"), *on_gpu("syevd"), "cusolver_syevj", "Eigh")
class Eigh(MatrixCall):
    """The eigenvectors of a Hermitian matrix, and its eigenvalues from the least up. One triangle
    is read."""

    is_square = iterates = True
    examples = (
        Example(
            '(f32[2,2], f32[2]) custom-call(a), custom_call_target="Eigh", '
            'backend_config="1,1,100,1e-6"',
            a=[[2, 9], [1, 2]],
            gives=(..., [1, 3]),
        ),
    )

    def read(self, flags: Sequence[Any], a: Array) -> Array:
        return np.tril(a) if self.is_lower(flags) else np.triu(a)

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        name = "heevd" if a.dtype.kind == "c" else "syevd"
        values, vectors, info = lapack(name, a, lower=self.is_lower(flags))
        return vectors, values, info


@target(*on_cpu("gesdd"), *on_cpu("gesvd"), *on_gpu("gesdd", "gesvd", "gesvdj", "gesvdp"))
class Svd(MatrixCall):
    """Scratch space, the singular values, U, and the conjugate transpose of V.

    On a GPU, gesvdj and gesvdp give V itself, and gesvd of a wide matrix gives U last.
    """

    iterates = True
    examples = (
        Example(
            f"({_MATRIX}, f32[2], {_MATRIX}, {_MATRIX}, s32[]) custom-call(a), "
            f'custom_call_target="lapack_sgesdd_ffi", {SQUARE}, backend_config={{mode = 65 : ui8}}',
            a=[[2, 0], [0, 3]],
            gives=(..., [3, 2], [[0, 1], [1, 0]], [[0, 1], [1, 0]], 0),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        name = self.custom_call_target.removesuffix("_ffi")
        routine = "gesvd" if name.endswith("gesvd") else "gesdd"
        wanted = self.option("compute_uv", default=self.letter("mode", "A") != "N")
        if not (flags[1] if len(flags) > 1 else wanted):
            _, values, _, info = lapack(routine, a, compute_uv=False)
            return None, values, None, None, info
        declared = [leaf.dimensions[-2:] for leaf in self.leaves[2:4]]
        is_full = (max(a.shape),) * 2 in declared
        u, values, vt, info = lapack(routine, a, full_matrices=is_full)
        was_transposed = name == "cusolver_gesvd" and self.is_old and a.shape[0] < a.shape[1]
        if self.option("transposed", default=was_transposed):
            return None, values, vt, u, info
        return None, values, u, vt.conj().T if name.endswith(("gesvdj", "gesvdp")) else vt, info


@target(*on_cpu("geev"))
@target(*(f"{maker}hybrid_eig_{kind}" for maker in ("cu", "hip") for kind in ("real", "comp")))
class Eig(MatrixCall):
    """The eigenvalues of any square matrix, and its left and right eigenvectors. For a real one,
    the real and imaginary parts of the values come apart. The older call has scratch space
    first."""

    is_square = iterates = True
    examples = (
        Example(
            "(f32[2], f32[2], c64[2,2]{0,1}, c64[2,2]{0,1}, s32[]) custom-call(a), "
            f'custom_call_target="lapack_sgeev_ffi", {SQUARE}, '
            "backend_config={compute_left = 78 : ui8, compute_right = 86 : ui8}",
            a=[[2, 3], [0, 6]],
            gives=([2, 6], [0, 0], ..., [[1, 0.6], [0, 0.8]], 0),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        *values, left, right, info = lapack("geev", a)
        if a.dtype.kind != "c":
            left, right = _unpacked(values[1], left), _unpacked(values[1], right)
        scratch = [None] * (len(values) + 1) if flags else []
        return *scratch, *values, left, right, info


def _unpacked(imaginary: Array, vectors: Array) -> Array:
    """LAPACK keeps a conjugate pair as its real part and its imaginary part, side by side."""
    (first,) = np.nonzero(imaginary[:-1] > 0)
    result = vectors.astype(np.complex128)
    result[:, first] += 1j * vectors[:, first + 1]
    result[:, first + 1] = result[:, first].conj()
    return result


@target("cusolver_geev_ffi")
class PackedEig(MatrixCall):
    """Scratch space, the eigenvalues, and the left and right eigenvectors. For a real matrix, a
    conjugate pair of vectors is its real part and its imaginary part, side by side."""

    is_square = iterates = True
    examples = (
        Example(
            "(f32[2,2], c64[2], f32[2,2], f32[2,2], s32[]) custom-call(a), "
            'custom_call_target="cusolver_geev_ffi", backend_config={left = false, right = true}',
            a=[[2, 3], [0, 6]],
            gives=(..., [2, 6], ..., [[1, 0.6], [0, 0.8]], 0),
            not_on_xla=ON_GPU,
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        values, *imaginary, left, right, info = lapack("geev", a)
        return None, values + 1j * imaginary[0] if imaginary else values, left, right, info


@target(*on_cpu("gees"))
class Schur(MatrixCall):
    """The Schur form, its vectors, and the eigenvalues. The older call has the vectors last."""

    is_square = iterates = True
    examples = (
        Example(
            f"({_MATRIX}, {_MATRIX}, f32[2], f32[2], s32[], s32[]) custom-call(a), "
            f'custom_call_target="lapack_sgees_ffi", {SQUARE}, '
            "backend_config={mode = 86 : ui8, sort = 78 : ui8}",
            a=[[1, 0], [2, 3]],
            gives=([[3, 2], [0, 1]], [[0, 1], [1, 0]], [3, 1], [0, 0], 0, 0),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        from scipy.linalg import get_lapack_funcs

        if ord("S") in flags[3:] or self.letter("sort", "N") != "N":
            raise self.unsupported("sorted eigenvalues")
        form, chosen, *values, vectors, _, info = get_lapack_funcs("gees", [a])(lambda *_: 0, a)
        if not self.is_old:
            return form, vectors, *values, chosen, info
        scratch = [None] if a.dtype.kind == "c" else []
        return form, *scratch, *values, vectors, chosen, info


@target(*on_cpu("gehrd"))
class Hessenberg(MatrixCall):
    """The Hessenberg form with the Householder vectors below it, and their factors."""

    is_square = True
    examples = (
        Example(
            f'({_MATRIX}, f32[1], s32[]) custom-call(a), custom_call_target="lapack_sgehrd_ffi", '
            f"{SQUARE}, backend_config={{high = 2 : i32, low = 1 : i32}}",
            a=[[1, 2], [3, 4]],
            gives=([[1, 2], [3, 4]], [0], 0),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        low, high = self.option("low", default=1), self.option("high", default=len(a))
        low, high = flags[1:3] if len(flags) > 2 else (low, high)
        if not 1 <= low <= high <= len(a):
            raise self.misfit(f"needs rows from 1 to {len(a)}, but has {low} to {high}")
        return [a] if len(a) == 1 else list(lapack("gehrd", a, lo=low - 1, hi=high - 1))


@target(*on_cpu("sytrd", "hetrd"), *on_gpu("sytrd"))
class Tridiagonal(MatrixCall):
    """Makes a Hermitian matrix tridiagonal. It gives the Householder vectors in one triangle, the
    diagonal, the one next to it, and the vectors' factors."""

    is_square = True
    examples = (
        Example(
            f"({_MATRIX}, f32[2], f32[1], f32[1], s32[]) custom-call(a), "
            f'custom_call_target="lapack_ssytrd_ffi", {SQUARE}, backend_config={{uplo = 76 : ui8}}',
            a=[[1, 9], [3, 4]],
            gives=([[1, 9], [3, 4]], [1, 4], [3], [0], 0),
        ),
    )

    def solve(self, flags: Sequence[Any], a: Array) -> Parts:
        if len(a) == 1:  # SciPy makes no empty array.
            return a.real, a.real[0]
        name = "hetrd" if a.dtype.kind == "c" else "sytrd"
        return list(lapack(name, a, lower=self.is_lower(flags, 1)))
