"""Rewrites calls to cuSOLVER, and to jaxlib's old LAPACK kernels, as the kernels it has today."""

from collections.abc import Callable, Sequence
from typing import Any

from hlo_lab.analysis.dataflow import small_constant
from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import ArrayShape, Layout
from hlo_lab.ops.custom_calls import factors, spectra
from hlo_lab.ops.custom_calls.lapack import MatrixCall
from hlo_lab.ops.opcodes.solvers import TriangularSolve
from hlo_lab.ops.rules import one_or_tuple, shown
from hlo_lab.transforms.despecializer.expansion import Expansion, Parts, expands_call, unknown_form
from hlo_lab.transforms.writer import Writer

_LETTERS = {"f32": "s", "f64": "d", "c64": "c", "c128": "z"}
_FOR_COMPLEX = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}
_BUILT_IN = ("Qr", "Eigh", "ProductOfElementaryHouseholderReflectors")


class _Lapack:
    """Writes one call to a LAPACK kernel of jaxlib on CPU, for a batch of matrices.

    Old calls have their options as scalar operands.
    """

    def __init__(self, op: MatrixCall, out: Expansion, operands: Sequence[str]) -> None:
        self._op, self._out = op, out
        self.arrays = [name for name in operands if out.array(name).rank]
        self.scalars = [name for name in operands if not out.array(name).rank]
        widest = max(map(out.array, self.arrays), key=lambda shape: shape.rank)
        if widest.rank < 2 or widest.element_type not in _LETTERS:
            raise op.misfit(f"does not take {shown(*op.operands)}")
        *self.batch, self.rows, self.columns = widest.dimensions
        self.least = min(self.rows, self.columns)
        self.kind = widest.element_type
        self.real = {"c64": "f32", "c128": "f64"}.get(self.kind, self.kind)
        self.complex = "c64" if self.real == "f32" else "c128"
        self.is_complex = self.kind == self.complex

    def flags(self, most: int = 4) -> list[Any]:
        """The values of the first scalar operands."""
        values = [small_constant(self._out.scope.computation, x) for x in self.scalars[:most]]
        if any(value is None for value in values):
            raise unknown_form(self._op, "options that are not constants")
        return [value.item() for value in values if value is not None]

    def shape(self, *sizes: int, kind: str = "") -> ArrayShape:
        """LAPACK keeps a matrix column by column."""
        first = len(self.batch)
        order = (*range(first, first + len(sizes)), *reversed(range(first)))
        return ArrayShape(
            kind or self.kind, (*self.batch, *sizes), layout=Layout(order) if order else None
        )

    @property
    def matrix(self) -> ArrayShape:
        return self.shape(self.rows, self.columns)

    @property
    def info(self) -> ArrayShape:
        return self.shape(kind="s32")

    def call(self, routine: str, *results: ArrayShape, **options: str | int) -> list[str]:
        routine = _FOR_COMPLEX.get(routine, routine) if self.is_complex else routine
        operands = (
            self.shape(*operand.dimensions[len(self.batch) :], kind=operand.element_type)
            for operand in map(self._out.array, self.arrays)
        )
        config = ", ".join(f"{key} = {_typed(value)}" for key, value in options.items())
        call = self._out.add(
            "custom-call",
            one_or_tuple(results),
            *self.arrays,
            custom_call_target=f'"lapack_{_LETTERS[self.kind]}{routine}_ffi"',
            operand_layout_constraints=braced(operands),  # type: ignore[arg-type]
            api_version="API_VERSION_TYPED_FFI",
            backend_config=f"{{{config}}}",
        )
        return self._out.parts(call)

    def adjoint(self, x: str) -> str:
        out, rank = self._out, len(self.batch)
        x = out.transposed(x, [*range(rank), rank + 1, rank])
        if not self.is_complex:
            return x
        real, imaginary = self.real_and_imag(x)
        return out.write("complex", out.array(x), real, out.apply("negate", imaginary))

    def real_and_imag(self, x: str) -> list[str]:
        half = ArrayShape(self.real, self._out.array(x).dimensions)
        return [self._out.write(part, half, x) for part in ("real", "imag")]


