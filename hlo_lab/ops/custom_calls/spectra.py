"""Library calls that find eigenvalues and singular values, or reduce a matrix on the way there.

A vector is defined only up to its sign or phase. The reference has LAPACK's choice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo_lab.ops.choices import Choice, Draw, Freedom
from hlo_lab.ops.custom_calls import bases
from hlo_lab.ops.custom_calls.lapack import (
    SQUARE,
    Decomposition,
    Factorisation,
    MatrixCall,
    Parts,
    lapack,
    on_cpu,
    on_gpu,
)
from hlo_lab.ops.custom_calls.library_call import ON_GPU
from hlo_lab.ops.numerics import wide
from hlo_lab.ops.op import Example, target
from hlo_lab.values.dtypes import Array

_MATRIX = "f32[2,2]{0,1}"
_EIGENSPACE = "the space of a repeated eigenvalue"


def _lone(spaces: Array) -> Array:
    """Numbers, from 1, the vectors that have a space to themselves. The rest have 0."""
    return np.where(bases.is_repeated(spaces), 0, spaces + 1)


@target(*on_cpu("syevd", "heevd"), *on_gpu("syevd"), "cusolver_syevj", "Eigh")
class Eigh(Decomposition):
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

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        spaces = bases.spaces_of(parts[1])
        other = [parts[0] @ bases.turning(spaces, a.dtype, draw)]
        yield bases.sign_choice("eigenvector", [_lone(spaces)], other, a.dtype)
        yield bases.basis_choice(
            _EIGENSPACE,
            [bases.is_repeated(spaces)],
            other,
            lambda _, found: bases.are_vectors_of(found, *parts[:2]),
        )

    def nearest(self, parts: Parts, like: Parts) -> Parts:
        return [parts[0] @ bases.turning_towards(bases.spaces_of(like[1]), parts[0], like[0])]


@target(*on_cpu("gesdd"), *on_cpu("gesvd"), *on_gpu("gesdd", "gesvd", "gesvdj", "gesvdp"))
class Svd(Decomposition):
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
        routine = (
            "gesvd" if self.custom_call_target.removesuffix("_ffi").endswith("gesvd") else "gesdd"
        )
        if not self._gives_vectors(flags):
            _, values, _, info = lapack(routine, a, compute_uv=False)
            return None, values, None, None, info
        declared = [leaf.dimensions[-2:] for leaf in self.leaves[2:4]]
        is_full = (max(a.shape),) * 2 in declared
        u, values, vt, info = lapack(routine, a, full_matrices=is_full)
        if self._is_transposed:
            return None, values, vt, u, info
        return None, values, u, vt.conj().T if self._gives_v else vt, info

    def _gives_vectors(self, flags: Sequence[Any]) -> bool:
        wanted = self.option("compute_uv", default=self.letter("mode", "A") != "N")
        return bool(flags[1] if len(flags) > 1 else wanted)

    @property
    def _gives_v(self) -> bool:
        return self.custom_call_target.removesuffix("_ffi").endswith(("gesvdj", "gesvdp"))

    @property
    def _is_transposed(self) -> bool:
        *_, rows, columns = next(operand.dimensions for operand in self.operands if operand.rank)
        was_transposed = self.custom_call_target == "cusolver_gesvd" and rows < columns
        return self.option("transposed", default=was_transposed)

    def _as_columns(self, first: Array, second: Array) -> list[Array]:
        """Turns the two results of vectors so that each vector is a column, or back again."""
        if self._is_transposed:
            return [first.conj().T, second]
        return [first, second if self._gives_v else second.conj().T]

    def _spaces(self, values: Array, sides: Sequence[Array]) -> tuple[int, list[Array]]:
        """The rank, and the space of each column on each side. A null space is one side's own."""
        rank = int(np.count_nonzero(values > bases.resolution(values)))
        shared = bases.spaces_of(values)[:rank]
        null = shared.max(initial=0) + 1
        return rank, [
            np.concatenate([shared, np.full(side.shape[1] - rank, null + n)])
            for n, side in enumerate(sides)
        ]

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        gives_vectors = self._gives_vectors(flags)
        yield bases.unwritten_choice([True, False, not gives_vectors, not gives_vectors])
        if not gives_vectors:
            return
        sides = self._as_columns(*parts[2:4])
        rank, spaces = self._spaces(parts[1], sides)
        shared = bases.turning(spaces[0][:rank], a.dtype, draw)
        turned = (
            np.hstack(
                [x[:, :rank] @ shared, x[:, rank:] @ bases.turning(own[rank:], a.dtype, draw)]
            )
            for x, own in zip(sides, spaces, strict=True)
        )
        other = [*parts[:2], *self._as_columns(*turned)]
        lone = [False, False, *self._as_columns(*(_lone(own)[None] for own in spaces))]
        yield bases.sign_choice("singular vector", lone, other, a.dtype)
        masks = [False, False, *(mask == 0 for mask in lone[2:])]

        def permits(leaf: int, found: Array) -> Array:
            columns = self._as_columns(found, found)[leaf - 2]
            mask = bases.are_vectors_of(columns, sides[leaf - 2], parts[1])[None]
            return self._as_columns(*[mask.astype(int)] * 2)[leaf - 2] > 0

        yield bases.basis_choice(
            "a null space, or of that of a repeated singular value", masks, other, permits
        )

    def nearest(self, parts: Parts, like: Parts) -> Parts:
        sides, theirs = self._as_columns(*parts[2:4]), self._as_columns(*like[2:4])
        if any(side.ndim != 2 or side.shape[1] < len(like[1]) for side in sides):
            return ()
        rank, spaces = self._spaces(like[1], sides)
        both = (np.vstack([side[:, :rank] for side in pair]) for pair in (sides, theirs))
        shared = bases.turning_towards(spaces[0][:rank], *both)
        turned = []
        for x, y, own in zip(sides, theirs, spaces, strict=True):
            null = bases.turning_towards(own[rank:], x[:, rank:], y[:, rank:])
            turned.append(np.hstack([x[:, :rank] @ shared, x[:, rank:] @ null]))
        return [*parts[:2], *self._as_columns(*turned)]


