"""What to try against each cause of recompiles, in each framework's own terms."""

from typing import Literal

from hlo_lab.backends.xla.calls import Framework

Cause = Literal[
    "shape", "type", "value", "structure", "sharding", "setting", "made anew", "read", "unknown"
]

AVOID_FALLBACKS = (
    "use an op that PyTorch/XLA lowers and whose shape is fixed, such as torch.where with a mask "
    "in place of nonzero or a boolean index"
)
AVOID_READS = (
    "look for .item(), a printed tensor or a branch on a tensor, and move it after "
    "torch_xla.sync() or into xm.add_step_closure"
)

_ADVICE: dict[Framework, dict[Cause, str]] = {
    "JAX": {
        "shape": "pad the input to a few fixed sizes with np.pad before the jax.jit call, and "
        "mask the padding with jnp.where",
        "type": "give it one dtype, as with jnp.asarray(x, jnp.float32); a Python number is "
        "weakly typed",
        "value": "pass the value as an array, outside static_argnums and static_argnames; an "
        "object that has to be static needs __eq__ and __hash__",
        "structure": "keep the pytree that jax.jit sees the same in every call: its keys, its "
        "lengths, its static fields and where it holds None",
        "sharding": "place the input the same way before every call, with jax.device_put, or give "
        "jax.jit in_shardings",
        "setting": "set the flag once with jax.config.update, before the first call",
        "made anew": "call jax.jit once, outside the loop, not on a new lambda or partial",
        "unknown": "keep the shapes, dtypes and static arguments of each jax.jit function the "
        "same; JAX_EXPLAIN_CACHE_MISSES=1 says which changed",
    },
    "PyTorch/XLA": {
        "shape": "pad the input to a few fixed sizes, as with torch.nn.functional.pad before it "
        "goes to the device, and give the DataLoader drop_last=True",
        "value": "keep a number that changes in a torch.tensor on the device, and use "
        "torch.index_select in place of a slice that moves",
        "structure": "run the same ops in every step, with torch.where in place of a branch, and "
        "end each step with torch_xla.sync()",
        "read": "call torch_xla.sync() before reading the tensor, or read it in "
        "xm.add_step_closure, and keep the shapes of each step the same",
        "unknown": "keep the shapes, the Python numbers and the ops of each step the same, and end "
        "it with torch_xla.sync()",
    },
    "TensorFlow": {
        "shape": "pad the input to a few fixed sizes, as with Dataset.padded_batch and "
        "drop_remainder=True; an input_signature or reduce_retracing=True stops tf.function's "
        "retraces, but XLA still compiles for each shape",
        "type": "give it one dtype with tf.cast, or give tf.function an input_signature",
        "value": "if it is a Python value, pass tf.constant(value), since tf.function retraces for "
        "each; if a shape or an axis depends on it, XLA compiles for each, so keep it to a few",
        "structure": "pass tf.function the same nest of tensors in every call, and one tensor in "
        "place of a list whose length changes",
        "made anew": "create the tf.function, or the Keras model, once and outside the loop",
        "unknown": "create the tf.function once, pass it tensors in place of Python values, and "
        "give it an input_signature or reduce_retracing=True",
    },
    "": {"unknown": "keep shapes and constants the same from one call to the next"},
}


def advice(framework: Framework, cause: Cause) -> str:
    """What to try."""
    return _ADVICE[framework].get(cause) or _ADVICE[framework]["unknown"]
