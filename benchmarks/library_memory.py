"""Holds the peak that `hl.memory` gives against the resident memory of JAX on the CPU.

Each program runs once, in a new process. What is measured is its arguments, plus how far the run
raises the process's resident memory. Linux only.
"""

import multiprocessing
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import gelu, log_softmax, relu, softmax

import hlo_lab as hl

MIB = 2**20


def attention(q, k, v):
    return softmax(q @ k.T / q.shape[-1] ** 0.5) @ v


def causal_attention(q, k, v):
    return softmax(jnp.where(jnp.tri(len(q), dtype=bool), q @ k.T, -1e9)) @ v


def attention_in_a_loop(x):
    return jax.lax.fori_loop(0, 3, lambda _, y: attention(y, y, y), x)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def mlp_loss(x, up, down):
    return ((gelu(x @ up) @ down) ** 2).mean()


TOKENS, SQUARE = (6000, 32), (6000, 6000)
PROGRAMS = {
    "`softmax(a @ a.T) @ a`, 8192 × 16": (lambda a: softmax(a @ a.T) @ a, [(8192, 16)]),
    "attention, 6000 tokens": (attention, [TOKENS] * 3),
    "cross-attention, 3000 × 12000": (attention, [(3000, 48), (12000, 48), (12000, 48)]),
    "attention with 12 heads": (jax.vmap(attention), [(12, 2048, 64)] * 3),
    "causal attention": (causal_attention, [TOKENS] * 3),
    "attention in a loop": (attention_in_a_loop, [TOKENS]),
    "gradient of attention": (jax.grad(lambda *x: attention(*x).var(), (0, 1, 2)), [TOKENS] * 3),
    "softmax over columns, then a dot": (lambda q, k: softmax(q @ k.T, 0) @ k, [TOKENS] * 2),
    "MLP": (lambda x, up, down: relu(x @ up) @ down, [(16384, 64), (64, 2048), (2048, 64)]),
    "MLP and its loss": (mlp_loss, [(16384, 64), (64, 2048), (2048, 64)]),
    "MLP with a layer norm": (
        lambda x, up, down: relu(layer_norm(x @ up)) @ down,
        [(12000, 64), (64, 3072), (3072, 64)],
    ),
    "a dot with large weights, then a sum": (
        lambda x, w: jnp.tanh(x @ w).sum(1),
        [(1024, 3072), (3072, 12288)],
    ),
    "cross-entropy of logits": (
        lambda x, w, y: -(log_softmax(x @ w) * y).sum(),
        [(16384, 32), (32, 2000), (16384, 2000)],
    ),
    "nearest neighbour, by a dot": (lambda a, b: (a @ b.T).max(1), [(12000, 32), (3000, 32)]),
    "pairwise distances, by broadcasts": (
        lambda a, b: jnp.abs(a[:, None] - b).sum(-1),
        [(2048, 64), (3000, 64)],
    ),
    "sum of exponentials": (lambda x: jnp.exp(x).sum(), [SQUARE]),
    "variance of rows": (lambda x: x.var(1), [SQUARE]),
    "layer norm": (layer_norm, [SQUARE]),
    "softmax over rows": (softmax, [SQUARE]),
    "softmax over columns": (lambda x: softmax(x, 0), [SQUARE]),
}


def resident(field: str) -> int:
    """A size in bytes from the process's status: `VmRSS` now, or `VmHWM` at its highest."""
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def measure(name: str) -> tuple[int, int, int]:
    """XLA's own peak, ours, and what a run takes."""
    function, shapes = PROGRAMS[name]
    generator = np.random.default_rng(0)
    on_host = [generator.random(shape, np.float32) for shape in shapes]
    arguments = jax.block_until_ready(jax.device_put(on_host))
    compiled = jax.jit(function).lower(*arguments).compile()
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    before = resident("VmRSS")
    jax.block_until_ready(compiled(*arguments))
    taken = resident("VmHWM") - before + sum(array.nbytes for array in on_host)
    report = hl.memory(compiled)
    without_libraries = report.live.bytes - report.live.get("library_bytes", 0)
    return without_libraries.max(), report.peak_bytes, taken


def main() -> None:
    print(f"jax {jax.__version__}, in MiB\n")
    print(
        "| Program | XLA's buffers | With our estimate | Measured | Ratio |\n|---|---|---|---|---|"
    )
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, sizes in zip(PROGRAMS, pool.imap(measure, PROGRAMS), strict=True):
            cells = [f"{size / MIB:.0f}" for size in sizes]
            print(f"| {name} | {' | '.join(cells)} | {sizes[1] / sizes[2]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
