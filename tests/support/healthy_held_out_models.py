"""Held-out training steps and models, with Flax, Equinox, optax and NumPyro."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from flax import nnx
from flax.training.dynamic_scale import DynamicScale
from flax.training.train_state import TrainState
from numpyro.infer.util import log_density, potential_energy

from support.healthy import Programs

PROGRAMS = Programs()
program = PROGRAMS.add
cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def initialised(d, shapes):
    """Weights as the usual initialisers make them, which would each cost a compile."""

    def leaf(path, x):
        name = jax.tree_util.keystr(path)
        if not isinstance(x, jax.ShapeDtypeStruct):
            return x
        if "bias" in name or "mean" in name:
            return np.zeros(x.shape, x.dtype)
        if x.ndim < 2:
            return np.ones(x.shape, x.dtype)
        inputs = x.shape[1:] if ".weight" in name else x.shape[:-1]
        return d.rng.normal(0, np.prod(inputs) ** -0.5, x.shape).astype(x.dtype)

    return jax.tree.map_with_path(leaf, shapes)


def linen_variables(d, model, *example):
    return initialised(d, jax.eval_shape(lambda: model.init(jax.random.key(0), *example)))


def under_way(d, state):
    """An optimizer's state as it might be after 50 steps."""

    def leaf(path, x):
        name = jax.tree_util.keystr(path)
        if ".count" in name:
            return np.asarray(50, x.dtype)
        if ".nu" in name:
            return d.rng.uniform(1e-5, 1e-3, x.shape).astype(x.dtype)
        return (
            d.rng.normal(0, 0.01, x.shape).astype(x.dtype)
            if ".mu" in name or ".trace" in name
            else x
        )

    return jax.tree.map_with_path(leaf, state)


def training(d, loss_fn, optimizer, params, *batch, first=False):
    def train_step(params, opt_state, *batch):
        loss, grads = jax.value_and_grad(loss_fn)(params, *batch)
        updates, opt_state = optimizer.update(grads, opt_state, params)
        return optax.apply_updates(params, updates), opt_state, loss

    state = optimizer.init(params)
    return train_step, (params, state if first else under_way(d, state), *batch)


def classifying(d, model, optimizer, x, labels, first=False):
    def loss_fn(params, x, labels):
        return cross_entropy(model.apply(params, x), labels).mean()

    return training(d, loss_fn, optimizer, linen_variables(d, model, x), x, labels, first=first)


def regressing(d, model, optimizer, x, y, loss=optax.l2_loss, first=False):
    def loss_fn(params, x, y):
        return loss(model.apply(params, x), y).mean()

    return training(d, loss_fn, optimizer, linen_variables(d, model, x), x, y, first=first)


def nnx_training(d, make, loss_fn, optimizer, *batch, first=False):
    graphdef, shapes = nnx.split(nnx.eval_shape(lambda: make(nnx.Rngs(0))))

    def loss(params, *batch):
        return loss_fn(nnx.merge(graphdef, params), *batch)

    return training(d, loss, optimizer, initialised(d, shapes), *batch, first=first)


def equinox_training(d, make, loss_fn, optimizer, *batch, first=False):
    model = initialised(d, eqx.filter_eval_shape(lambda: make(jax.random.key(0))))
    params, static = eqx.partition(model, eqx.is_array)
    leaves, tree = jax.tree.flatten(params)

    def loss(leaves, *batch):
        return loss_fn(eqx.combine(jax.tree.unflatten(tree, leaves), static), *batch)

    return training(d, loss, optimizer, leaves, *batch, first=first)


def typed(d):
    return {"dtype": d.dtype, "param_dtype": d.dtype}


@program()
def linen_train_state(d):
    model = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(16), nn.relu, nn.Dense(4)])
    x, optimizer = d.normal(16, 6), optax.adam(1e-3)

    def train_step(params, x, labels):
        state = TrainState.create(apply_fn=model.apply, params=params, tx=optimizer)

        def loss_fn(params):
            logits = state.apply_fn({"params": params}, x)
            return cross_entropy(logits, labels).mean(), logits

        (loss, logits), grads = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
        state = state.apply_gradients(grads=grads)
        return state.params, state.opt_state, loss, jnp.mean(jnp.argmax(logits, -1) == labels)

    return train_step, (linen_variables(d, model, x)["params"], x, d.integers(4, 16))