@target(*on_cpu("geev"))
@target(*(f"{maker}hybrid_eig_{kind}" for maker in ("cu", "hip") for kind in ("real", "comp")))
class Eig(Decomposition):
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

    def _split(self, parts: Parts) -> tuple[Parts, Parts, Parts]:
        """The scratch space, the one or two results of eigenvalues, and the two of vectors."""
        *leading, left, right, _ = parts
        is_complex = self.operands[-1].element_type in ("c64", "c128")
        first = len(leading) - (1 if is_complex else 2)
        return leading[:first], leading[first:], [left, right]

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        scratch, values, sides = self._split(parts)
        is_given = [
            (chr(flags[n]) if flags else self.letter(f"compute_{side}", "V")) == "V"
            and self.option(side, default=True)
            for n, side in ((-2, "left"), (-1, "right"))
        ]
        closed = [False] * (len(scratch) + len(values))
        unwritten = [*[True] * len(scratch), *[False] * len(values), *(not x for x in is_given)]
        yield bases.unwritten_choice(unwritten)
        spaces, order = (
            bases.spaces_of(_joined(values)),
            np.roll(range(len(a)), 1 - 2 * draw.sample),
        )
        turned = []
        for side in sides:
            is_real = a.dtype.kind != "c" and not side.imag.any()
            new = side @ bases.turning(spaces, a.dtype if is_real else side.dtype, draw)
            turned.append((new / np.linalg.norm(new, axis=0))[:, order])
        other = [*scratch, *(part[order] for part in values), *turned]
        yield bases.sign_choice("eigenvector", [*closed, *is_given], other, sides[1].dtype)
        if bases.is_repeated(spaces).any():
            yield bases.basis_choice(_EIGENSPACE, [*closed, *is_given], other)
        if len(a) > 1:
            masks = [*[False] * len(scratch), *[True] * len(values), *is_given]
            yield bases.order_choice(masks, other)

    def nearest(self, parts: Parts, like: Parts) -> Parts:
        from scipy.optimize import linear_sum_assignment

        (scratch, values, sides), (_, their_values, theirs) = self._split(parts), self._split(like)
        _, order = linear_sum_assignment(np.abs(_joined(their_values)[:, None] - _joined(values)))
        spaces = bases.spaces_of(_joined(their_values))
        turned = (
            x[:, order] @ bases.turning_towards(spaces, x[:, order], y)
            for x, y in zip(sides, theirs, strict=True)
        )
        return [*scratch, *(part[order] for part in values), *turned]


