"""Programs as JAX lowers them and as XLA optimises them, against JAX's own results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hlo_lab as hl
from support import shared


def attention(x, w):
    heads = (x @ w).reshape(8, 2, 4).transpose(1, 0, 2)
    scores = jnp.where(jnp.tri(8, dtype=bool), heads @ heads.mT, -jnp.inf)
    return jnp.sum(jax.nn.gelu(jax.nn.softmax(scores) @ heads) ** 2)


def pooled(x, w):
    maps = lax.conv(x.reshape(1, 1, 8, 8), w[:3, :6].reshape(2, 1, 3, 3), (1, 1), "SAME")
    return jnp.sum(
        lax.reduce_window(maps, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID") ** 2
    )


def recurrent(x, w):
    return lax.scan(lambda h, row: (jnp.tanh(h @ w + row), h), x[0], x)[1].sum()


def indexed(x, w):
    order = jnp.argsort(x[0])
    return x[order].at[jnp.argmax(w, 0)].add(w), jnp.cumsum(x, 1), lax.top_k(w, 3), jnp.median(x, 0)


def sampled(x, w):
    key = jax.random.key(1)
    return x + jax.random.normal(key, x.shape), jax.random.permutation(key, 8)


PROGRAMS = {
    **{loss.__name__: jax.value_and_grad(loss, (0, 1)) for loss in (attention, pooled, recurrent)},
    "indexed": indexed,
    "sampled": sampled,
    "spectral": lambda x, w: jnp.fft.irfft2(jnp.fft.rfft2(x) * jnp.fft.rfft2(w)).T,
    "special": lambda x, w: (jax.scipy.special.gammaln(x * x), jnp.arcsinh(w), x // w, x % w),
}


@pytest.mark.parametrize("is_compiled", [False, True], ids=["lowered", "compiled"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name, is_compiled):
    inputs = list(np.random.default_rng(0).normal(0, 0.5, (2, 8, 8)).astype(np.float32))
    function = jax.jit(PROGRAMS[name], keep_unused=True)
    lowered = function.lower(*inputs)
    module = hl.load(lowered.compile() if is_compiled else lowered)
    assert [finding for finding in hl.check(module) if finding.severity == "error"] == []
    outputs = hl.run(module, inputs, on="reference").outputs
    for found, wanted in zip(outputs, jax.tree.leaves(function(*inputs)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-5)


@pytest.mark.acceptance
def test_a_module_optimised_for_a_gpu_equals_its_unoptimised_form():
    folder = shared("corpus/vllm_a100/dump_debug")
    before, after = (
        next(folder.glob(f"*{when}_optimizations.txt")) for when in ("before", "after")
    )
    first = hl.run(before, on="reference")
    for found, wanted in zip(
        hl.run(after, first.inputs, on="reference").outputs, first.outputs, strict=True
    ):
        found, wanted = found.astype(float), wanted.astype(float)
        assert np.abs(found - wanted).max() <= 0.02 * np.abs(wanted).max()
