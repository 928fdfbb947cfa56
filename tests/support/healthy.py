"""What the sets of healthy programs share: random arguments, and runs that are ready to judge.

A program is a function from a seed to `(function, args)`, whose shapes do not depend on the seed.
"""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import hlo_lab as hl
from hlo_lab.backends.result import Run

TYPES = {"f32": np.float32, "bf16": jnp.bfloat16, "f16": np.float16, "f64": np.float64}


class Draw:
    """Random NumPy arrays of one float type."""

    def __init__(self, seed, dtype):
        self.seed, self.dtype, self.rng = seed, dtype, np.random.default_rng(seed)

    def normal(self, *shape, scale=1.0, mean=0.0):
        return np.asarray(self.rng.normal(mean, scale, shape)).astype(self.dtype)

    def uniform(self, low, high, *shape):
        return np.asarray(self.rng.uniform(low, high, shape)).astype(self.dtype)

    def weights(self, *shape):
        return self.normal(*shape, scale=np.prod(shape[:-1]) ** -0.5)

    def integers(self, count, *shape):
        return self.rng.integers(count, size=shape, dtype=np.int32)

    def key(self):
        return self.rng.integers(2**32, size=2, dtype=np.uint32)

    def positive_definite(self, size, condition=100.0):
        basis = np.linalg.qr(self.rng.normal(size=(size, size)))[0]
        matrix = basis * np.geomspace(1, 1 / condition, size) @ basis.T
        return ((matrix + matrix.T) / 2).astype(self.dtype)


class Programs(dict):
    """Programs by name. `@programs.add("f32", "bf16")` adds a function of a `Draw` in each type."""

    def add(self, *types):
        def register(make):
            for name in types or ["f32"]:
                self[f"{make.__name__}_{name}"] = partial(_drawn, make, TYPES[name])
            return make

        return register


def _drawn(make, dtype, seed):
    return make(Draw(seed, dtype))


@dataclass(frozen=True)
class Case:
    """A module, and outputs from XLA that claim to be its own. It can be pickled."""

    name: str
    text: str
    run: Run
    fault: object = None

    @classmethod
    def of(cls, name, module, run, fault=None):
        plain = Run(run.per_device, run.inputs, run.shapes, (), module.name, run.backend)
        return cls(name, module.to_text(), replace(plain, details=run.details), fault)

    def compare(self):
        """The comparison with the reference, by the defaults, which compiles nothing."""
        run = replace(self.run, ir_module=hl.load(self.text).ir)
        return hl.compare(run, on=["reference"])


def traced(name, program):
    """The module of a program. Its inputs are those of seed 0."""
    with jax.enable_x64(name.endswith("_f64")):
        function, args = program(0)
        return hl.load(function, args=args)


def run_on(name, program, module, seed, on="cpu"):
    with jax.enable_x64(name.endswith("_f64")):
        return hl.run(module, args=program(seed)[1], on=on)


def healthy_cases(name, program, module, seeds):
    for seed in range(seeds):
        yield Case.of(f"{name} seed {seed}", module, run_on(name, program, module, seed))
