"""Pairs of programs that should agree, where the first can be given a bug.

A comment names each bug on its line. `PAIRS[name](bug)` gives both programs and their arguments.
"""

import linecache

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax.experimental import pallas as pl

TOKENS, WIDTH, HEADS, BLOCK = 16, 16, 2, 4
_random = np.random.default_rng(0)


def _normal(*sizes):
    return _random.standard_normal(sizes).astype(np.float32)


LAYERS = [
    {name: _normal(WIDTH, WIDTH) / 4 for name in "qkvoab"}
    | {"bias": _normal(WIDTH), "gain": _normal(WIDTH)}
    for _ in range(2)
]
X = _normal(TOKENS, WIDTH)


def bugs_at(source):
    """The bugs that are planted on a Python line."""
    return linecache.getline(*source).partition("# ")[2].split() if source else []


def _norm(x, gain, bug, in_one_pass):
    mean = x.mean(0 if bug == "axis" else -1, keepdims=True)  # axis
    if in_one_pass:
        variance = (x * x).mean(-1, keepdims=True) - mean * mean
    else:
        variance = ((x - mean) ** 2).mean(-1, keepdims=True)
    epsilon = {"eps": 1e-3, "big-eps": 0.3}.get(bug, 1e-5)
    return (x - mean) * lax.rsqrt(variance + epsilon) * gain  # eps big-eps


def _attention(q, k, v, bug, masked):
    scores = jnp.einsum("htd,hsd->hts", q, k) * (1 / 8 if bug == "scale" else 8**-0.5)  # scale
    mask = jnp.tril(jnp.ones((TOKENS, TOKENS), bool), int(bug == "mask"))  # mask
    scores = jnp.where(mask, scores, masked)
    return jax.nn.softmax(scores, 1 if bug == "softmax" else -1) @ v  # softmax


def _blockwise_attention(q, k, v, bug, masked):
    def step(carry, start):
        peak, total, weighted = carry
        keys, values = (lax.dynamic_slice_in_dim(x, start, BLOCK, 1) for x in (k, v))
        scores = jnp.einsum("htd,hsd->hts", q, keys)
        scores *= 1 / 8 if bug == "scale" else 8**-0.5  # scale
        rows = jnp.arange(TOKENS)[:, None] + int(bug == "mask")
        scores = jnp.where(rows >= start + jnp.arange(BLOCK), scores, masked)  # mask
        higher = jnp.maximum(peak, scores.max(-1))
        shrink, weights = jnp.exp(peak - higher), jnp.exp(scores - higher[..., None])
        total = (total if bug == "rescale" else total * shrink) + weights.sum(-1)  # rescale
        return (higher, total, weighted * shrink[..., None] + weights @ values), None

    zeros = jnp.zeros((HEADS, TOKENS), q.dtype)
    start = zeros + masked, zeros, jnp.zeros_like(q)
    (_, total, weighted), _ = lax.scan(step, start, jnp.arange(0, TOKENS, BLOCK))
    return weighted / total[..., None]


def transformer(bug="", *, dtype=np.float32, attention=_attention, is_reworded=False, grad=False):
    """Reworded, it has remat, a variance in one pass, and another number for its mask."""

    def heads(x):
        if bug == "heads":
            return x.reshape(HEADS, TOKENS, -1)  # heads
        return x.reshape(TOKENS, HEADS, -1).transpose(1, 0, 2)

    def layer(p, x):
        h = _norm(x, p["gain"], bug, is_reworded)
        q, k, v = (heads(h @ p[name]) for name in ("qkq" if bug == "weight" else "qkv"))  # weight
        masked = -1e9 if is_reworded or attention is not _attention else -np.inf
        mixed = attention(q, k, v, bug, masked).transpose(1, 0, 2).reshape(TOKENS, WIDTH)
        x = (h if bug == "residual" else x) + mixed @ p["o"]  # residual
        matrix = p["a"].T if bug == "transpose" else p["a"]  # transpose
        h = x @ matrix if bug == "term" else x @ matrix + p["bias"]  # term
        h = jax.nn.relu(h) if bug == "activation" else jax.nn.gelu(h)  # activation
        return x - h @ p["b"] if bug == "sign" else x + h @ p["b"]  # sign

    def model(layers, x):
        layers, x = jax.tree.map(lambda array: array.astype(dtype), (layers, x))
        for p in layers:
            x = (jax.checkpoint(layer) if is_reworded else layer)(p, x)
        return (x.astype(np.float32) ** 2).mean() if grad else x

    return jax.value_and_grad(model) if grad else model


def _transformers(**options):
    plain = {"grad": options.get("grad", False)}
    return lambda bug: (transformer(bug, **options), transformer(**plain), (LAYERS, X))


