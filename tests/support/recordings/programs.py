"""JAX programs that become library calls, and records of a module with its inputs and outputs."""

import json
import lzma
import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jax.lax import linalg

BLAS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_enable_cublaslt": False}
LT = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_enable_cublaslt": True}
F8 = "float8_e4m3fn"


def of(*sizes, dtype="float32"):
    return sizes, dtype


def convolve(x, w, strides=(1, 1), padding="SAME", labels=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=labels, **options)


def gradients(function):
    def both(x, w):
        result, back = jax.vjp(function, x, w)
        return result, back(jnp.cos(jnp.arange(result.size)).reshape(result.shape))

    return both


def scaled(a, b, p, q):
    return (a.astype("float32") * p) @ (b.astype("float32") * q)


def requantised(a, b, p, q, r):
    product = scaled(a, b, p, q)
    return jnp.clip(product / (r * r + 1), -448, 448).astype(F8), jnp.abs(product).max()


def block_scaled(a, b, *powers):
    p, q = (jnp.exp2(jnp.round(power / 2)).astype("float8_e8m0fnu") for power in powers)
    return lax.scaled_dot(a, b, lhs_scale=p, rhs_scale=q, preferred_element_type=jnp.float32)


def symmetric(a):
    return a @ a.conj().mT + jnp.eye(a.shape[-1])


def eigh(a, **options):
    vectors, values = linalg.eigh(a, symmetrize_input=False, **options)
    return values, jnp.abs(vectors)


def eig(a, **options):
    values, *vectors = linalg.eig(a, **options)
    return [jnp.abs(vector) @ jnp.abs(values + 1j)[..., None] for vector in vectors]


def svd(a, **options):
    u, s, vt = linalg.svd(a, full_matrices=False, **options)
    return s, jnp.abs(u), jnp.abs(vt), (u * s[..., None, :]) @ vt


def least_squares(a, b):
    packed, taus = jnp.linalg.qr(a, mode="raw")
    return packed, taus, linalg.ormqr(packed.mT, taus, b, transpose=True)


def products():
    a, b, bias, c = of(16, 32), of(32, 24), of(24), of(16, 24)
    for name, options in (("triton", {}), ("blas", BLAS), ("lt", LT)):
        yield f"{name}_plain", jnp.matmul, [a, b], options
        yield f"{name}_alpha_beta", lambda a, b, c: 2.5 * (a @ b) + c, [a, b, c], options
        batched = partial(jnp.einsum, "kbm,bnk->bnm")
        yield f"{name}_batched", batched, [of(16, 3, 8), of(3, 12, 16)], options
    yield "complex", lambda a, b: (1 + 2j) * (a @ b), [of(16, 16, dtype="complex64")] * 2, BLAS
    exact = partial(jnp.matmul, preferred_element_type="int32")
    yield "int8", exact, [of(16, 16, dtype="int8")] * 2, BLAS
    yield "bf16", jnp.matmul, [of(16, 16, dtype="bfloat16")] * 2, BLAS
    for name, f in (("bias", lambda x: x), ("relu", nn.relu), ("gelu", nn.gelu), ("silu", nn.silu)):
        yield f"lt_{name}", lambda a, b, v, f=f: f(a @ b + v), [a, b, bias], LT
    yield "lt_bare_relu", lambda a, b: nn.relu(a @ b), [a, b], LT
    yield "lt_both", lambda a, b, v, c: nn.relu(a @ b + c + v), [a, b, bias, c], LT
    yield "lt_aux", lambda a, b, v: (nn.gelu(y := a @ b + v), y), [a, b, bias], LT
    yield "lt_rows", lambda a, b, v: (a @ b + v[:, None]).T, [of(16, 32), of(32, 16), of(16)], LT
    f8 = [of(16, 32, dtype=F8), of(32, 16, dtype=F8), of(), of()]
    yield "f8", scaled, f8, LT
    yield "f8_relu", lambda *x: nn.relu(scaled(*x)), f8, LT
    yield "f8_matrix", lambda c, *x: scaled(*x) + c, [of(16, 16), *f8], LT
    yield "f8_out", requantised, [*f8, of()], LT
    half = [of(16, dtype="float16"), *f8[:2], of(dtype="float16"), of(dtype="float16")]
    yield (
        "f8_bias",
        lambda v, a, b, p, q: (a.astype(v.dtype) * p) @ (b.astype(v.dtype) * q) + v,
        half,
        LT,
    )
    blocks = [of(32, 64, dtype=F8), of(64, 32, dtype=F8), of(32, 2), of(2, 32)]
    yield "scaled_dot", block_scaled, blocks, {"xla_gpu_experimental_scaled_dot_with_triton": True}
    groups = np.array([5, 0, 11], "int32")
    yield "ragged", lambda a, b: lax.ragged_dot(a, b, groups), [of(16, 16), of(3, 16, 8)], {}


