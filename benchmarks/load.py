"""Times `hl.load` against jaxlib's parser, and measures its memory and how it scales.

Usage: load.py [FILE ...], where each file is a module of HLO text to time as well.
"""

import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxlib import _hlo

import hlo_lab as hl

ROUNDS = 21
MOST_TIME, MOST_MEMORY, MOST_GROWTH = 0.8, 8, 12
WIDTH, HEADS, TOKENS = 64, 4, 32


def loss(layers: list[dict[str, jax.Array]], x: jax.Array) -> jax.Array:
    def normed(x: jax.Array) -> jax.Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)

    for w in layers:
        q, k, v = (normed(x).dot(w[name]).reshape(TOKENS, HEADS, -1) for name in "qkv")
        weights = jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k))
        x += jnp.einsum("hqk,khd->qhd", weights, v).reshape(x.shape).dot(w["o"])
        x += jax.nn.gelu(normed(x).dot(w["u"])).dot(w["d"])
    return jnp.mean(x * x)


def training_step(depth: int) -> jax.stages.Lowered:
    def step(layers: list[dict[str, jax.Array]], x: jax.Array) -> object:
        return jax.tree.map(lambda w, g: w - 0.01 * g, layers, jax.grad(loss)(layers, x))

    layer = dict.fromkeys("qkvoud", jax.ShapeDtypeStruct((WIDTH, WIDTH), "f4"))
    return jax.jit(step).lower([layer] * depth, jax.ShapeDtypeStruct((TOKENS, WIDTH), "f4"))


def step_of(instructions: int) -> dict[str, str]:
    """As JAX prints it, and as a dump has it."""
    few, more = (len(hl.load(training_step(depth)).instructions) for depth in (2, 3))
    lowered = training_step(2 - (few - instructions) // (more - few))
    return {
        "plain": lowered.as_text("hlo"),
        "with metadata": lowered.compiler_ir("hlo").get_hlo_module().to_string(),
    }


def read(text: str) -> hl.Module:
    module = hl.load(text)
    for each in module.instructions:
        each.name, each.opcode, each.operands, each.shape  # noqa: B018
    return module


def seconds(work: Callable[[str], object], text: str) -> float:
    start = time.perf_counter()
    result = work(text)
    elapsed = time.perf_counter() - start
    del result  # Freeing it is timed on neither side.
    return elapsed


def median_ratio(first: Callable[[], float], second: Callable[[], float]) -> float:
    return statistics.median(first() / second() for _ in range(ROUNDS))


def compare(label: str, text: str) -> bool:
    ratio = median_ratio(
        lambda: seconds(read, text), lambda: seconds(_hlo.hlo_module_from_text, text)
    )
    tracemalloc.start()
    count = len(read(text).instructions)
    # The module keeps its text, which was made before the tracing began.
    memory = 1 + tracemalloc.get_traced_memory()[1] / len(text)
    tracemalloc.stop()
    print(
        f"{label}: {count:,} instructions, {len(text) / 1e6:.1f} MB: "
        f"{ratio:.2f} times jaxlib's time, {memory:.1f} times the text in memory"
    )
    return ratio <= MOST_TIME and memory < MOST_MEMORY


def scale(label: str, small: str, large: str) -> bool:
    more = len(read(large).instructions) / len(read(small).instructions)
    growth = median_ratio(lambda: seconds(read, large), lambda: seconds(read, small)) * 10 / more
    print(f"{label}: ten times the instructions cost {growth:.1f} times as much")
    return growth <= MOST_GROWTH


def main() -> int:
    print(f"jax {jax.__version__}, Python {sys.version.split()[0]}")
    met = [compare(Path(file).name, Path(file).read_text()) for file in sys.argv[1:]]
    small, large = step_of(10_000), step_of(100_000)
    for form, text in large.items():
        met += [compare(f"step, {form}", text), scale(f"step, {form}", small[form], text)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