@program()
def linen_mnist(d):
    class CNN(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.avg_pool(nn.relu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2))
            x = nn.avg_pool(nn.relu(nn.Conv(8, (3, 3))(x)), (2, 2), (2, 2))
            return nn.Dense(10)(x.reshape(len(x), -1))

    return classifying(
        d, CNN(), optax.sgd(0.01, 0.9), d.uniform(0, 1, 4, 8, 8, 1), d.integers(10, 4)
    )


@program("f32", "bf16")
def linen_residual_block(d):
    class Block(nn.Module):
        @nn.compact
        def __call__(self, x):
            y = nn.Conv(4, (3, 3), dtype=d.dtype)(x)
            y = nn.BatchNorm(use_running_average=False, dtype=d.dtype)(y)
            return nn.Dense(3, dtype=d.dtype)(nn.relu(x + y).mean((1, 2)))

    model, x, optimizer = Block(), d.normal(4, 6, 6, 4), optax.adam(1e-3)
    variables = linen_variables(d, model, x)

    def train_step(variables, opt_state, x, labels):
        def loss_fn(params):
            logits, stats = model.apply({**variables, "params": params}, x, mutable="batch_stats")
            return cross_entropy(logits.astype(jnp.float32), labels).mean(), stats

        grads, stats = jax.grad(loss_fn, has_aux=True)(variables["params"])
        updates, opt_state = optimizer.update(grads, opt_state)
        return optax.apply_updates(variables["params"], updates), stats, opt_state

    return train_step, (variables, optimizer.init(variables["params"]), x, d.integers(3, 4))


@program("f32", "bf16")
def linen_self_attention(d):
    class Encoder(nn.Module):
        @nn.compact
        def __call__(self, x):
            x += nn.MultiHeadDotProductAttention(2, dtype=d.dtype)(nn.LayerNorm(dtype=d.dtype)(x))
            return x[:, 0]

    x, labels = d.normal(3, 6, 8), d.integers(8, 3)
    return classifying(d, Encoder(), optax.adamw(1e-3), x, labels, first=d.dtype == np.float32)


@program()
def linen_gru(d):
    model = nn.Sequential([nn.RNN(nn.GRUCell(6)), nn.Dense(1)])
    return regressing(d, model, optax.sgd(0.05), d.normal(3, 6, 2), d.normal(3, 6, 1))


@program()
def linen_variational_autoencoder(d):
    class VAE(nn.Module):
        @nn.compact
        def __call__(self, x, noise):
            mean, logvar = jnp.split(nn.Dense(8)(x), 2, -1)
            return nn.Dense(20)(mean + noise * jnp.exp(0.5 * logvar)), mean, logvar

    def loss_fn(params, x, noise):
        logits, mean, logvar = VAE().apply(params, x, noise)
        divergence = -0.5 * jnp.sum(1 + logvar - jnp.square(mean) - jnp.exp(logvar), -1)
        return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, x).sum(-1) + divergence)

    batch = d.uniform(0, 1, 8, 20).round(), d.normal(8, 4)
    return training(d, loss_fn, optax.adam(1e-3), linen_variables(d, VAE(), *batch), *batch)


@program("f16")
def linen_dynamic_loss_scale(d):
    model = nn.Sequential([nn.Dense(16, dtype=d.dtype), nn.gelu, nn.Dense(5, dtype=d.dtype)])
    x = d.normal(12, 10)

    def train_step(params, scale, x, labels):
        def loss_fn(params):
            return cross_entropy(model.apply(params, x).astype(jnp.float32), labels).mean()

        scale, finite, loss, grads = DynamicScale(scale=scale).value_and_grad(loss_fn)(params)
        new = jax.tree.map(lambda p, g: jnp.where(finite, p - 0.1 * g, p), params, grads)
        return new, scale.scale, loss

    return train_step, (linen_variables(d, model, x), np.float32(1024), x, d.integers(5, 12))


@program("bf16")
def linen_gated_feed_forward(d):
    class SwiGLU(nn.Module):
        @nn.compact
        def __call__(self, x):
            gate, up = jnp.split(
                nn.Dense(48, use_bias=False, **typed(d))(nn.RMSNorm(**typed(d))(x)), 2, -1
            )
            return x + nn.Dense(12, use_bias=False, **typed(d))(nn.silu(gate) * up)

    return regressing(d, SwiGLU(), optax.adamw(1e-2), d.normal(2, 8, 12), d.normal(2, 8, 12))


