"""A random program in the making, and the comparison of its results on two backends."""

import random
from typing import NamedTuple

import numpy as np

import hlo_lab as hl
from hlo_lab.values.dtypes import dtype_of, integer_range, widened

SIGNED = ("s8", "s16", "s32", "s64")
UNSIGNED = ("u8", "u16", "u32", "u64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("f16", "bf16", "f32", "f64")
COMPLEX = ("c64", "c128")
REAL = INTEGERS + FLOATS
NUMBERS = REAL + COMPLEX
ORDERED = ("pred", *REAL)
ALL = ("pred", *NUMBERS)

# There are no denormals, which XLA on CPU flushes to 0.
_FLOAT_EDGES = (0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 127.5, 128, -129, 255.5, 65504, 2e-4)
_FAR_EDGES = (np.inf, -np.inf, np.nan, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -(2.0**63), 2.0**64)
_SPACING = {"f16": 2**-10, "bf16": 2**-7, "f32": 2**-23, "f64": 2**-52}
_SPACING |= {"c64": _SPACING["f32"], "c128": _SPACING["f64"]}


class Result(NamedTuple):
    value: object
    ulps: float
    """How far apart the backends may be, in steps of the type at the value or at `scale`."""
    scale: float
    signs_zeros: bool


class Program:
    def __init__(self, seed):
        self.b = hl.Builder(f"random_{seed}")
        self.random = random.Random(seed)
        self.inputs, self.results, self._exact = [], [], []
        self.pick, self.between = self.random.choice, self.random.randint

    def chance(self, share=0.5):
        return self.random.random() < share

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def some(self, items):
        return self.shuffled(items)[: self.between(0, len(items))]

    def size(self, least=0):
        return max(self.pick((0, 1, 1, 1, *(2, 2, 3, 3, 4, 5) * 2)), least)

    def sizes(self, least_rank=0, most_rank=4, least=0):
        return [self.size(least) for _ in range(self.between(least_rank, most_rank))]

    def given(self, kind, data):
        """A parameter, or now and then a constant."""
        with np.errstate(all="ignore"):
            data = np.asarray(data).astype(dtype_of(kind))
        if self.chance(0.1):
            return self.b.opt_barrier(self.b.constant(data))
        self.inputs.append(data)
        return self.b.parameter(f"{kind}{list(data.shape)}")

    def filled(self, kind, sizes, draw):
        holder = object if kind in INTEGERS else None
        data = np.array([draw() for _ in range(int(np.prod(sizes)))], holder).reshape(sizes)
        if kind in INTEGERS:
            data = np.asarray(data % 2**64).astype(np.uint64)
        return self.given(kind, data)

    def edgy(self, kind, sizes):
        """With the values at which ops differ most."""
        return self.filled(kind, sizes, lambda: self._edge(kind))

    def whole(self, kind, sizes, low=-2, high=2):
        """Small whole numbers, whose sums are exact in any order and at any precision."""
        if kind == "pred":
            return self.edgy(kind, sizes)

        def draw():
            return self.between(low, high)

        return self.filled(kind, sizes, lambda: draw() + 1j * draw() if kind in COMPLEX else draw())

    def smooth(self, kind, sizes, low=-3.0, high=3.0):
        def draw():
            return self.random.uniform(low, high)

        return self.filled(kind, sizes, lambda: draw() + 1j * draw() if kind in COMPLEX else draw())

    def operand(self, kinds=ALL, least_rank=0):
        """An earlier result on which the backends agree to the bit, or else a new input."""
        earlier = [
            x
            for x in self._exact
            if x.shape.element_type in kinds and least_rank <= x.shape.rank <= 4
        ]
        if earlier and self.chance(0.4):
            return self.pick(earlier)
        return self.edgy(self.pick(kinds), self.sizes(least_rank))

    def keep(self, value, ulps=0, scale=0.0, *, signs_zeros=False):
        for leaf in [value] if hasattr(value.shape, "rank") else value:
            self.results.append(Result(leaf, ulps, scale, signs_zeros))
            is_whole = leaf.shape.element_type not in _SPACING
            if is_whole and leaf.shape.element_count < 200:
                self._exact.append(leaf)

    def _edge(self, kind):
        if kind == "pred":
            return self.chance()
        if kind in COMPLEX:
            return complex(self.pick(_FLOAT_EDGES), self.pick(_FLOAT_EDGES))
        if kind in FLOATS:
            edges = self.pick((_FLOAT_EDGES, _FLOAT_EDGES, _FAR_EDGES))
            return self.pick(edges) if self.chance(0.6) else self.random.uniform(-9, 9)
        low, high = integer_range(kind)
        bits = (high - low).bit_length()
        edges = (0, 0, 1, -1, -1, 2, -2, 3, 7, bits - 1, bits, low, low + 1, high, high - 1)
        return self.pick(edges) if self.chance(0.7) else self.between(low, high)


def differences(result, found, expected):
    """A mask of the elements that are too far apart."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.shape == result.value.shape.dimensions
    kind = result.value.shape.element_type
    if kind not in _SPACING:
        return np.asarray(found != expected)
    with np.errstate(all="ignore"):
        a, b = widened(found), widened(expected)
        step = result.ulps * _SPACING[kind]
        # What underflows may be flushed to 0.
        floor = float(np.finfo("f2" if kind == "f16" else "f4").tiny) if result.ulps else 0
        is_near = np.isclose(a, b, step, step * result.scale + floor, equal_nan=True)
    if result.signs_zeros and kind in FLOATS:
        is_near &= (np.signbit(a) == np.signbit(b)) | (a != 0) | (b != 0)
    return np.asarray(~is_near)
