"""Random programs, each written twice: with bounded dimensions, and static at their real sizes."""

import math
import random
import re
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.xla import program
from hlo_lab.backends.xla.program import LoweringStrategy


def force_lowering(monkeypatch):
    monkeypatch.setattr(
        program,
        "LoweringStrategy",
        lambda may_lower: LoweringStrategy(may_lower, "a test asks"),
    )


class Dim(NamedTuple):
    bound: int
    size: int
    is_dynamic: bool = False


class Array(NamedTuple):
    name: str
    dims: tuple
    kind: str = "f32"


def fixed(size):
    return Dim(size, size)


def either(bounded, static):
    """Text that differs between a dynamic module and its static equivalent."""
    return f"«{bounded}¦{static}»"


def braced(numbers):
    return "{" + ",".join(map(str, numbers)) + "}"


def _scalars(name, names, *lines):
    parameters = [f"{x} = {'s32' if x in 'ij' else 'f32'}[] parameter({n})" for n, x in enumerate(names)]  # fmt: skip
    return f"{name} {{\n" + "\n".join([*parameters, *lines]) + "\n}\n"


CALLEES = "".join(
    [
        *(_scalars(x, "ab", f"ROOT r = f32[] {x}(a, b)") for x in ("add", "maximum", "multiply")),
        # Associative and commutative, with no neutral element among the usual ones.
        _scalars("odd", "ab", "s = f32[] add(a, b)", "ROOT r = f32[] add(s, f32[] constant(1))"),
        _scalars("ge", "ab", "ROOT r = pred[] compare(a, b), direction=GE"),
        _scalars("lt", "ab", "ROOT r = pred[] compare(a, b), direction=LT"),
        _scalars("by_key", "abcd", "ROOT r = pred[] compare(a, b), direction=GT"),
        _scalars(
            "argmax",
            "aibj",
            "p = pred[] compare(a, b), direction=GE",
            "ROOT r = (f32[], s32[]) tuple(f32[] select(p, a, b), s32[] select(p, i, j))",
        ),
    ]
)


class Program:
    """Every value is a small whole number, so that no order of summing can change a result."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self._numbers = np.random.default_rng(seed)
        self._declares = self.random.choice([1, 1, 0.5, 0])
        self._computations, self._lines, self._count = [], [], 0
        self.inputs = []

    def texts(self):
        """The bounded module, and its static equivalent."""
        body = "\n".join(self._lines)
        text = (
            f"HloModule program\n{CALLEES}{''.join(self._computations)}ENTRY main {{\n{body}\n}}\n"
        )
        return [re.sub("«(.*?)¦(.*?)»", side, text) for side in (r"\1", r"\2")]

    def shape(self, dims, kind="f32", declared=False):
        mark = "<=" if declared or self.random.random() < self._declares else ""
        bounds = ",".join(f"{mark * x.is_dynamic}{x.bound}" for x in dims)
        return f"{kind}[{either(bounds, ','.join(str(x.size) for x in dims))}]"

    def shapes(self, *arrays):
        return f"({', '.join(self.shape(x.dims, x.kind) for x in arrays)})"

    def line(self, text):
        self._count += 1
        self._lines.append(f"v{self._count} = {text}")
        return f"v{self._count}"

    def op(self, dims, text, kind="f32", declared=False):
        return Array(self.line(f"{self.shape(dims, kind, declared)} {text}"), tuple(dims), kind)

    def several(self, arrays, text):
        """An op that gives a tuple of arrays like these."""
        return self.parts(self.line(f"{self.shapes(*arrays)} {text}"), arrays)

    def parts(self, name, arrays):
        parts = enumerate(arrays)
        return [self.op(x.dims, f"get-tuple-element({name}), index={n}", x.kind) for n, x in parts]

    def bundle(self, *arrays):
        return self.line(f"{self.shapes(*arrays)} tuple({', '.join(x.name for x in arrays)})")

    def constant(self, value, kind="f32"):
        return self.op((), f"constant({value})", kind).name

    def full(self, dims, value):
        """Static in the bounded module too, whatever it declares."""
        return self.op(dims, f"broadcast({self.constant(value)}), dimensions={{}}")

    def dim(self):
        bound = self.random.randint(1, 5)
        return Dim(bound, self.random.randint(0, bound), True)

    def parameter(self, dims, kind, value):
        self.inputs.append(value)
        return self.op(dims, f"parameter({len(self.inputs) - 1})", kind, declared=True)

    def data(self, dims, kind="f32", low=-4, high=5):
        """A dynamic parameter, or else data whose tail is junk and whose sizes are then set."""
        dtype = np.float32 if kind == "f32" else np.int32
        real = self._numbers.integers(low, high, [x.size for x in dims]).astype(dtype)
        if not self._computations_open() and self.random.random() < 0.3:
            return self.parameter(dims, kind, real)
        junk = self.random.choice([np.nan, np.inf, 77] if kind == "f32" else [0, 1, -99])
        whole = np.full([x.bound for x in dims], junk, dtype)
        whole[tuple(map(slice, real.shape))] = real
        x = self._given([fixed(x.bound) for x in dims], kind, whole)
        for axis, dim in enumerate(dims):
            if dim.is_dynamic:
                x = self.resized(x, axis, dim, self._given((), "s32", np.int32(dim.size)).name)
        return x

    def resized(self, x, axis, dim, size):
        dims = (*x.dims[:axis], dim, *x.dims[axis + 1 :])
        box = braced(f"[0:{dim.size}]" for dim in dims)
        setter = f"set-dimension-size({x.name}, {size}), dimensions={{{axis}}}"
        return self.op(dims, either(setter, f"slice({x.name}), slice={box}"), x.kind)

    def computation(self, parameter, body):
        """`body` takes the name of the parameter, and writes the root last."""
        outer, self._lines = self._lines, []
        self._computations.append("")
        result = body(self.line(f"{parameter} parameter(0)"))
        name, lines, self._lines = f"c{self._count}", self._lines, outer
        self._computations.remove("")
        self._computations.append(f"{name} {{\n" + "\n".join(lines) + "\n}\n")
        return name, result

    def _computations_open(self):
        return "" in self._computations

    def _given(self, dims, kind, value):
        if not self._computations_open():
            return self.parameter(dims, kind, value)
        if not math.prod(value.shape):
            return self.op(dims, f"broadcast({self.constant(0, kind)}), dimensions={{}}", kind)
        literal = str(value.tolist()).replace("[", "{").replace("]", "}")
        return self.op(dims, f"constant({literal})", kind)