def _joined(parts: Parts) -> Array:
    """Eigenvalues as complex numbers, from one result or from their real and imaginary parts."""
    return np.asarray(parts[0] + 1j * parts[1] if len(parts) > 1 else parts[0])


def _unpacked(imaginary: Array, vectors: Array) -> Array:
    """LAPACK keeps a conjugate pair as its real part and its imaginary part, side by side."""
    (first,) = np.nonzero(imaginary[:-1] > 0)
    result = vectors.astype(np.complex128)
    result[:, first] += 1j * vectors[:, first + 1]
    result[:, first + 1] = result[:, first].conj()
    return result


@target("cusolver_geev_ffi")
class PackedEig(Factorisation):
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

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        yield bases.unwritten_choice([True])
        yield bases.order_choice([False, True], [parts[0], np.roll(parts[1], 1 - 2 * draw.sample)])
        vectors = bases.sign_choice("eigenvector", [False, False, True, True], (), a.dtype)
        yield replace(vectors, freedom=Freedom.ANY)


@target(*on_cpu("gees"))
class Schur(Decomposition):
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

    def _places(self, parts: Parts) -> tuple[int, slice]:
        """Which result has the vectors, and which have the eigenvalues."""
        if not self.is_old:
            return 1, slice(2, -2)
        return len(parts) - 3, slice(2 if parts[0].dtype.kind == "c" else 1, -3)

    def left_open(
        self, flags: Sequence[Any], a: Array, parts: Parts, draw: Draw
    ) -> Iterator[Choice]:
        at, values = self._places(parts)
        other, masks = list(parts), [False] * len(parts)
        form, vectors = parts[0], parts[at]
        has_vectors = vectors.shape == a.shape and self.letter("mode", "V") == "V"
        # The last eigenvalue goes to the front, or the first to the back.
        moves = (len(a), 1) if draw.sample else (1, len(a))
        form, vectors, _ = lapack("trexc", form, vectors if has_vectors else form, *moves)
        phases = draw.phases(len(a), a.dtype)
        other[0] = phases.conj()[:, None] * form * phases
        if has_vectors:
            other[at] = vectors * phases
        other[values] = [np.roll(part, 1 if draw.sample else -1) for part in parts[values]]
        masks[at] = True
        if not has_vectors:
            yield bases.unwritten_choice(masks)
        forms = [np.triu(np.ones(a.shape, bool), 0 if a.dtype.kind == "c" else -1), *masks[1:]]
        what = "may give any of the matrix's Schur forms, which differ in order and in signs"
        advice = "Compare Z T Zᴴ or the sorted eigenvalues, and not the factors."
        yield Choice("schur", what, advice, forms, Freedom.BASIS, other)
        masks = [False] * len(parts)
        masks[values] = [len(a) > 1] * len(parts[values])
        yield bases.order_choice(masks, other)

    def nearest(self, parts: Parts, like: Parts) -> Parts:
        at, _ = self._places(parts)
        if parts[at].shape != parts[0].shape:
            return ()
        phases = bases.phase_of((wide(parts[at]).conj() * like[at]).sum(0))
        return [phases.conj()[:, None] * parts[0] * phases, *parts[1:at], parts[at] * phases]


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
