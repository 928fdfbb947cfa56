"""Makes old_lapack.json.xz. Run it with jax and jaxlib 0.4.26, which call LAPACK without FFI."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.lax import linalg
from programs import inputs_for, record, save

SQUARE, TALL = (2, 3, 3), (2, 4, 2)


def triangular_solves(a):
    adjoint = {"lower": True, "transpose_a": True, "conjugate_a": True, "unit_diagonal": True}
    choices = ({}, {"left_side": True, "transpose_a": True}, adjoint)
    return [linalg.triangular_solve(a[0] + 9 * jnp.eye(3), a[1], **choice) for choice in choices]


PROGRAMS = {
    "lu": (linalg.lu, TALL),
    "cholesky": (lambda a: linalg.cholesky(a @ a.conj().mT + jnp.eye(3)), SQUARE),
    "qr": (linalg.qr, TALL),
    "eigh": (partial(linalg.eigh, symmetrize_input=False), SQUARE),
    "eigh_upper": (partial(linalg.eigh, symmetrize_input=False, lower=False), SQUARE),
    "svd": (linalg.svd, TALL),
    "svd_thin": (partial(linalg.svd, full_matrices=False), TALL),
    "singular_values": (partial(linalg.svd, compute_uv=False), TALL),
    "eig": (linalg.eig, SQUARE),
    "schur": (linalg.schur, SQUARE),
    "hessenberg": (linalg.hessenberg, SQUARE),
    "tridiagonal": (linalg.tridiagonal, SQUARE),
    "tridiagonal_upper": (partial(linalg.tridiagonal, lower=False), SQUARE),
    "triangular": (triangular_solves, SQUARE),
}

if __name__ == "__main__":
    records = {}
    for dtype in ("float32", "complex64"):
        for name, (function, sizes) in PROGRAMS.items():
            inputs = inputs_for([(sizes, dtype)])
            lowered = jax.jit(function).lower(*inputs)
            outputs = lowered.compile()(*inputs)
            records[f"{name}_{dtype}"] = record(lowered.as_text("hlo"), inputs, outputs)
    save(records, Path(__file__).with_suffix(".json.xz"))
