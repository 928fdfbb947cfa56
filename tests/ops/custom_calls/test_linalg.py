"""Library calls for linear algebra and top-k, against JAX's own results."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.lax import linalg

import hlo_lab as hl
from support import shared

SQUARE, TALL, WIDE = (2, 4, 4), (2, 1, 5, 3), (3, 5)
QR = linalg.SvdAlgorithm.QR


def applied_q(a):
    packed, factors = jnp.linalg.qr(a, mode="raw")
    options = [{"left": x, "transpose": y} for x in (True, False) for y in (True, False)]
    return [linalg.ormqr(packed.mT, factors, a + 1, **option) for option in options]


def triangular_solves(a):
    names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    choices = [dict(zip(names, map(bool, x), strict=True)) for x in np.ndindex((2,) * 5)]
    return [linalg.triangular_solve(a + 4 * jnp.eye(4), a, **choice) for choice in choices[::3]]


PROGRAMS = {
    "lu": (linalg.lu, TALL),
    "lu_wide": (linalg.lu, WIDE),
    "inverse": (jnp.linalg.inv, SQUARE),
    "cholesky": (lambda a: jnp.linalg.cholesky(a @ a.conj().mT + jnp.eye(4)), SQUARE),
    "cholesky_fails": (jnp.linalg.cholesky, SQUARE),
    "qr": (partial(jnp.linalg.qr, mode="complete"), TALL),
    "qr_wide": (jnp.linalg.qr, WIDE),
    "qr_pivoted": (partial(linalg.qr, pivoting=True), TALL),
    "applied_q": (applied_q, SQUARE),
    "triangular": (triangular_solves, SQUARE),
    "eigh": (partial(linalg.eigh, symmetrize_input=False), SQUARE),
    "eigh_upper": (partial(linalg.eigh, symmetrize_input=False, lower=False), SQUARE),
    "svd": (jnp.linalg.svd, TALL),
    "svd_thin": (partial(jnp.linalg.svd, full_matrices=False), WIDE),
    "svd_by_qr": (partial(linalg.svd, algorithm=QR), WIDE),
    "singular_values": (jnp.linalg.svdvals, TALL),
    "eig": (linalg.eig, SQUARE),
    # Each Schur vector has a free phase, and two builds of LAPACK may choose differently.
    "schur": (lambda a: [abs(part) for part in linalg.schur(a)], SQUARE),
    "hessenberg": (linalg.hessenberg, SQUARE),
    "tridiagonal": (linalg.tridiagonal, SQUARE),
    "tridiagonal_upper": (partial(linalg.tridiagonal, lower=False), SQUARE),
    "tridiagonal_solve": (lambda a: linalg.tridiagonal_solve(*a[:, :3].swapaxes(0, 1), a), SQUARE),
    "top_k": (lambda a: lax.top_k(jnp.round(a.real * 2) + 0.5, 3), (2, 3, 40)),
    "approx_max_k": (lambda a: lax.approx_max_k(a.real, 3), (2, 40)),
}
ITERATIVE = ("eigh", "svd", "singular_values", "eig")


def random(sizes, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *sizes))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def assert_same(module, inputs, wanted, tolerance=1e-4):
    found = hl.run(module, list(inputs), on="reference").outputs
    for a, b in zip(found, jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def assert_as_jax(function, a, tolerance=1e-4):
    lowered = jax.jit(function).lower(a)
    compiled = lowered.compile()
    for text in (lowered.as_text("hlo"), compiled.as_text()):
        assert_same(text, [a], compiled(a), tolerance)


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        *(
            pytest.param(x, marks=pytest.mark.acceptance)
            for x in ("complex64", "float64", "complex128")
        ),
    ],
)
@pytest.mark.parametrize("name", PROGRAMS)
def test_as_jax_on_cpu(name, dtype):
    function, sizes = PROGRAMS[name]
    is_double = dtype in ("float64", "complex128")
    with jax.enable_x64(is_double):
        assert_as_jax(function, random(sizes, dtype), 1e-10 if is_double else 1e-4)


@pytest.mark.parametrize("name", ["applied_q", "eig", "schur"])
def test_complex_numbers(name):
    function, sizes = PROGRAMS[name]
    assert_as_jax(function, random(sizes, "complex64"))


@pytest.mark.acceptance
@pytest.mark.parametrize("sizes", [(2, 1, 1), (0, 3, 3), (0, 0)])
@pytest.mark.parametrize(
    "name", ["lu", "cholesky_fails", "qr", *ITERATIVE, "schur", "hessenberg", "tridiagonal"]
)
def test_the_smallest_matrices(name, sizes):
    if 0 in sizes[-1:] and name in ("hessenberg", "tridiagonal"):
        pytest.skip("JAX refuses it")
    assert_as_jax(PROGRAMS[name][0], random(sizes, "float32"))


@pytest.mark.parametrize("name", ITERATIVE)
def test_an_infinity_gives_nan_in_its_own_matrix_alone(name):
    a = random(SQUARE, "float32")
    module = hl.load(jax.jit(PROGRAMS[name][0]).lower(a).as_text("hlo"))
    a[0, 0, 0] = np.inf
    for output in hl.run(module, [a], on="reference").outputs:
        assert np.isnan(output[0]).all()
        assert np.isfinite(output[1]).all()


def recorded(file):
    """JAX ships modules with the results that it got from them on GPUs and TPUs."""

    def records(value):
        if isinstance(value, dict):
            yield from (
                [value] if "inputs" in value else (x for v in value.values() for x in records(v))
            )

    folder = "jax._src.internal_test_util.export_back_compat_test_data"
    names = vars(pytest.importorskip(f"{folder}.{file}"))
    return list(records({key: value for key, value in names.items() if key.startswith("data")}))


@pytest.mark.parametrize(
    ("file", "has_signs"),
    [
        ("cuda_cholesky_solver_potrf", True),
        ("cuda_lu_cusolver_getrf", True),
        ("cuda_lu_pivots_to_permutation", True),
        ("cuda_qr_cusolver_geqrf", False),
        ("cuda_eigh_cusolver_syev", False),
        ("cuda_svd_cusolver_gesvd", False),
        ("cuda_tridiagonal_cusolver_sytrd", True),
        ("cuda_tridiagonal_solve", True),
        ("cuda_threefry2x32", True),
        ("cuda_lgamma", True),
        ("cuda_digamma", True),
        ("cpu_lgamma", True),
        ("cpu_digamma", True),
        ("rocm_cholesky_solver_potrf", True),
        ("rocm_lu_rocsolver_getrf", True),
        ("rocm_qr_hipsolver_geqrf", False),
        ("rocm_svd_hipsolver_gesvd", False),
        ("rocm_tridiagonal_hipsolver_sytrd", True),
        ("rocm_threefry2x32", True),
        ("tpu_Lu", True),
        ("tpu_Qr", False),
        ("tpu_Eigh", False),
    ],
)
def test_as_recorded_on_accelerators(file, has_signs):
    from jax._src.lib import _jax

    records = recorded(file)
    assert records
    for record in records:
        proto = _jax.mlir.mlir_module_to_xla_computation(record["mlir_module_serialized"])
        module = hl.load(proto.as_serialized_hlo_module_proto())
        found = hl.run(module, list(record["inputs"]), on="reference").outputs
        for a, b in zip(found, record["expected_outputs"], strict=True):
            if "eigh" in file.lower() and a.ndim > 1:  # The other eigenvalues are all 0.
                a, b = a[:, [0, -1]], b[:, [0, -1]]
            a, b = (a, b) if has_signs else (np.abs(a), np.abs(b))
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4 * np.abs(b).max())


def test_the_older_cusolver_calls_of_a_real_dump():
    path = shared("corpus/hloenv/jaxrl/module_0140.jit_qr.53.before_optimizations.txt")
    a = random((2, 256, 23), "float32")
    assert_same(path, [a], np.linalg.qr(a))
