"""Small JAX programs, each of two f32[8,8], that between them use most kinds of op."""

import jax
import jax.numpy as jnp
from jax import lax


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
