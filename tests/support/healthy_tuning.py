"""Healthy programs on which the noise measure may be tuned. They need only jax and NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy import linalg, special

from support.healthy import Programs

PROGRAMS = Programs()
program = PROGRAMS.add
tree_map = jax.tree.map


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def with_sgd(loss, params, *batch):
    def step(params, *batch):
        value, grads = jax.value_and_grad(loss)(params, *batch)
        return value, tree_map(lambda p, g: p - 0.1 * g, params, grads)

    return step, (params, *batch)


def with_gradients(loss, params, *batch):
    return jax.value_and_grad(loss), (params, *batch)


def with_adam(loss, params, *batch, eps=1e-8):
    """Its first step, which divides each gradient by its own size."""

    def step(params, m, v, count, *batch):
        value, grads = jax.value_and_grad(loss)(params, *batch)
        count += 1
        m = tree_map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = tree_map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)

        def update(p, m, v):
            m, v = m / (1 - 0.9**count).astype(p.dtype), v / (1 - 0.999**count).astype(p.dtype)
            return p - 1e-2 * m / (jnp.sqrt(v) + eps)

        return value, tree_map(update, params, m, v), m, v, count

    zeros = tree_map(np.zeros_like, params)
    return step, (params, zeros, zeros, np.int32(0), *batch)


def mlp(params, x):
    w1, b1, w2, b2 = params
    return jax.nn.relu(x @ w1 + b1) @ w2 + b2


def mlp_loss(params, x, y):
    return cross_entropy(mlp(params, x), y)


def mlp_arguments(d):
    params = [
        d.weights(24, 48),
        d.normal(48, scale=0.1),
        d.weights(48, 10),
        d.normal(10, scale=0.1),
    ]
    return params, d.normal(32, 24), d.integers(10, 32)


@program("f32", "bf16", "f16")
def mlp_sgd(d):
    return with_sgd(mlp_loss, *mlp_arguments(d))


@program("f32", "bf16")
def mlp_adam(d):
    return with_adam(mlp_loss, *mlp_arguments(d))


@program("bf16", "f16")
def mixed_adam(d):
    def loss(params, x, y):
        logits = mlp(tree_map(lambda p: p.astype(x.dtype), params), x)
        return cross_entropy(logits.astype(jnp.float32), y)

    params, x, y = mlp_arguments(d)
    return with_adam(loss, tree_map(np.float32, params), x, y)


@program("f32", "bf16")
def clipped_with_dropout(d):
    def loss(params, x, y, key):
        logits = mlp(params, jnp.where(jax.random.bernoulli(key, 0.8, x.shape), x / 0.8, 0))
        return cross_entropy(logits, y), logits

    def step(params, x, y, key):
        grads, logits = jax.grad(loss, has_aux=True)(params, x, y, key)
        norm = jnp.sqrt(sum(jnp.sum(g * g) for g in grads))
        clipped = [g * jnp.minimum(1, 0.5 / norm) for g in grads]
        return clipped, norm, logits.argmax(-1), jnp.mean(logits.argmax(-1) == y)

    return step, (*mlp_arguments(d), d.key())


def convolve(x, w, strides=(1, 1), **more):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, strides, "SAME", dimension_numbers=layout, **more)


def cnn_loss(params, x, y):
    h = convolve(x, params["kernel"]) + params["bias"]
    h = (h - h.mean((0, 1, 2))) * lax.rsqrt(h.var((0, 1, 2)) + 1e-5) * params["scale"]
    h = lax.reduce_window(jax.nn.relu(h), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return cross_entropy(h.reshape(len(h), -1) @ params["head"], y)


def cnn_arguments(d):
    params = {
        "kernel": d.weights(3, 3, 3, 8),
        "bias": d.normal(8, scale=0.1),
        "scale": d.uniform(0.5, 1.5, 8),
        "head": d.weights(128, 5),
    }
    return params, d.normal(4, 8, 8, 3), d.integers(5, 4)


@program("f32", "bf16", "f16")
def cnn_sgd(d):
    return with_sgd(cnn_loss, *cnn_arguments(d))


@program()
def cnn_adam(d):
    return with_adam(cnn_loss, *cnn_arguments(d))


def transformer_loss(p, tokens):
    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)

    x = p["embedding"][tokens[:, :-1]]
    q, k, v = jnp.split((norm(x) @ p["qkv"] + p["bias"]).reshape(2, 8, 6, 8), 3, axis=2)
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8**0.5
    scores = jnp.where(jnp.tri(8, dtype=bool), scores, jnp.finfo(x.dtype).min)
    x += jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape)
    x += jax.nn.gelu(norm(x) @ p["up"]) @ p["down"]
    return cross_entropy(x @ p["embedding"].T, tokens[:, 1:])


def transformer_arguments(d):
    shapes = {"embedding": (20, 16), "qkv": (16, 48), "up": (16, 32), "down": (32, 16)}
    params = {name: d.weights(*shape) for name, shape in shapes.items()}
    return {**params, "bias": d.normal(48, scale=0.1)}, d.integers(20, 2, 9)


@program("f32", "bf16", "f16")
def transformer_gradients(d):
    return with_gradients(transformer_loss, *transformer_arguments(d))


@program()
def transformer_adam(d):
    return with_adam(transformer_loss, *transformer_arguments(d))


@program("f32", "bf16")
def lstm(d):
    def loss(w, xs, target):
        def cell(state, x):
            h, c = state
            i, f, g, o = jnp.split(jnp.concatenate([x, h], -1) @ w, 4, -1)
            c = jax.nn.sigmoid(f + 1) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        (h, _), _ = lax.scan(cell, (jnp.zeros_like(target),) * 2, xs)
        return jnp.mean((h - target) ** 2)

    return with_gradients(loss, d.weights(12, 32), d.normal(10, 4, 4), d.normal(4, 8))


@program("f32", "bf16")
def embedding(d):
    def loss(table, left, right, labels):
        scores = jnp.sum(table[left] * table[right], -1)
        return jnp.mean(jax.nn.softplus(jnp.where(labels, -scores, scores)))

    pairs = d.integers(12, 128), d.integers(30, 128)
    return with_gradients(loss, d.normal(30, 8, scale=0.5), *pairs, d.integers(2, 128))


@program("f32", "bf16")
def experts(d):
    def loss(p, x):
        gates, chosen = lax.top_k(jax.nn.softmax(x @ p["router"]), 2)
        outputs = jax.nn.silu(jnp.einsum("td,tkde->tke", x, p["experts"][chosen]))
        return jnp.mean((jnp.einsum("tk,tke->te", gates, outputs) - x) ** 2)

    params = {"router": d.weights(8, 6), "experts": d.normal(6, 8, 8, scale=0.3)}
    return with_gradients(loss, params, d.normal(48, 8))


@program()
def ten_steps_of_momentum(d):
    def train(params, x, y):
        def step(state, _):
            value, grads = jax.value_and_grad(mlp_loss)(state[0], x, y)
            speed = tree_map(lambda s, g: 0.9 * s + g, state[1], grads)
            return (tree_map(lambda p, s: p - 0.1 * s, state[0], speed), speed), value

        return lax.scan(step, (params, tree_map(jnp.zeros_like, params)), length=10)

    return train, mlp_arguments(d)


@program("f32", "bf16")
def convolutions(d):
    def stack(x, depthwise, dilated, up):
        h = convolve(x, depthwise, (2, 2), feature_group_count=8)
        h = convolve(jax.nn.leaky_relu(h), dilated, rhs_dilation=(2, 2))
        return lax.conv_transpose(h, up, (2, 2), "SAME")

    kernels = d.weights(3, 3, 1, 8), d.weights(3, 3, 8, 16), d.weights(2, 2, 16, 3)
    return stack, (d.normal(2, 12, 12, 8), *kernels)


@program("f32", "f64")
def solve(d):
    def solved(a, b):
        x = jnp.linalg.solve(a, b)
        return x, jnp.linalg.norm(a @ x - b), jnp.linalg.slogdet(a)

    return solved, (d.normal(24, 24), d.normal(24, 3))


@program()
def cholesky(d):
    def likelihood(a, y):
        factor = jnp.linalg.cholesky(a)
        return y @ linalg.cho_solve((factor, True), y) / 2 + jnp.log(jnp.diag(factor)).sum()

    return with_gradients(likelihood, d.positive_definite(16, 1e3), d.normal(16))


@program()
def least_squares(d):
    return lambda a, b: jnp.linalg.lstsq(a, b), (d.normal(40, 8), d.normal(40))


@program()
def qr(d):
    def factored(a):
        q, r = jnp.linalg.qr(a)
        return q, r, q.T @ q - jnp.eye(12)

    return factored, (d.normal(20, 12),)


@program()
def eigh(d):
    def spectrum(a):
        values, vectors = jnp.linalg.eigh(a)
        return values, vectors, vectors * lax.rsqrt(values) @ vectors.T

    return spectrum, (d.positive_definite(12),)


@program()
def svd(d):
    def truncated(a):
        u, s, vt = jnp.linalg.svd(a, full_matrices=False)
        return s, u[:, :4] * s[:4] @ vt[:4]

    return truncated, (d.normal(16, 12),)


@program("f32", "f64")
def conjugate_gradients(d):
    def solved(a, b):
        def step(state):
            x, r, p, count = state
            alpha = r @ r / (p @ a @ p)
            rest = r - alpha * (a @ p)
            return x + alpha * p, rest, rest + rest @ rest / (r @ r) * p, count + 1

        def goes_on(state):
            return (jnp.linalg.norm(state[1]) > 1e-4) & (state[3] < 100)

        x, _, _, count = lax.while_loop(goes_on, step, (jnp.zeros_like(b), b, b, 0))
        return x, count

    return solved, (d.positive_definite(32, 30), d.normal(32))


@program()
def newton(d):
    def root(a, b):
        def residual(x):
            return a @ x + x**3 - b

        def step(state):
            x, count = state
            return x - jnp.linalg.solve(jax.jacfwd(residual)(x), residual(x)), count + 1

        def goes_on(state):
            return (jnp.abs(residual(state[0])).max() > 1e-5) & (state[1] < 20)

        return lax.while_loop(goes_on, step, (jnp.ones_like(b), 0))[0]

    return root, (d.positive_definite(8), d.normal(8))


@program("f32", "f64")
def fft_filter(d):
    def filtered(x):
        spectrum = jnp.fft.rfft(x)
        smooth = jnp.fft.irfft(spectrum * jnp.exp(-40 * jnp.fft.rfftfreq(500)))
        return smooth, jnp.abs(spectrum) ** 2

    return filtered, (d.normal(4, 500, mean=3),)


@program()
def fft_of_a_tone(d):
    def analysed(phase):
        spectrum = jnp.fft.fft(jnp.sin(2 * jnp.pi * 5 * jnp.arange(128) / 128 + phase))
        return spectrum, jnp.angle(spectrum), jnp.log(jnp.abs(spectrum) + 1e-9)

    return analysed, (d.normal(),)


@program()
def complex_waves(d):
    def propagated(real, imaginary, phase):
        field = jnp.fft.ifft2(jnp.fft.fft2(lax.complex(real, imaginary)) * jnp.exp(1j * phase))
        return field @ field.conj().T, jnp.sqrt(field) / (1 + field)

    return propagated, (d.normal(16, 16), d.normal(16, 16), d.uniform(-20, 20, 16, 16))


def runge_kutta(slope, y, dt, steps):
    def step(y, _):
        a = slope(y)
        b = slope(y + dt / 2 * a)
        c = slope(y + dt / 2 * b)
        return y + dt / 6 * (a + 2 * b + 2 * c + slope(y + dt * c)), y

    return lax.scan(step, y, length=steps)[1]


@program()
def pendulums(d):
    def swing(y):
        return runge_kutta(lambda y: jnp.stack([y[1], -9.8 * jnp.sin(y[0])]), y, 0.05, 60)

    return swing, (d.normal(2, 6),)


@program()
def lorenz(d):
    def slope(v):
        x, y, z = v
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    return lambda v: runge_kutta(slope, v, 0.08, 120), (d.normal(3, 4, scale=5),)


@program()
def logistic_map(d):
    def orbit(x):
        return lax.scan(lambda x, _: (3.9 * x * (1 - x), x), x, length=80)[1]

    return orbit, (d.uniform(0.1, 0.9, 8),)


@program()
def adaptive_oscillator(d):
    def solved(y, mu):
        def slope(y, _):
            return jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

        return odeint(slope, y, jnp.linspace(0, 3, 5), rtol=1e-4, atol=1e-5, mxstep=100)

    return solved, (d.normal(2), d.uniform(0.5, 1.5))


@program("f32", "bf16")
def heat(d):
    def diffused(u):
        return lax.fori_loop(
            0, 50, lambda _, u: u + 0.2 * (jnp.roll(u, 1) + jnp.roll(u, -1) - 2 * u), u
        )

    return diffused, (d.normal(64),)


@program("f32", "bf16")
def long_sums(d):
    def sums(x, y):
        return x.sum(), y.sum(), x @ y, x.reshape(-1, 8).mean(0), special.logsumexp(y)

    return sums, (d.uniform(0, 1, 100_000), d.normal(100_000))


@program("f32", "f16")
def running_sums(d):
    def sums(x, rates):
        return jnp.cumsum(x), jnp.cumprod(1 + rates, axis=1)

    return sums, (d.normal(1024), d.normal(4, 64, scale=0.02))


@program("f32", "bf16")
def segment_sums(d):
    def means(x, groups):
        counts = jax.ops.segment_sum(jnp.ones_like(x), groups, 16)
        return jax.ops.segment_sum(x, groups, 16) / counts

    return means, (d.normal(2000, mean=1), d.integers(16, 2000))


@program()
def cancelling_variance(d):
    def moments(x):
        return (x * x).mean(0) - x.mean(0) ** 2, x.var(0), (x - x.mean(0)).sum(0)

    return moments, (d.normal(2000, 6, mean=100),)


@program()
def special_functions(d):
    def values(x, p):
        gammas = special.gammaln(x), special.digamma(x), special.i0e(x)
        return *gammas, special.erf(x - 3), special.erfc(x), special.ndtri(p), special.logit(p)

    return values, (d.uniform(0.1, 8, 200), d.uniform(0.001, 0.999, 200))


@program("f32", "f16")
def elementary_functions(d):
    def values(x, y):
        return (
            jnp.tan(x),
            jnp.arctan2(x, y),
            y**x,
            jnp.expm1(x) - x,
            jnp.sinh(x),
            x % y,
            jnp.cbrt(x),
        )

    return values, (d.normal(300), d.uniform(0.1, 3, 300))


@program("f32", "bf16")
def sampling(d):
    def samples(key, logits):
        first, second = jax.random.split(key)
        ordered = jnp.sort(logits)[:, ::-1]
        kept = jnp.sum(jnp.cumsum(jax.nn.softmax(ordered), -1) < 0.9, -1, keepdims=True)
        nucleus = jnp.where(logits < jnp.take_along_axis(ordered, kept, -1), -jnp.inf, logits)
        return jax.random.categorical(first, nucleus / 0.7), jax.random.normal(
            second, (64,), logits.dtype
        )

    return samples, (d.key(), d.normal(16, 40, scale=2))


@program("f32", "bf16")
def quantisation(d):
    def quantised(x, w):
        h = jnp.tanh(x @ w)
        scale = jnp.abs(h).max(-1, keepdims=True) / 127
        codes = jnp.clip(jnp.round(h / scale), -127, 127).astype(jnp.int8)
        return codes, codes.astype(x.dtype) * scale @ w.T

    return quantised, (d.normal(32, 32), d.weights(32, 64))


@program()
def k_means(d):
    def clustered(x, centres):
        def step(centres, _):
            distances = (x * x).sum(1)[:, None] - 2 * x @ centres.T + (centres * centres).sum(1)
            members = jax.nn.one_hot(distances.argmin(1), 5)
            return members.T @ x / jnp.maximum(members.sum(0), 1)[:, None], distances.min(1).sum()

        return lax.scan(step, centres, length=5)

    return clustered, (d.normal(200, 4), d.normal(5, 4))