def _typed(value: str | int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{ord(value)} : ui8" if isinstance(value, str) else f"{value} : i32"


@expands_call(MatrixCall)
def linear_algebra(op: MatrixCall, out: Expansion, *operands: str) -> Parts | None:
    """A call for another device, or from an older jaxlib, became one to today's LAPACK."""
    name = op.custom_call_target
    if name in _BUILT_IN or (name.startswith("lapack_") and not op.is_old):
        return None
    routine = next(_ROUTINES[base] for base in type(op).__mro__ if base in _ROUTINES)
    return routine(op, out, _Lapack(op, out, operands))


@expands_call(factors.TriangularSolveCall)
def triangular_solve(
    op: factors.TriangularSolveCall, out: Expansion, *operands: str
) -> Parts | None:
    """A library's triangular solve became `triangular-solve`."""
    return _solved(op, out, operands) if op.is_old else None


@expands_call(factors.TriangularSolveCall)
def lapack_triangular_solve(
    op: factors.TriangularSolveCall, out: Expansion, *operands: str
) -> Parts:
    """This jaxlib lacks today's form of LAPACK's `trsm`, so it became `triangular-solve`."""
    return _solved(op, out, operands)


def _solved(op: factors.TriangularSolveCall, out: Expansion, operands: Sequence[str]) -> Parts:
    call = _Lapack(op, out, operands)
    flags = call.flags() + [None] * len(call.scalars[4:])
    options = op.solve_attributes(flags)
    op.like(TriangularSolve, op.leaves[0], list(map(out.array, call.arrays)), options)
    texts = {key: str(x).lower() if isinstance(x, bool) else x for key, x in options.items()}
    solution = out.write("triangular-solve", out.array(call.arrays[1]), *call.arrays, **texts)
    return [out.apply("multiply", solution, call.scalars[-1]) if flags else solution]


@expands_call(factors.PivotsToPermutation)
def pivots_to_permutation(op: factors.PivotsToPermutation, out: Expansion, pivots: str) -> Parts:
    """JAX's GPU kernel for pivots became a loop of swaps."""
    return [_permutation(out, out.typed(pivots), op.leaves[0].dimensions[-1])]


def _permutation(out: Expansion, pivots: str, size: int) -> str:
    *batch, steps = out.array(pivots).dimensions
    sizes, axis = [*batch, size], len(batch)
    start = out.bundle(out.typed(0), out.iota(sizes, axis), pivots)
    if not min(steps, size):
        return out.iota(sizes, axis)

    def picked(w: Writer, x: str, place: str) -> str:
        """The element at `place`, or -1 if there is none, broadcast along the last axis."""
        dimensions = w.array(x).dimensions
        only = w.select(w.compare(w.iota(dimensions, axis), "EQ", place), x, -1)
        return w.broadcast_to(w.reduced("maximum", only, w.typed(-1), [axis]), sizes, range(axis))

    def swap(w: Writer, state: str) -> str:
        row, order, given = w.parts(state)
        pivot, places = picked(w, given, row), w.iota(sizes, axis)
        own, other = picked(w, order, row), picked(w, order, pivot)
        is_row = w.all(w.compare(places, "EQ", row), w.compare(other, "GE", 0))
        order = w.select(is_row, other, w.select(w.compare(places, "EQ", pivot), own, order))
        return w.bundle(w.apply("add", row, 1), order, given)

    def goes_on(w: Writer, state: str) -> str:
        return w.compare(w.parts(state)[0], "LT", min(steps, size))

    state, name = out.shapes[start], out.origin.name
    condition = out.define(f"{name}.test", [state], goes_on)
    body = out.define(f"{name}.swap", [state], swap)
    return out.parts(out.add("while", state, start, condition=condition, body=body))[1]


def _triangle(op: MatrixCall, call: _Lapack, place: int = 0) -> str:
    return "L" if op.is_lower(call.flags(place + 1), place) else "U"


def _lu(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    parts = call.call("getrf", call.matrix, call.shape(call.least, kind="s32"), call.info)
    if not isinstance(op, factors.LuDecomposition):
        return parts
    pivots = out.apply("subtract", parts[1], 1)
    return [parts[0], pivots, _permutation(out, pivots, call.rows)]


def _cholesky(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    factor, info = call.call("potrf", call.matrix, call.info, uplo=_triangle(op, call))
    has_workspace = op.custom_call_target == "__cusolver$cholesky"
    return [factor, None, info] if has_workspace else [factor, info]


def _qr(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    return call.call("geqrf", call.matrix, call.shape(call.least))


def _pivoted_qr(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    order = call.shape(call.columns, kind="s32")
    return call.call("geqp3", call.matrix, order, call.shape(call.least))


def _form_q(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    return call.call("orgqr", call.matrix)


def _apply_q(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    options = {key: op.option(key, default=False) for key in ("left", "transpose")}
    return call.call("ormqr", call.shape(*op.leaves[0].dimensions[-2:]), **options)


def _tridiagonal_solve(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    parts = call.call("gtsv", *[call.shape(call.rows)] * 3, call.matrix, call.info)
    return parts if len(op.leaves) > 1 else [parts[3]]


def _eigh(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    values = call.shape(call.rows, kind=call.real)
    return call.call("syevd", call.matrix, values, call.info, mode="V", uplo=_triangle(op, call))


def _svd(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    name, flags = op.custom_call_target.removesuffix("_ffi"), call.flags(2)
    rows, columns, least = call.rows, call.columns, call.least
    is_full = (max(rows, columns),) * 2 in [leaf.dimensions[-2:] for leaf in op.leaves[2:4]]
    is_wanted = flags[1] if len(flags) > 1 else op.option("compute_uv", default=True)
    _, values, u, vt, info = call.call(
        "gesvd" if name.endswith("gesvd") else "gesdd",
        call.matrix,
        call.shape(least, kind=call.real),
        call.shape(rows, rows if is_full else least),
        call.shape(columns if is_full else least, columns),
        call.info,
        mode="N" if not is_wanted else "A" if is_full else "S",
    )
    if not is_wanted:
        return [None, values, None, None, info]
    was_transposed = name == "cusolver_gesvd" and op.is_old and rows < columns
    if op.option("transposed", default=was_transposed):
        return [None, values, vt, u, info]
    return [None, values, u, call.adjoint(vt) if name.endswith(("gesvdj", "gesvdp")) else vt, info]


def _eigenvalues(call: _Lapack) -> list[ArrayShape]:
    values = call.shape(call.rows)
    return [values] if call.is_complex else [values, values]


def _eig(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    vectors = [call.shape(call.rows, call.rows, kind=call.complex)] * 2
    results = *_eigenvalues(call), *vectors, call.info
    *values, left, right, info = call.call("geev", *results, compute_left="V", compute_right="V")
    if not isinstance(op, spectra.PackedEig):
        scratch = [None] * (len(values) + 1) if call.scalars else []
        return [*scratch, *values, left, right, info]
    if call.is_complex:
        return [None, *values, left, right, info]
    axes = [*range(len(call.batch)), len(call.batch) + 1]
    is_second = out.broadcast_to(out.compare(values[1], "LT", 0), call.matrix.dimensions, axes)
    packed = [
        out.select(is_second, out.apply("negate", imaginary), real)
        for real, imaginary in map(call.real_and_imag, (left, right))
    ]
    joined = out.write("complex", call.shape(call.rows, kind=call.complex), *values)
    return [None, joined, *packed, info]


def _schur(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    if ord("S") in call.flags()[3:]:
        raise unknown_form(op, "sorted eigenvalues")
    results = call.matrix, call.matrix, *_eigenvalues(call), call.info, call.info
    form, vectors, *values, chosen, info = call.call("gees", *results, mode="V", sort="N")
    scratch = [None] if call.is_complex else []
    return [form, *scratch, *values, vectors, chosen, info]


def _hessenberg(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    low, high = call.flags(3)[1:]
    return call.call("gehrd", call.matrix, call.shape(call.rows - 1), call.info, low=low, high=high)


def _tridiagonal(op: MatrixCall, out: Expansion, call: _Lapack) -> Parts:
    diagonals = (call.shape(call.rows - n, kind=call.real) for n in (0, 1))
    results = call.matrix, *diagonals, call.shape(call.rows - 1), call.info
    return call.call("sytrd", *results, uplo=_triangle(op, call, 1))


_ROUTINES: dict[Any, Callable[[MatrixCall, Expansion, _Lapack], Parts]] = {
    factors.Lu: _lu,
    factors.LuDecomposition: _lu,
    factors.CholeskyCall: _cholesky,
    factors.Qr: _qr,
    factors.PivotedQr: _pivoted_qr,
    factors.FormQ: _form_q,
    factors.ApplyQ: _apply_q,
    factors.TridiagonalSolve: _tridiagonal_solve,
    spectra.Eigh: _eigh,
    spectra.Svd: _svd,
    spectra.Eig: _eig,
    spectra.PackedEig: _eig,
    spectra.Schur: _schur,
    spectra.Hessenberg: _hessenberg,
    spectra.Tridiagonal: _tridiagonal,
}