@program("f16")
def linen_text_convolution(d):
    layers = [
        nn.Embed(40, 8, **typed(d)),
        nn.Conv(12, (3,), **typed(d)),
        nn.relu,
        lambda x: x.max(1),
    ]
    model = nn.Sequential([*layers, nn.Dense(3, **typed(d))])
    return classifying(
        d, model, optax.sgd(0.1, 0.9, nesterov=True), d.integers(40, 6, 10), d.integers(3, 6)
    )


@program("bf16")
def linen_mixer(d):
    class Mixer(nn.Module):
        @nn.compact
        def __call__(self, images):
            x = nn.Conv(8, (4, 4), strides=(4, 4), dtype=d.dtype)(images).reshape(-1, 4, 8)
            x += nn.gelu(nn.Dense(4, dtype=d.dtype)(x.swapaxes(1, 2))).swapaxes(1, 2)
            return x.mean(1)

    return classifying(d, Mixer(), optax.lion(1e-3), d.normal(4, 8, 8, 3), d.integers(8, 4))


@program("f16")
def linen_denoiser(d):
    class UNet(nn.Module):
        @nn.compact
        def __call__(self, x):
            h = nn.swish(nn.GroupNorm(2, dtype=d.dtype)(nn.Conv(4, (3, 3), 2, dtype=d.dtype)(x)))
            return x + nn.ConvTranspose(2, (2, 2), (2, 2), dtype=d.dtype)(h)

    return regressing(d, UNet(), optax.adam(2e-4), d.normal(2, 8, 8, 2), d.normal(2, 8, 8, 2))


@program()
def linen_double_q_learning(d):
    model, states = nn.Sequential([nn.Dense(24), nn.relu, nn.Dense(3)]), d.normal(16, 4)

    def loss_fn(params, target, states, actions, rewards, following):
        best = model.apply(params, following).argmax(-1)
        goal = rewards + 0.99 * model.apply(target, following)[jnp.arange(16), best]
        return optax.huber_loss(model.apply(params, states)[jnp.arange(16), actions], goal).mean()

    params, target = (linen_variables(d, model, states) for _ in range(2))
    batch = states, d.integers(3, 16), d.normal(16), d.normal(16, 4)
    return training(d, loss_fn, optax.rmsprop(1e-3), params, target, *batch)


@program()
def linen_policy_optimisation(d):
    model, states = nn.Sequential([nn.Dense(16), nn.tanh, nn.Dense(4)]), d.normal(24, 5)

    def loss_fn(params, states, actions, old, advantages):
        logs = nn.log_softmax(model.apply(params, states))
        ratio = jnp.exp(logs[jnp.arange(24), actions] - old)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        gain = jnp.minimum(ratio * advantages, jnp.clip(ratio, 0.8, 1.2) * advantages)
        return -gain.mean() + 0.01 * (jnp.exp(logs) * logs).sum(-1).mean()

    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4, eps=1e-5))
    batch = states, d.integers(4, 24), d.normal(24, scale=0.3, mean=-1.4), d.normal(24)
    return training(d, loss_fn, optimizer, linen_variables(d, model, states), *batch)


@program()
def linen_physics_informed(d):
    model, x = nn.Sequential([nn.Dense(12), nn.tanh, nn.Dense(1)]), d.uniform(0, 1, 20)

    def loss_fn(params, x):
        def u(x):
            return model.apply(params, x[None])[0]

        residual = jax.vmap(jax.grad(jax.grad(u)))(x) + jnp.sin(jnp.pi * x)
        return jnp.mean(residual**2) + u(jnp.ones(())) ** 2

    return training(d, loss_fn, optax.adabelief(1e-3), linen_variables(d, model, x[:1]), x)


@program("bf16")
def linen_contrastive(d):
    model, x = nn.Dense(8, dtype=d.dtype), d.normal(10, 12)

    def loss_fn(params, left, right):
        a, b = model.apply(params, left), model.apply(params, right)
        a, b = (z / jnp.linalg.norm(z, axis=-1, keepdims=True) for z in (a, b))
        return cross_entropy(a @ b.T / 0.2, jnp.arange(10)).mean()

    return training(d, loss_fn, optax.lamb(1e-2), linen_variables(d, model, x), x, d.normal(10, 12))