def convolutions():
    x, w = of(2, 7, 6, 4), of(3, 2, 4, 8)
    variants = {
        "plain": (convolve, w),
        "strided": (partial(convolve, strides=(2, 3)), w),
        "valid": (partial(convolve, strides=(2, 2), padding="VALID"), w),
        "dilated": (partial(convolve, rhs_dilation=(2, 1)), w),
        "padded": (partial(convolve, padding=((2, 2), (1, 1)), strides=(3, 2)), w),
        "transposed": (partial(convolve, padding=((2, 2), (1, 1)), lhs_dilation=(2, 2)), w),
        "grouped": (partial(convolve, feature_group_count=2), of(3, 3, 2, 6)),
        "depthwise": (partial(convolve, feature_group_count=4, strides=(2, 2)), of(3, 3, 1, 4)),
        "pointwise": (convolve, of(1, 1, 4, 8)),
        "reversed": (lambda x, w: convolve(x, w[::-1, ::-1]), w),
    }
    for name, (function, kernel) in variants.items():
        yield f"conv_{name}", gradients(function), [x, kernel], {}
    line = partial(convolve, strides=(2,), labels=("NCH", "OIH", "NCH"))
    yield "conv_1d", gradients(line), [of(2, 3, 9), of(4, 3, 3)], {}
    for dtype in ("float32", "float16"):
        x, w, v, z = (of(*s, dtype=dtype) for s in ((1, 5, 5, 8), (3, 3, 8, 8), (8,), (1, 5, 5, 8)))
        functions = {"bias": lambda y: y, "relu": nn.relu, "elu": nn.elu, "relu6": nn.relu6}
        functions["leaky"] = lambda y: jnp.where(y > 0, y, y * 0.25)
        fused = {"xla_gpu_use_runtime_fusion": True} if dtype == "float16" else {}
        for name, f in functions.items():
            yield (
                f"conv_{name}_{dtype}",
                lambda x, w, v, f=f: f(convolve(x, w) + v),
                [x, w, v],
                fused,
            )
        side = lambda x, w, v, z: nn.relu(0.5 * convolve(x, w) + 3 * z + v)  # noqa: E731
        yield f"conv_side_{dtype}", side, [x, w, v, z], {}


def rankings():
    yield "top_k", partial(lax.top_k, k=4), [of(2, 2048)], {}
    yield "top_k_line", partial(lax.top_k, k=8), [of(1024, dtype="bfloat16")], {}
    yield "approx_top_k", partial(lax.approx_max_k, k=4), [of(2, 256)], {}
    yield "sort", lambda x: jnp.sort(jnp.tile(x, 700) * jnp.arange(70000))[::997], [of(100)], {}
    for name, options in (("up", {}), ("down", {"descending": True})):
        order = lambda x, o=options: jnp.argsort(jnp.tile(x, 700), **o)[..., ::997]  # noqa: E731
        yield f"argsort_{name}", order, [of(100)], {}
        yield f"argsort_rows_{name}", order, [of(2, 100, dtype="int32")], {}
    down = lambda x: lax.top_k(jnp.tile(x, 700), 70000)[1][::997]  # noqa: E731
    yield "top_all", down, [of(100, dtype="int32")], {}
    yield "random", lambda x: x + jax.random.normal(jax.random.key(1), x.shape), [of(9)], {}


def factorisations():
    for dtype in ("float32", "complex64"):
        square, tall, wide = (of(2, *s, dtype=dtype) for s in ((4, 4), (5, 3), (3, 5)))
        programs = {
            "lu": (linalg.lu, [tall]),
            "solve": (jnp.linalg.solve, [square, square]),
            "cholesky": (lambda a: jnp.linalg.cholesky(symmetric(a)), [square]),
            "qr": (jnp.linalg.qr, [tall]),
            "qr_complete": (partial(jnp.linalg.qr, mode="complete"), [tall]),
            "ormqr": (least_squares, [tall, tall]),
            "eigh": (lambda a: eigh(symmetric(a)), [square]),
            "eigh_upper": (partial(eigh, lower=False), [of(4, 4, dtype=dtype)]),
            "svd_tall": (svd, [tall]),
            "svd_wide": (svd, [wide]),
            "svd_qr": (partial(svd, algorithm=linalg.SvdAlgorithm.QR), [tall]),
            "svd_qr_wide": (partial(svd, algorithm=linalg.SvdAlgorithm.QR), [wide]),
            "svd_polar": (partial(svd, algorithm=linalg.SvdAlgorithm.POLAR), [tall]),
            "singular_values": (jnp.linalg.svdvals, [wide]),
            "adjoint": (
                partial(linalg.triangular_solve, transpose_a=True, conjugate_a=True),
                [square] * 2,
            ),
            "tridiagonal": (lambda a: linalg.tridiagonal(symmetric(a)), [square]),
            "eig_vectors": (eig, [square]),
            "eig_right": (partial(eig, compute_left_eigenvectors=False), [square]),
            "qr_pivoted": (partial(linalg.qr, pivoting=True), [tall]),
            "eig": (lambda a: jnp.sort(jnp.abs(jnp.linalg.eigvals(a))), [square]),
        }
        for name, (function, shapes) in programs.items():
            yield f"{name}_{dtype}", function, shapes, {}
    yield "tridiagonal_solve", linalg.tridiagonal_solve, [of(5), of(5), of(5), of(5, 2)], {}


def generated(random, sizes, dtype):
    """Quarters, which every type holds exactly and which keep the records short."""
    parts = random.integers(-12, 13, (2, *sizes)) / (1 if "int" in dtype else 4)
    values = parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]
    return np.asarray(values).astype(jnp.dtype(dtype))


def listed(array):
    array = np.asarray(array)
    if array.dtype.kind in "iub":
        return array.tolist()
    if array.dtype.kind == "c":
        return {"real": listed(array.real), "imag": listed(array.imag)}
    return np.round(array.astype(float), 6).tolist()


def inputs_for(shapes):
    random = np.random.default_rng(0)
    return [generated(random, *shape) for shape in shapes]


def record(module, inputs, outputs):
    return {
        "module": re.sub(r', metadata=\{(?:[^"}]|"[^"]*")*\}', "", module),
        "inputs": list(map(listed, inputs)),
        "outputs": list(map(listed, jax.tree_util.tree_leaves(outputs))),
    }


def save(records, path):
    Path(path).write_bytes(lzma.compress(json.dumps(records).encode()))
