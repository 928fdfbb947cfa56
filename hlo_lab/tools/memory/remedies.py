"""What to try about memory, in each framework's own words."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Remedies(NamedTuple):
    """The parts of advice that differ between frameworks."""

    recompute: str
    in_chunks: str
    donate: str
    list_arrays: str


JAX = Remedies(
    "jax.checkpoint",
    "Compute it in chunks, as jax.lax.map does with batch_size=.",
    "donate those arguments (donate_argnums in jax.jit)",
    "jax.live_arrays() lists what is still alive.",
)
_TORCH_XLA = Remedies(
    "torch_xla.utils.checkpoint.checkpoint",
    "Compute it in chunks, in a loop over torch.split.",
    "update those tensors in place",
    "Drop the tensors that are no longer needed, such as losses kept in a list.",
)
_TENSORFLOW = Remedies(
    "tf.recompute_grad",
    "Compute it in chunks, as tf.map_fn does.",
    "keep those arguments in a tf.Variable and assign to it,",
    "tf.config.experimental.get_memory_info says how much is still in use.",
)
_SIGNS = (
    (JAX, re.compile(r"\bp?jit[(_]|\bpmap[(_]|\bjax(?:lib)?[./]")),
    (_TORCH_XLA, re.compile(r"SyncTensorsGraph|IrToHlo|aten__|xla__device_data|torch_xla")),
    (_TENSORFLOW, re.compile(r'a_inference_|gradient_tape|XLA_Args|op_type="[A-Z]|\[\[\{\{node')),
)


def remedies_for(texts: Iterable[str]) -> Remedies:
    """Those of the first framework that a module's name, metadata or log shows, or else JAX's."""
    found = (remedies for text in texts for remedies, sign in _SIGNS if sign.search(text))
    return next(found, JAX)