@program()
def nnx_regression(d):
    def make(rngs):
        return nnx.Sequential(nnx.Linear(1, 20, rngs=rngs), nnx.gelu, nnx.Linear(20, 1, rngs=rngs))

    def loss_fn(model, x, y):
        return jnp.mean((model(x) - y) ** 2)

    x = d.uniform(-2, 2, 32, 1)
    return nnx_training(d, make, loss_fn, optax.adam(1e-3), x, 0.8 * x**2 + 0.1, first=True)


@program("bf16")
def nnx_image_classifier(d):
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(3, 6, (3, 3), rngs=rngs, **typed(d))
            self.head = nnx.Linear(54, 4, rngs=rngs, **typed(d))

        def __call__(self, x):
            return self.head(
                nnx.max_pool(nnx.elu(self.conv(x)), (2, 2), (2, 2)).reshape(len(x), -1)
            )

    def loss_fn(model, x, labels):
        return optax.softmax_cross_entropy(
            model(x), optax.smooth_labels(jax.nn.one_hot(labels, 4), 0.1)
        ).mean()

    return nnx_training(
        d, Net, loss_fn, optax.sgd(0.1, 0.9), d.normal(4, 6, 6, 3), d.integers(4, 4)
    )


@program("f16")
def nnx_language_model(d):
    class Model(nnx.Module):
        def __init__(self, rngs):
            self.embed = nnx.Embed(24, 8, dtype=d.dtype, rngs=rngs)
            self.qkv = nnx.Linear(8, 24, use_bias=False, dtype=d.dtype, rngs=rngs)

        def __call__(self, tokens):
            x = self.embed(tokens)
            q, k, v = jnp.split(self.qkv(x).reshape(2, 7, 6, 4), 3, 2)
            mixed = nn.dot_product_attention(
                q, k, v, mask=nnx.make_causal_mask(tokens), dtype=d.dtype
            )
            return self.embed.attend(x + mixed.reshape(x.shape))

    def loss_fn(model, tokens):
        return cross_entropy(model(tokens[:, :-1]).astype(jnp.float32), tokens[:, 1:]).mean()

    schedule = optax.warmup_cosine_decay_schedule(0, 3e-3, 10, 200)
    return nnx_training(d, Model, loss_fn, optax.adamw(schedule), d.integers(24, 2, 8))


@program()
def nnx_graph_network(d):
    def make(rngs):
        return nnx.Linear(6, 4, rngs=rngs)

    def loss_fn(layer, nodes, senders, receivers, labels):
        h = layer(nodes)
        scores = jnp.exp(nnx.leaky_relu((h[senders] * h[receivers]).sum(-1)) / 4)
        weights = scores / jax.ops.segment_sum(scores, receivers, 12)[receivers]
        return cross_entropy(
            h + jax.ops.segment_sum(weights[:, None] * h[senders], receivers, 12), labels
        ).mean()

    graph = d.normal(12, 6), d.integers(12, 40), d.integers(12, 40), d.integers(4, 12)
    return nnx_training(d, make, loss_fn, optax.adagrad(0.1), *graph)


@program("bf16")
def nnx_low_rank_adapter(d):
    def make(rngs):
        return nnx.LoRA(16, 2, 16, dtype=d.dtype, rngs=rngs)

    def loss_fn(adapter, frozen, x, teacher):
        logs = nnx.log_softmax((x @ frozen + adapter(x)).astype(jnp.float32))
        return optax.losses.kl_divergence(logs, nnx.softmax(teacher.astype(jnp.float32))).mean()

    batch = d.weights(16, 16), d.normal(8, 16), d.normal(8, 16)
    return nnx_training(d, make, loss_fn, optax.adam(1e-3), *batch, first=True)


@program()
def equinox_mlp(d):
    def loss_fn(model, x, y):
        return optax.log_cosh(jax.vmap(model)(x), y).mean()

    def make(key):
        return eqx.nn.MLP(3, 2, 16, 1, activation=jax.nn.softplus, key=key)

    return equinox_training(d, make, loss_fn, optax.nadam(1e-2), d.normal(20, 3), d.normal(20, 2))


@program("f16")
def equinox_recurrent(d):
    def loss_fn(cell, xs, labels):
        def last(xs):
            start = (jnp.zeros(6, d.dtype),) * 2
            return jax.lax.scan(lambda state, x: (cell(x, state), None), start, xs)[0][0]

        return cross_entropy(jax.vmap(last)(xs), labels).mean()

    def make(key):
        return eqx.nn.LSTMCell(3, 6, dtype=d.dtype, key=key)

    return equinox_training(d, make, loss_fn, optax.sgd(0.5), d.normal(4, 6, 3), d.integers(6, 4))


