"""Small programs of JAX and its libraries, written as their own tutorials would write them."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from support.programs import Program

PROGRAMS: dict[str, Callable[[], Program]] = {}


def tutorial(make):
    PROGRAMS[make.__name__] = make
    return make


def called(function, *args, rtol=1e-4, **kwargs):
    """A program that changes none of its arguments, with the result of calling it."""
    return Program(function, args, function(*args, **kwargs), kwargs or None, rtol)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


@tutorial
def linen_mlp_step():
    import flax.linen as nn
    import optax

    class MLP(nn.Module):
        features: tuple[int, ...]

        @nn.compact
        def __call__(self, x):
            for width in self.features[:-1]:
                x = nn.relu(nn.Dense(width)(x))
            return nn.Dense(self.features[-1])(x)

    model, optimizer = MLP((16, 3)), optax.adam(1e-2)

    @jax.jit
    def train_step(params, opt_state, x, y):
        def loss_fn(params):
            return optax.l2_loss(model.apply(params, x), y).mean()

        loss, grads = jax.value_and_grad(loss_fn)(params)
        updates, opt_state = optimizer.update(grads, opt_state)
        return optax.apply_updates(params, updates), opt_state, loss

    x, y = normal(8, 5), normal(8, 3, seed=1)
    params = jax.jit(model.init)(jax.random.key(0), x)
    return called(train_step, params, optimizer.init(params), x, y)


@tutorial
def linen_cnn_step():
    import flax.linen as nn
    import optax
    from flax.training import train_state

    class CNN(nn.Module):
        @nn.compact
        def __call__(self, x, train: bool):
            x = nn.Conv(features=4, kernel_size=(3, 3), use_bias=False)(x)
            x = nn.BatchNorm(use_running_average=not train)(x)
            x = nn.max_pool(nn.relu(x), window_shape=(2, 2), strides=(2, 2))
            return nn.Dense(features=10)(x.reshape((x.shape[0], -1)))

    class TrainState(train_state.TrainState):
        batch_stats: dict

    def train_step(state, batch):
        def loss_fn(params):
            logits, updates = state.apply_fn(
                {"params": params, "batch_stats": state.batch_stats},
                batch["image"],
                train=True,
                mutable=["batch_stats"],
            )
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"])
            return losses.mean(), (logits, updates)

        (loss, (logits, updates)), grads = jax.value_and_grad(loss_fn, has_aux=True)(state.params)
        state = state.apply_gradients(grads=grads).replace(batch_stats=updates["batch_stats"])
        accuracy = jnp.mean(jnp.argmax(logits, -1) == batch["label"])
        return state, {"loss": loss, "accuracy": accuracy}

    model, batch = CNN(), {"image": normal(4, 8, 8, 1), "label": np.array([1, 0, 7, 3])}
    variables = jax.jit(partial(model.init, train=False))(jax.random.key(0), batch["image"])
    state = TrainState.create(apply_fn=model.apply, tx=optax.sgd(0.1, momentum=0.9), **variables)
    donating = jax.jit(train_step, donate_argnums=0)
    return Program(donating, (state, batch), jax.jit(train_step)(state, batch))


@tutorial
def linen_attention():
    import flax.linen as nn

    class Block(nn.Module):
        @nn.compact
        def __call__(self, tokens, *, train: bool):
            x = nn.Embed(num_embeddings=20, features=8)(tokens)
            attention = nn.MultiHeadDotProductAttention(num_heads=2, dropout_rate=0.1)
            mask = nn.make_causal_mask(tokens)
            x = x + attention(nn.LayerNorm()(x), mask=mask, deterministic=not train)
            y = nn.gelu(nn.Dense(16)(nn.LayerNorm()(x)))
            return x + nn.Dropout(0.2, deterministic=not train)(nn.Dense(8)(y))

    model, tokens = Block(), np.arange(12).reshape(2, 6)
    variables = jax.jit(partial(model.init, train=False))(jax.random.key(0), tokens)
    kwargs = {"train": True, "rngs": {"dropout": jax.random.key(1)}}
    expected = jax.jit(model.apply, static_argnames="train")(variables, tokens, **kwargs)
    return Program(model.apply, (variables, tokens), expected, kwargs)


@tutorial
def nnx_step():
    import optax
    from flax import nnx

    class Model(nnx.Module):
        def __init__(self, din, dmid, dout, rngs: nnx.Rngs):
            self.linear = nnx.Linear(din, dmid, use_bias=False, rngs=rngs)
            self.bn = nnx.BatchNorm(dmid, rngs=rngs)
            self.dropout = nnx.Dropout(0.2, rngs=rngs)
            self.linear_out = nnx.Linear(dmid, dout, rngs=rngs)

        def __call__(self, x):
            x = nnx.relu(self.dropout(self.bn(self.linear(x))))
            return self.linear_out(x)

    @nnx.jit
    def train_step(model, optimizer, metrics, x, y):
        def loss_fn(model):
            return ((model(x) - y) ** 2).mean()

        loss, grads = nnx.value_and_grad(loss_fn)(model)
        optimizer.update(model, grads)
        metrics.update(loss=loss)
        return loss

    model = Model(2, 8, 3, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
    metrics = nnx.MultiMetric(loss=nnx.metrics.Average("loss"))
    args = (model, optimizer, metrics, normal(6, 2), normal(6, 3, seed=1))
    return Program(train_step, args, train_step(*nnx.clone(args[:3]), *args[3:]))


@tutorial
def nnx_model():
    from flax import nnx

    class CNN(nnx.Module):
        def __init__(self, *, rngs: nnx.Rngs):
            self.conv = nnx.Conv(1, 4, kernel_size=(3, 3), rngs=rngs)
            self.avg_pool = partial(nnx.avg_pool, window_shape=(2, 2), strides=(2, 2))
            self.linear = nnx.Linear(36, 10, rngs=rngs)

        def __call__(self, x):
            x = self.avg_pool(nnx.relu(self.conv(x)))
            return self.linear(x.reshape(x.shape[0], -1))

    return called(CNN(rngs=nnx.Rngs(0)), normal(2, 6, 6, 1))


@tutorial
def equinox_step():
    import equinox as eqx
    import optax

    class Network(eqx.Module):
        layers: list

        def __init__(self, key):
            first, second = jax.random.split(key)
            self.layers = [
                eqx.nn.Linear(4, 8, key=first),
                jax.nn.tanh,
                eqx.nn.Linear(8, 3, key=second),
                jax.nn.log_softmax,
            ]

        def __call__(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    def loss(model, x, y):
        picked = jnp.take_along_axis(jax.vmap(model)(x), jnp.expand_dims(y, 1), axis=1)
        return -jnp.mean(picked)

    optim = optax.adamw(3e-3)

    @eqx.filter_jit
    def make_step(model, opt_state, x, y):
        loss_value, grads = eqx.filter_value_and_grad(loss)(model, x, y)
        updates, opt_state = optim.update(grads, opt_state, eqx.filter(model, eqx.is_array))
        return eqx.apply_updates(model, updates), opt_state, loss_value

    model = Network(jax.random.PRNGKey(0))
    opt_state = optim.init(eqx.filter(model, eqx.is_array))
    return called(make_step, model, opt_state, normal(6, 4), np.array([0, 1, 2, 2, 1, 0]))


@tutorial
def diffrax_solve():
    from diffrax import ODETerm, PIDController, SaveAt, Tsit5, diffeqsolve

    def vector_field(t, y, args):
        prey, predator = y
        a, b, c, d = args
        return a * prey - b * prey * predator, -c * predator + d * prey * predator

    def solve(y0, rates):
        solution = diffeqsolve(
            ODETerm(vector_field),
            Tsit5(),
            t0=0,
            t1=10,
            dt0=0.1,
            y0=y0,
            args=rates,
            saveat=SaveAt(ts=jnp.linspace(0, 10, 5)),
            stepsize_controller=PIDController(rtol=1e-4, atol=1e-4),
        )
        return solution.ys

    return called(solve, (10.0, 10.0), (0.1, 0.02, 0.4, 0.02), rtol=1e-3)


def regression(x, y=None):
    import numpyro
    import numpyro.distributions as dist

    weights = numpyro.sample("weights", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
    sigma = numpyro.sample("sigma", dist.Exponential(1.0))
    with numpyro.plate("data", len(x)):
        numpyro.sample("obs", dist.Normal(x @ weights, sigma), obs=y)


@tutorial
def numpyro_svi_step():
    from numpyro.infer import SVI, Trace_ELBO
    from numpyro.infer.autoguide import AutoNormal
    from numpyro.optim import Adam

    x, y = normal(10, 2), normal(10, seed=1)
    svi = SVI(regression, AutoNormal(regression), Adam(step_size=0.05), loss=Trace_ELBO())
    state = svi.init(jax.random.PRNGKey(0), x, y)

    @jax.jit
    def train_step(svi_state, x, y):
        svi_state, loss = svi.update(svi_state, x, y)
        return svi_state, loss / len(x)

    return called(train_step, state, x, y)


@tutorial
def numpyro_nuts_step():
    from numpyro.infer import NUTS

    x, y = normal(10, 2), normal(10, seed=1)
    kernel = NUTS(regression, step_size=0.2, max_tree_depth=3)
    state = kernel.init(jax.random.PRNGKey(0), 0, model_args=(x, y), model_kwargs={})

    @jax.jit
    def step(state, x, y):
        return kernel.sample(state, (x, y), {})

    return called(step, state, x, y, rtol=1e-3)


@tutorial
def shard_map_matmul():
    """It uses as many as four devices, if this process has them."""
    devices = jax.devices()[: 4 if jax.device_count() >= 4 else 1]
    mesh = jax.sharding.Mesh(np.array(devices), ("i",))

    @jax.jit
    @partial(
        jax.shard_map, mesh=mesh, in_specs=(jax.P(None, "i"), jax.P("i")), out_specs=jax.P("i")
    )
    def matmul_reduce_scatter(a_block, b_block):
        partial_sum = jnp.dot(a_block, b_block)
        return jax.lax.psum_scatter(partial_sum, "i", scatter_dimension=0, tiled=True)

    return called(matmul_reduce_scatter, normal(8, 16), normal(16, 4, seed=1))


@tutorial
def pallas_matmul():
    from jax.experimental import pallas as pl

    def matmul_kernel(x_ref, y_ref, z_ref, *, activation):
        z_ref[...] = activation(x_ref[...] @ y_ref[...])

    def matmul(x, y, *, activation):
        return pl.pallas_call(
            partial(matmul_kernel, activation=activation),
            out_shape=jax.ShapeDtypeStruct((x.shape[0], y.shape[1]), x.dtype),
            grid=(2, 2),
            in_specs=[
                pl.BlockSpec((x.shape[0] // 2, x.shape[1]), lambda i, j: (i, 0)),
                pl.BlockSpec((y.shape[0], y.shape[1] // 2), lambda i, j: (0, j)),
            ],
            out_specs=pl.BlockSpec((x.shape[0] // 2, y.shape[1] // 2), lambda i, j: (i, j)),
            interpret=True,
        )(x, y)

    return called(matmul, normal(16, 8), normal(8, 16, seed=1), activation=jax.nn.relu)


@tutorial
def scan_rnn_with_print():
    @jax.jit
    def rnn(params, h, xs):
        def cell(h, x):
            h = jnp.tanh(x @ params["input"] + h @ params["hidden"] + params["bias"])
            jax.debug.print("norm: {}", jnp.linalg.norm(h))
            return h, h

        return jax.lax.scan(cell, h, xs)

    params = {"input": normal(3, 4), "hidden": normal(4, 4, seed=1), "bias": normal(4, seed=2)}
    program = called(rnn, params, jnp.zeros(4), normal(5, 3, seed=3))
    jax.effects_barrier()
    return program


@tutorial
def exported_with_symbolic_batch():
    from jax import export

    def predict(params, x):
        return {"probabilities": jax.nn.softmax(x @ params["w"] + params["b"])}

    params, x = {"w": normal(4, 3), "b": normal(3, seed=1)}, normal(5, 4, seed=2)
    batch = jax.ShapeDtypeStruct(export.symbolic_shape("batch, 4"), jnp.float32)
    exported = export.export(jax.jit(predict))(params, batch)
    return Program(exported, (params, x), exported.call(params, x))


@tutorial
def trimmed_regression_step():
    def loss(w, x, y, keep):
        errors = jnp.sort((x @ w - y) ** 2)
        return errors[:keep].mean()

    def step(w, x, y, keep, learning_rate=0.1):
        value, gradient = jax.value_and_grad(loss)(w, x, y, keep)
        return w - learning_rate * gradient, value

    return called(
        step, normal(3), normal(64, 3, seed=1), normal(64, seed=2), 48, learning_rate=0.05
    )
