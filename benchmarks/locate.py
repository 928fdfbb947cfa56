"""What `locate`, `reduce` and the verdict cost on training steps of about 2,000 instructions.

`locate` and `reduce` are measured in compiles of the same step, and the verdict in runs of the
reference. Each ratio is given by the clock, and by the CPU time of this process and its workers,
which needs Linux.

The planted fault is a fused multiply-add: a value is multiplied by `1 + (a * b - y)`, where `y` is
`a * b` rounded. The processor must have that instruction.
"""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from steps import TOKENS, WIDTH, loss

import hlo_lab as hl
from hlo_lab.backends.reference.interpreter import Interpreter

A, B = np.float32(9999.37), np.float32(7777.71)
FACTORS = (A, B, A * B)
ITERATIONS = 3

Step = Callable[[Any, Any], Any]
"""Takes the state and a batch, and returns the new state."""


class Cost(NamedTuple):
    clock: float
    cpu: float

    def over(self, unit: "Cost") -> str:
        return f"{self.clock / unit.clock:5.1f} ({self.cpu / unit.cpu:4.1f})"


def cpu_of_workers() -> float:
    """The seconds of this process's children. Only Linux tells those of one that still runs."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if int(fields[1]) == os.getpid():
                ticks += int(fields[11]) + int(fields[12])
    ended = os.times()
    return ticks / os.sysconf("SC_CLK_TCK") + ended.children_user + ended.children_system


def measured(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, Cost]:
    def now() -> Cost:
        return Cost(time.perf_counter(), time.process_time() + cpu_of_workers())

    start, result, end = now(), work(*arguments, **keywords), now()
    return result, Cost(end.clock - start.clock, end.cpu - start.cpu)


def drawn(shape: tuple[int, ...], scale: float, draw: np.random.Generator) -> np.ndarray:
    return (scale * draw.standard_normal(shape)).astype("f4")


def plain_step() -> tuple[Step, Any, Any]:
    """The transformer of `steps.py`, with plain gradient descent."""

    def step(layers: Any, x: Any) -> Any:
        return jax.tree.map(lambda w, g: w - 0.5 * g, layers, jax.grad(loss)(layers, x))

    draw = np.random.default_rng(0)
    layers = [{name: drawn((WIDTH, WIDTH), 0.05, draw) for name in "qkvoud"} for _ in range(8)]
    return step, layers, drawn((TOKENS, WIDTH), 1, draw)


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x: Any) -> Any:
        for _ in range(3):
            x = x + nn.SelfAttention(4)(nn.LayerNorm()(x))
            x = x + nn.Dense(32)(nn.gelu(nn.Dense(64)(nn.LayerNorm()(x))))
        return nn.Dense(10)(x.mean(1))


def flax_step() -> tuple[Step, Any, Any]:
    """Adam amplifies the rounding of the gradients that should be 0: those of the keys' biases."""
    model, adam, draw = Encoder(), optax.adam(1e-3), np.random.default_rng(0)

    def error(weights: Any, x: Any, labels: Any) -> Any:
        return optax.losses.softmax_cross_entropy_with_integer_labels(
            model.apply(weights, x), labels
        ).mean()

    def step(state: Any, batch: Any) -> Any:
        weights, moments = state
        updates, moments = adam.update(jax.grad(error)(weights, *batch), moments)
        return optax.apply_updates(weights, updates), moments

    x = drawn((4, 16, 32), 1, draw)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    weights = jax.tree.map(lambda leaf: drawn(leaf.shape, 0.3, draw), shapes)
    return step, (weights, adam.init(weights)), (x, np.arange(4, dtype="i4"))


def with_fault(step: Step, state: Any, batch: Any, factors: Any, *, at: float) -> Any:
    """The step, with the fault on the sum that is this far through its sums of arrays."""
    traced, shapes = jax.make_jaxpr(step, return_shape=True)(state, batch)
    jaxpr, (a, b, y) = traced.jaxpr, factors
    sums = [x for x in jaxpr.eqns if x.primitive.name in ("add", "add_any", "sub")]
    sums = [x for x in sums if x.outvars[0].aval.size >= 1024]
    known = [*traced.consts, *jax.tree.leaves((state, batch))]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], known, strict=True))
    for equation in jaxpr.eqns:
        alone = jaxpr.replace(
            constvars=[],
            invars=list(dict.fromkeys(x for x in equation.invars if not hasattr(x, "val"))),
            outvars=equation.outvars,
            eqns=[equation],
            debug_info=jaxpr.debug_info.with_unknown_names(),
        )
        results = jax.core.eval_jaxpr(alone, [], *(values[x] for x in alone.invars))
        if equation is sums[int(at * len(sums))]:
            product = a * b
            with jax.named_scope("culprit"):
                rest = product - y
            results = [results[0] * (1 + rest)]
        values.update(zip(equation.outvars, results, strict=True))
    return jax.tree.unflatten(jax.tree.structure(shapes), [values[x] for x in jaxpr.outvars])