@program()
def equinox_volumes(d):
    def make(key):
        return eqx.nn.Conv3d(2, 1, 3, padding=1, key=key)

    def dice_loss(layer, x, mask):
        p = jax.nn.sigmoid(jax.vmap(layer)(x))
        return 1 - (2 * jnp.sum(p * mask) + 1) / (p.sum() + mask.sum() + 1)

    batch = d.normal(2, 2, 5, 5, 5), d.uniform(0, 1, 2, 1, 5, 5, 5).round()
    return equinox_training(d, make, dice_loss, optax.radam(1e-2), *batch)


@program()
def matrix_factorisation(d):
    def loss_fn(params, ratings, seen):
        return jnp.sum(seen * (params[0] @ params[1] - ratings) ** 2) / seen.sum()

    optimizer = optax.adafactor(1e-2, min_dim_size_to_factor=4)
    batch = d.uniform(1, 5, 16, 12), d.uniform(0, 1, 16, 12).round()
    return training(d, loss_fn, optimizer, [d.normal(16, 4), d.normal(4, 12)], *batch, first=True)


@program("bf16")
def accumulated_gradients(d):
    def loss_fn(w, x, y):
        return optax.hinge_loss(jax.checkpoint(lambda x: jnp.tanh(x @ w[0]) @ w[1])(x), y).mean()

    def train_step(w, xs, ys):
        def add(total, batch):
            return optax.tree_utils.tree_add(total, jax.grad(loss_fn)(w, *batch)), None

        total, _ = jax.lax.scan(add, optax.tree_utils.tree_zeros_like(w), (xs, ys))
        return jax.tree.map(lambda p, g: p - 0.5 * g / 4, w, total)

    return train_step, (
        [d.weights(6, 12), d.normal(12, scale=0.3)],
        d.normal(4, 8, 6),
        np.sign(d.normal(4, 8)),
    )


@program()
def connectionist_loss(d):
    def loss_fn(w, x, labels):
        return optax.ctc_loss(x @ w, jnp.zeros((2, 8)), labels, jnp.zeros((2, 3))).mean()

    return jax.value_and_grad(loss_fn), (
        d.weights(5, 6),
        d.normal(2, 8, 5),
        1 + d.integers(5, 2, 3),
    )


@program("f16")
def rotary_decoding(d):
    def decode(q, keys, values, position):
        def rotated(x, positions):
            angles = positions[..., None] * 10000.0 ** (-jnp.arange(4) / 4)
            cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
            a, b = jnp.split(x, 2, -1)
            return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

        scores = jnp.einsum("hd,htd->ht", rotated(q, position), rotated(keys, jnp.arange(64)))
        weights = jax.nn.softmax(scores / 8**0.5, where=jnp.arange(64) <= position)
        return jnp.einsum("ht,htd->hd", weights, values)

    return decode, (d.normal(4, 8), d.normal(4, 64, 8), d.normal(4, 64, 8), 30 + d.integers(30))


@program()
def numpyro_eight_schools(d):
    def model(sigma, y):
        mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
        with numpyro.plate("schools", 8):
            numpyro.sample(
                "y", dist.Normal(numpyro.sample("theta", dist.Normal(mu, tau)), sigma), obs=y
            )

    def energy(params, sigma, y):
        return potential_energy(model, (sigma, y), {}, params)

    params = {"mu": d.normal(), "tau": d.normal(), "theta": d.normal(8)}
    return jax.value_and_grad(energy), (params, d.uniform(9, 18, 8), d.normal(8, scale=10))


@program()
def numpyro_counts(d):
    def model(x, counts):
        w = numpyro.sample("w", dist.StudentT(4.0, jnp.zeros(3), 1.0).to_event(1))
        spread = numpyro.sample("spread", dist.Gamma(2.0, 0.5))
        numpyro.sample("counts", dist.NegativeBinomial2(jnp.exp(1 + x @ w), spread), obs=counts)

    def density(params, x, counts):
        return log_density(model, (x, counts), {}, params)[0]

    params = {"w": d.normal(3, scale=0.4), "spread": d.uniform(1, 5)}
    return jax.value_and_grad(density), (params, d.normal(50, 3), d.integers(12, 50))
