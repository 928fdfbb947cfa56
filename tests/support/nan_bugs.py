"""Programs with a NaN bug, as users write them, each with the cure that a trace advises.

`make(cured)` gives a function and its arguments. The line at fault ends in `# bug`.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec


class Bug(NamedTuple):
    make: Callable
    title: str
    cause: str
    """Words of the message."""
    cure: str
    """Words of the advice, which the cured form follows."""

    def line(self, comment="# bug"):
        rows, first = inspect.getsourcelines(self.make)
        return next(
            (first + n for n, row in enumerate(rows) if row.rstrip().endswith(comment)), None
        )


TEN: dict[str, Bug] = {}
MORE: dict[str, Bug] = {}


def bug(table, title, cause, cure):
    return lambda make: table.setdefault(make.__name__, Bug(make, title, cause, cure))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def sgd_step(loss, optimizer):
    def step(params, state, *batch):
        value, grads = jax.value_and_grad(loss)(params, *batch)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), value

    return step


@bug(TEN, "the gradient of `where(x > 0, sqrt(x), 0)`", "The `where` at", "jnp.where(ok, x, 1.0)")
def where_gradient(cured):
    def loss(w, x):
        h = x @ w
        safe = jnp.where(h > 0, h, 1.0) if cured else h
        root = jnp.sqrt(safe)  # bug
        return jnp.where(h > 0, root, 0.0).sum()  # where

    return jax.value_and_grad(loss), (normal(3, 4), normal(5, 3, seed=1))


@bug(TEN, "the gradient of a norm at 0, with Adam", "derivative of a square root", "+ 1e-12")
def norm_at_zero(cured):
    def loss(params, anchors):
        gaps = params["points"][:, None] - anchors[None]
        if cured:
            return jnp.sqrt(jnp.sum(gaps * gaps, -1) + 1e-12).mean()
        distances = jnp.linalg.norm(gaps, axis=-1)  # bug
        return distances.mean()

    params, optimizer = {"points": normal(4, 2)}, optax.adam(1e-2)
    return sgd_step(loss, optimizer), (params, optimizer.init(params), normal(4, 2))


@bug(
    TEN, "Flax attention with a row that is all masked", "all masked", "jnp.finfo(scores.dtype).min"
)
def masked_attention(cured):
    class Attention(nn.Module):
        @nn.compact
        def __call__(self, x, mask):
            q, k, v = (nn.Dense(4)(x) for _ in range(3))
            scores = jnp.einsum("bqd,bkd->bqk", q, k)
            fill = jnp.finfo(scores.dtype).min if cured else -jnp.inf
            scores = jnp.where(mask[:, None, :], scores, fill)
            weights = nn.softmax(scores)  # bug
            return nn.Dense(2)(weights @ v)

    x, mask = normal(2, 3, 4), np.array([[1, 1, 0], [0, 0, 0]], bool)
    return Attention().apply, (Attention().init(jax.random.key(0), x, mask), x, mask)


@bug(TEN, "overflow in f16, in an RMS norm", "overflows f16", "x.astype(jnp.float32)")
def f16_overflow(cured):
    def rms_norm(x, scale):
        x = x.astype(jnp.float32) if cured else x
        squares = x * x  # bug
        shares = squares / squares.sum(-1, keepdims=True)
        return jnp.sqrt(shares) * scale

    return rms_norm, (np.float16([[1, 2, 3], [4, 300, 5]]), np.ones(3, np.float16))


@bug(TEN, "a softmax written with `exp`", "exp overflows in f32", "jax.nn.softmax")
def naive_softmax(cured):
    def classify(w, x):
        logits = x @ w / 0.01
        if cured:
            return jax.nn.softmax(logits)
        weights = jnp.exp(logits)  # bug
        return weights / weights.sum(-1, keepdims=True)

    return classify, (normal(4, 3), normal(5, 4, seed=1))


@bug(TEN, "`0 * log(0)` in an entropy, after a harmless `log`", "0 * log(0)", "xlogy")
def entropy(cured):
    def regulariser(counts):
        bonus = jnp.where(counts > 1, jnp.log(counts - 1), 0.0)
        p = counts / counts.sum()
        if cured:
            return bonus.sum() - jax.scipy.special.xlogy(p, p).sum()
        surprise = jnp.log(p)  # bug
        return bonus.sum() - (p * surprise).sum()

    return regulariser, (np.float32([3, 0, 5]),)


@bug(TEN, "the mean over an empty mask, in `shard_map`", "empty mask", "jnp.maximum(count, 1)")
def empty_shard(cured):
    def local_loss(errors, mask):
        count = jnp.maximum(mask.sum(), 1) if cured else mask.sum()
        mean = (errors**2 * mask).sum() / count  # bug
        return jax.lax.pmean(mean, "data")

    mesh, rows = Mesh(jax.devices()[:4], ("data",)), PartitionSpec("data")
    loss = jax.shard_map(local_loss, mesh=mesh, in_specs=(rows, rows), out_specs=PartitionSpec())
    mask = np.arange(8) < 8 - 8 // mesh.size
    return loss, (normal(8), mask.astype(np.float32))


@bug(TEN, "a Cholesky factor of a singular kernel", "not positive definite", "1e-4 * jnp.eye(n)")
def gaussian_process(cured):
    def evidence(x, y):
        kernel = jnp.exp(-((x[:, None] - x[None]) ** 2))
        kernel += 1e-4 * jnp.eye(4) if cured else 0
        factor = jnp.linalg.cholesky(kernel)  # bug
        z = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
        return z @ z / 2 + jnp.log(jnp.diag(factor)).sum()

    return evidence, (np.float32([0, 0, 1, 2]), normal(4))


@bug(TEN, "a token beyond a Flax embedding", "out of range", "Correct the index")
def bad_token(cured):
    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(10, 4)(tokens)  # bug
            return nn.Dense(2)(nn.LayerNorm()(x).mean(0))

    tokens = np.int32([1, 9 if cured else 10, 3])
    return Model().apply, (Model().init(jax.random.key(0), tokens * 0), tokens)


@bug(TEN, "an Euler step that diverges in `scan`", "The loop diverges", "smaller steps")
def unstable_euler(cured):
    def simulate(u, dt):
        def step(u, _):
            curvature = jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1)  # bug
            return u + dt * curvature, u.mean()

        return jax.lax.scan(step, u, length=200)

    return simulate, (normal(8), np.float32(0.2 if cured else 0.9))


@bug(MORE, "a variance by moments", "E[x²] - E[x]²", "jnp.mean((x - mean) ** 2)")
def negative_variance(cured):
    def standardise(x):
        mean = x.mean(0)
        variance = (x**2).mean(0) - mean**2  # bug
        variance = jnp.mean((x - mean) ** 2, 0) if cured else variance
        return (x - mean) * jax.lax.rsqrt(variance + 1e-5)

    return standardise, (1e4 + normal(8, 8) / 10,)


@bug(MORE, "the angle between equal vectors", "outside [-1, 1]", "jnp.clip(x, -1 + 1e-6, 1 - 1e-6)")
def angle(cured):
    def angles(x):
        unit = x / jnp.linalg.norm(x, axis=1, keepdims=True)
        cosines = unit @ unit.T
        cosines = jnp.clip(cosines, -1 + 1e-6, 1 - 1e-6) if cured else cosines
        return jnp.arccos(cosines)  # bug

    return angles, (normal(64, 3),)


@bug(MORE, "gamma correction", "negative base", "jnp.maximum(x, 1e-12) ** p")
def negative_base(cured):
    def correct(image):
        image = jnp.maximum(image - 0.1, 1e-12) if cured else image - 0.1
        return image ** (1 / 2.2)  # bug

    return correct, (np.float32([[0.5, 0.05], [1, 0.3]]),)


@bug(MORE, "normal equations with a dead feature", "singular", "1e-4 * jnp.eye(n)")
def singular_solve(cured):
    def fit(x, y):
        gram = x.T @ x + (1e-4 * jnp.eye(3) if cured else 0)
        w = jnp.linalg.solve(gram, x.T @ y)  # bug
        return ((x @ w - y) ** 2).mean()

    return fit, (normal(6, 3) * np.float32([1, 0, 1]), normal(6))


@bug(MORE, "Adam's eps in f16", "is 0 in f16", "at least 1e-4")
def adam_in_f16(cured):
    def adam(w, m, v, grads):
        m, v = 0.9 * m + 0.1 * grads, 0.99 * v + 0.01 * grads**2
        scale = jnp.sqrt(v) + (1e-4 if cured else 1e-8)  # bug
        return w - 1e-3 * m / scale, m, v

    return adam, (np.float16([1, 2]), *np.zeros((2, 2), np.float16), np.float16([1, 0]))


@bug(MORE, "the std of a constant", "derivative of a square root", "jnp.sqrt(x + 1e-12)")
def std_at_zero(cured):
    def spread(x):
        return (jnp.sqrt(x.var(1) + 1e-12) if cured else x.std(1)).sum()  # bug

    return jax.grad(spread), (np.float32([[1, 2], [3, 3]]),)


@bug(MORE, "a power at 0", "0 to a negative power", "(x + 1e-12) ** p")
def power_at_zero(cured):
    def penalty(w):
        return ((w * w + 1e-12 if cured else w * w) ** 0.25).sum()  # bug

    return jax.grad(penalty), (np.float32([1, 0]),)


@bug(MORE, "a softplus written with `exp`", "exp overflows", "jax.nn.softplus")
def naive_softplus(cured):
    def loss(z):
        return (jax.nn.softplus(z) if cured else jnp.log(1 + jnp.exp(z))).mean()  # bug

    return jax.grad(loss), (np.float32([1, 100]),)


@bug(MORE, "the log of a softmax", "underflows", "jax.nn.log_softmax")
def log_of_softmax(cured):
    def loss(logits, labels):
        p = jax.nn.softmax(logits)
        log_p = jax.nn.log_softmax(logits) if cured else jnp.log(p)  # bug
        return -(jax.nn.one_hot(labels, 3) * log_p).sum()

    return loss, (np.float32([[200, 0, 1]]), np.int32([0]))


@bug(MORE, "a mask times -inf", "applied by multiplying", "jnp.where(mask, scores, -jnp.inf)")
def mask_times_infinity(cured):
    def attend(scores, mask):
        if cured:
            return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf))
        scores += (1 - mask) * -jnp.inf  # bug
        return jax.nn.softmax(scores)

    return attend, (normal(3, 3), np.tri(3, dtype=np.float32))


@bug(MORE, "a zero vector is normalised", "square root of 0", "jnp.sqrt(jnp.sum(x * x) + 1e-12)")
def zero_vector(cured):
    def unit(x):
        length = jnp.sqrt(jnp.sum(x * x) + 1e-12) if cured else jnp.linalg.norm(x)
        return x / length  # bug

    return jax.vmap(unit), (np.float32([[1, 2], [0, 0]]),)


@bug(MORE, "missing labels under a `where`", "The `where` at", "jnp.where(ok, x, 1.0)")
def missing_labels(cured):
    def loss(w, batch):
        known = ~jnp.isnan(batch["y"])
        y = jnp.where(known, batch["y"], 1.0) if cured else batch["y"]
        errors = (batch["x"] @ w - y) ** 2  # bug
        return jnp.where(known, errors, 0.0).sum()  # where

    return jax.value_and_grad(loss), (
        normal(2),
        {"x": normal(3, 2), "y": np.float32([1, np.nan, 2])},
    )


@bug(
    MORE,
    "a `where` inside `scan`, under a gradient",
    "in iteration 2 of 3",
    "jnp.where(ok, x, 1.0)",
)
def where_in_scan(cured):
    def total(w, xs):
        def step(carry, x):
            term = jnp.log(jnp.where(x > 0, x * w, 1.0) if cured else x * w) ** 2  # bug
            return carry + jnp.where(x > 0, term, 0.0).sum(), None  # where

        return jax.lax.scan(step, 0.0, xs)[0]

    return jax.grad(total), (np.float32(2), np.float32([[1, 2], [1, -1], [2, 3]]))


@bug(MORE, "a `where` that is not at fault", "derivative of a square root", "+ 1e-12")
def innocent_where(cured):
    def loss(x, mask):
        lengths = jnp.sqrt((x * x).sum(1) + (1e-12 if cured else 0))  # bug
        return jnp.where(mask, lengths, 0.0).sum()

    return jax.grad(loss), (np.float32([[1, 2], [0, 0]]), np.array([False, True]))


@bug(MORE, "a mask by multiplying", "multiplies by 0", "jnp.where(mask, x, 0.0)")
def mask_by_product(cured):
    def loss(depths, mask):
        errors = 1 / depths  # bug
        return (jnp.where(mask, errors, 0.0) if cured else errors * mask).sum()

    return loss, (np.float32([1, 0, 3]), np.array([True, False, True]))


@bug(MORE, "a saturated sigmoid in a cross-entropy", "saturated", "jax.nn.log_sigmoid")
def saturated_sigmoid(cured):
    def loss(z, y):
        log_not = jax.nn.log_sigmoid(-z) if cured else jnp.log(1 - jax.nn.sigmoid(z))  # bug
        return -(y * jax.nn.log_sigmoid(z) + (1 - y) * log_not).mean()

    return loss, (np.float32([30, -1]), np.float32([1, 0]))


@bug(MORE, "a softmax of very negative scores", "underflows", "jax.nn.softmax")
def softmax_underflow(cured):
    def weights(distances):
        kernel = jnp.exp(-distances)  # bug
        return jax.nn.softmax(-distances) if cured else kernel / kernel.sum()

    return weights, (np.float32([200, 300]),)


@bug(MORE, "equal eigenvalues", "eigenvalues are equal", "small diagonal")
def equal_eigenvalues(cured):
    def alignment(a):
        _, vectors = jnp.linalg.eigh(a + jnp.diag(jnp.arange(3)) * (1e-3 if cured else 0))  # bug
        return vectors[:, 0] @ jnp.arange(3.0)

    return jax.grad(alignment), (np.eye(3, dtype=np.float32),)


@bug(MORE, "an empty segment", "segment that is empty", "jnp.maximum(count, 1)")
def empty_segment(cured):
    def centres(x, cluster):
        count = jax.ops.segment_sum(jnp.ones(3), cluster, 3)
        count = jnp.maximum(count, 1) if cured else count
        return jax.ops.segment_sum(x, cluster, 3) / count  # bug

    return centres, (normal(3), np.int32([0, 0, 2]))


@bug(MORE, "a constant column is scaled", "divides by 0", "jnp.where(y == 0, 1.0, y)")
def constant_column(cured):
    def scale(x):
        span = x.max(0) - x.min(0)
        return (x - x.min(0)) / (jnp.where(span == 0, 1.0, span) if cured else span)  # bug

    return scale, (np.float32([[1, 2], [3, 2]]),)


@bug(MORE, "distances by expanding the square", "rounding error", "jnp.maximum(x, 1e-12)")
def expanded_distances(cured):
    def distances(x):
        squares = (x * x).sum(1)
        gaps = squares[:, None] + squares[None] - 2 * x @ x.T
        return jnp.sqrt(jnp.maximum(gaps, 1e-12) if cured else gaps)  # bug

    return distances, (normal(32, 5),)


@bug(MORE, "a Newton step that overshoots", "in iteration 2 of 2", "jnp.maximum(x, 1e-12)")
def newton_overshoot(cured):
    def solve(start):
        def step(v):
            v = jnp.maximum(v, 1e-12) if cured else v
            return v - jnp.log(v) * v  # bug

        return jax.lax.while_loop(lambda v: jnp.abs(v - 1) > 1e-3, step, start)

    return solve, (np.float32(3),)


@bug(MORE, "too large a loss scale", "in the backward pass", "Lower the loss scale")
def loss_scale(cured):
    def loss(w, x):
        y = (x.astype(jnp.float16) @ w.astype(jnp.float16)).astype(jnp.float32)  # bug
        return (y**2).sum() * (2.0**8 if cured else 2.0**18)

    return jax.grad(loss), (normal(3, 2), normal(4, 3))


@bug(MORE, "the entropy of masked logits", "as a mask is", "jnp.where(mask, x, 0.0)")
def masked_entropy(cured):
    def entropy(logits, mask):
        log_p = jax.nn.log_softmax(jnp.where(mask, logits, -jnp.inf))
        terms = jnp.exp(log_p) * log_p  # bug
        return -(jnp.where(mask, terms, 0.0) if cured else terms).sum()

    return entropy, (normal(3), np.array([True, False, True]))


@bug(MORE, "a NaN that only picks an action", "decides the result", "jnp.maximum(x, 1e-12)")
def silent_argmax(cured):
    def act(values, variances):
        bonus = jnp.sqrt(jnp.maximum(variances, 1e-12) if cured else variances)  # bug
        return jnp.argmax(values + bonus)

    return act, (np.float32([5, 1, 2]), np.float32([1, -1, 1]))


@bug(MORE, "a median of bad values", "no real logarithm", "jnp.maximum(x, 1e-12)")
def median_of_logs(cured):
    def typical(x):
        logs = jnp.log(jnp.maximum(x, 1e-12) if cured else x)  # bug
        return jnp.median(logs)

    return typical, (np.float32([1, -1, 3]),)


@bug(MORE, "a NaN in data that is closed over", "holds NaN", "jnp.where(jnp.isnan(x), 0.0, x)")
def captured_data(cured):
    targets = np.float32([1, np.nan, 2])

    def loss(w):
        y = jnp.where(jnp.isnan(targets), 0.0, targets) if cured else targets
        return ((w - y) ** 2).sum()  # bug

    return loss, (normal(3),)


@bug(MORE, "a label of -100 under a mask", "An index that is out of range", "(valid, index, 0)")
def ignored_label(cured):
    def loss(logits, labels):
        labels, valid = jnp.where(labels >= 0, labels, 0) if cured else labels, labels >= 0
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)  # bug
        return (losses * valid).sum()

    return loss, (normal(3, 5), np.int32([1, -100, 2]))


@bug(MORE, "a squashed Gaussian", "a tanh that has saturated", "jax.nn.softplus(-2 * x)")
def squashed_gaussian(cured):
    def log_jacobian(x):
        if cured:
            return (2 * (np.log(2) - x - jax.nn.softplus(-2 * x))).sum()
        return jnp.log(1 - jnp.tanh(x) ** 2).sum()  # bug

    return jax.grad(log_jacobian), (np.float32([1, 12]),)


@bug(MORE, "a node with no neighbours", "is over an empty segment", "(count > 0, x, 0.0)")
def lonely_node(cured):
    def layer(messages, receivers, w):
        pooled = jax.ops.segment_max(messages, receivers, 3)  # bug
        count = jnp.bincount(receivers, length=3)[:, None]
        return (jnp.where(count > 0, pooled, 0.0) if cured else pooled) @ w

    return layer, (normal(4, 2), np.int32([0, 0, 2, 2]), np.float32([1, -1]))


@bug(MORE, "the gradient of an SVD of the identity", "Two singular values", "unequal elements")
def equal_singular_values(cured):
    def loss(a):
        a += jnp.diag(jnp.arange(3) * 1e-2) if cured else 0
        u, _, vt = jnp.linalg.svd(a, full_matrices=False)  # bug
        return (u @ vt * normal(3, 3)).sum()

    return jax.grad(loss), (np.eye(3, dtype=np.float32),)


@bug(MORE, "a square of integers", "multiply(50000, 50000) overflows s32", "to floats first")
def integer_square(cured):
    def length(n):
        n = n.astype(jnp.float32) if cured else n
        return jnp.sqrt(n * n + 1)  # bug

    return length, (np.int32([3, 50000]),)


@bug(MORE, "the log of a determinant", "a determinant that underflows", "jnp.linalg.slogdet")
def log_determinant(cured):
    def spread(a):
        logs = jnp.linalg.slogdet(a)[1] if cured else jnp.log(jnp.linalg.det(a))  # bug
        return logs - logs.mean()

    return spread, (np.eye(30, dtype=np.float32) / 100,)