def in_loop(step: Step, state: Any, batch: Any, factors: Any, *, at: float, first: int) -> Any:
    """Several steps, with the fault from the iteration `first` on, counted from 1."""

    def body(number: Any, state: Any) -> Any:
        masked = [jnp.where(number >= first, factor, 0) for factor in factors]
        return with_fault(step, state, batch, masked, at=at)

    return jax.lax.fori_loop(1, ITERATIONS + 1, body, state)


def searches(
    title: str, program: Callable[..., Any], *arguments: Any, reduces: bool = False
) -> Any:
    """Prints one row, and returns the module."""
    module = hl.load(program, args=arguments)
    (_, first), (_, warm) = measured(hl.run, module), measured(hl.run, module)
    unit = Cost(first.clock - warm.clock, first.cpu - warm.cpu)
    comparison = hl.compare(module)
    row = f"{title:38} {len(module.instructions):6,} {unit.clock:6.1f} s  {comparison.verdict:9}"
    if not comparison.equal:
        # `reduce` has to compile all that `locate` does, so only one of them is measured.
        found, cost = measured(hl.reduce if reduces else hl.locate, comparison)
        if reduces:
            row += f" reduce {cost.over(unit)}, to {len(found.module.instructions)} instructions"
        else:
            row += f" locate {cost.over(unit)}"
            if arguments[-1] is FACTORS and "culprit" not in module[found.instruction].to_text():
                row += f", but it named {found.instruction}"
    print(row, flush=True)
    return module


def verdicts(module: Any) -> None:
    run = hl.run(module, on="reference")
    unit = min(measured(hl.run, module, on="reference")[1] for _ in range(3))
    doubled = [[2 * run.outputs[0], *run.outputs[1:]]]
    others = {
        "identical outputs": run,
        "XLA's outputs": "cpu",
        "one output doubled": replace(run, per_device=doubled),
    }
    print(
        f"\nThe verdict on the Flax step, in runs of the reference, which takes {unit.clock:.2f} s"
    )
    for title, other in others.items():
        comparison = hl.compare(module, on=["reference", other])
        with mock.patch.object(
            Interpreter, "run", autospec=True, side_effect=Interpreter.run
        ) as runs:
            verdict, cost = measured(getattr, comparison, "verdict")
        print(f"{title:38} {verdict:9} {runs.call_count} runs, time {cost.over(unit)}")


def main() -> None:
    print(f"jax {jax.__version__}, {os.cpu_count()} CPU cores. By the clock (and by CPU time).")
    print(f"{'':38} {'instr.':6} {'compile':8}  {'verdict':9} in compiles")
    hl.run(jnp.negative, args=(A,))  # Starts the worker.
    plain, flax = plain_step(), flax_step()
    module = searches("Flax with Adam, ordinary rounding", *flax)
    for title, (step, *arguments), plant, reduces in [
        ("Flax with Adam, fault in the backward", flax, partial(with_fault, at=0.5), False),
        ("plain, fault at the start", plain, partial(with_fault, at=0), False),
        ("plain, fault in the update", plain, partial(with_fault, at=0.9), False),
        ("loop of 3, fault in each", plain, partial(in_loop, at=0.1, first=1), False),
        ("loop of 3, fault in the last", plain, partial(in_loop, at=0.3, first=3), False),
        ("plain, fault in the middle", plain, partial(with_fault, at=0.5), True),
        ("loop of 3, fault from the second", plain, partial(in_loop, at=0.6, first=2), True),
    ]:
        searches(title, partial(plant, step), *arguments, FACTORS, reduces=reduces)
    verdicts(module)


if __name__ == "__main__":
    main()