def _custom_vjp(bug):
    @jax.custom_vjp
    def silu(x):
        return x * jax.nn.sigmoid(x)

    def backward(x, cotangent):
        s = jax.nn.sigmoid(x)
        return (cotangent * (s + x * s * (1 + s if bug == "rule" else 1 - s)),)

    def gradient(activation, bug):
        def loss(p, x):
            # JAX gives the ops of a backward rule the line of the call.
            h = activation(activation(x @ p["a"]) @ p["b"])  # rule
            return (h**2).sum() if bug == "loss" else (h**2).mean()  # loss

        return jax.grad(loss)

    silu.defvjp(lambda x: (silu(x), x), backward)
    return gradient(silu, bug), gradient(jax.nn.silu, ""), (LAYERS[0], X)


def _scan(bug):
    def scanned(w, xs):
        def step(h, x):
            h = jnp.tanh(h @ w * (0.9 if bug == "decay" else 0.8) + x)  # decay
            return h, h

        return lax.scan(step, jnp.ones(WIDTH), xs)[1]

    def unrolled(w, xs):
        states = [jnp.ones(WIDTH)]
        for x in xs:
            states.append(jnp.tanh(states[-1] @ w * 0.8 + x))
        return jnp.stack(states[1:])

    return scanned, unrolled, (LAYERS[0]["a"], X[:5])


def _pallas(bug):
    def kernel(x_ref, gain_ref, out_ref):
        x, gain = x_ref[...], gain_ref[...]
        squares = jnp.mean(x * x, axis=-1, keepdims=True)
        y = x * lax.rsqrt(squares + (1e-2 if bug == "eps" else 1e-6))  # eps
        out_ref[...] = y + gain if bug == "op" else y * gain  # op

    def with_kernel(p, x):
        rows = pl.BlockSpec((BLOCK, WIDTH), lambda i: (i, 0))
        call = pl.pallas_call(
            kernel,
            jax.ShapeDtypeStruct(x.shape, x.dtype),
            grid=(TOKENS // BLOCK,),
            in_specs=[rows, pl.BlockSpec((WIDTH,), lambda i: (0,))],
            out_specs=rows,
            interpret=True,
        )
        return call(x @ p["a"], p["gain"]) @ p["b"]

    def plain(p, x):
        x = x @ p["a"]
        return (x / jnp.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * p["gain"]) @ p["b"]

    return with_kernel, plain, (LAYERS[0], X)


def _mesh():
    return jax.sharding.Mesh(np.array(jax.devices()), ("d",))


def _tensor_parallel(bug):
    def body(a, b, x):
        h = jnp.tanh(x @ a * (2 if bug == "scale" else 3))  # scale
        y = h @ b  # psum
        return y if bug == "psum" else (lax.pmean if bug == "pmean" else lax.psum)(y, "d")  # pmean

    specs = {"in_specs": (P(None, "d"), P("d"), P()), "out_specs": P()}
    sharded = jax.shard_map(body, mesh=_mesh(), check_vma=False, **specs)
    return sharded, lambda a, b, x: jnp.tanh(x @ a * 3) @ b, (LAYERS[0]["a"], LAYERS[0]["b"], X)


def _data_parallel(bug):
    gradient = jax.grad(lambda w, x: (jnp.tanh(x @ w) ** 2).mean())  # pmean

    def body(w, x):
        own = gradient(w, x)
        combine = lax.psum if bug == "psum" else lax.pmean
        return w - 0.1 * (own if bug == "pmean" else combine(own, "d"))  # psum

    specs = {"in_specs": (P(), P("d")), "out_specs": P()}
    sharded = jax.shard_map(body, mesh=_mesh(), check_vma=False, **specs)
    return sharded, lambda w, x: w - 0.1 * gradient(w, x), (LAYERS[0]["a"], X)


def _compiled(bug):
    def model(bug):
        def apply(w, x):
            h = jnp.tanh(x @ w)
            return jnp.cos(h) if bug == "op" else jnp.sin(h), h.sum(0)  # op

        return apply

    whole, rows = (jax.NamedSharding(_mesh(), spec) for spec in (P(), P("d")))
    jitted = jax.jit(model(bug), in_shardings=(whole, rows), out_shardings=(rows, whole))
    args = LAYERS[0]["a"], X
    return jitted.lower(*args).compile(), model(""), args


PAIRS = {
    "same": _transformers(),
    "bf16": _transformers(dtype=jnp.bfloat16),
    "remat": _transformers(is_reworded=True, grad=True),
    "blockwise": _transformers(attention=_blockwise_attention),
    "blockwise bf16": _transformers(attention=_blockwise_attention, dtype=jnp.bfloat16),
    "custom_vjp": _custom_vjp,
    "scan": _scan,
    "pallas": _pallas,
    "tensor parallel": _tensor_parallel,
    "data parallel": _data_parallel,
    "compiled": _compiled,
}
"""The last three need four devices."""


def outcome(name, bug, on="reference"):
    """For a healthy pair, whether it raises no alarm. Else whether `locate` names the bug's line."""
    import hlo_lab as hl

    source, against, args = PAIRS[name](bug)
    c = hl.compare(source, against=against, args=args, on=on)
    if not bug:
        return not c.is_alarm
    return c.verdict == "mismatch" and bug in bugs_at(hl.locate(c).first[0].source)
