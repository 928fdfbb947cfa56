"""Ops that put elements in other places, which are known before the program runs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from hlo_lab.ir.attributes import Ints, braced, integer, items
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, label, labels
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted, native
from hlo_lab.ops.op import Example, Family, Op, define
from hlo_lab.ops.phrases import numbered, sentences, series, size_at, sized
from hlo_lab.ops.rules import (
    array,
    fits,
    others,
    require_axes,
    require_one_axis,
    require_one_per_axis,
    require_same_type,
    require_shape,
    shown,
)
from hlo_lab.ops.windows import Edge, padded
from hlo_lab.values.dtypes import Array


@define("broadcast", family=Family.MOVEMENT)
class Broadcast(Op):
    """Repeats an array. `dimensions` says where in the result each of its dimensions goes."""

    dimensions: Ints = ()
    moves = 1
    is_reshape = True
    examples = (
        Example("f32[2,3] broadcast(x), dimensions={0}", x=[1, 2], gives=[[1] * 3, [2] * 3]),
    )

    def infer(self, x: ArrayShape) -> Shape:
        result = array(x.element_type, self.result.dimensions)
        require_one_per_axis(self.dimensions, x, "dimensions")
        require_axes(self.dimensions, result)
        for axis, to in enumerate(self.dimensions):
            if not fits(x.dimensions[axis], result.dimensions[to]):
                raise Invalid(
                    f"puts dimension {axis} of {shown(x)}, of size {x.dimensions[axis]}, at "
                    f"dimension {to} of {shown(result)}, of size {result.dimensions[to]}",
                    at="dimensions",
                )
        return result

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        axes = labels(self.result.rank)
        kept = [size if to in self.dimensions else None for to, size in enumerate(axes)]
        return DynamicDimensions([[axes[to] for to in self.dimensions]], [kept])

    def evaluate(self, x: Array) -> Array:
        sizes = self.result.dimensions
        if x.ndim:
            aligned = [size if axis in self.dimensions else 1 for axis, size in enumerate(sizes)]
            x = x.transpose(np.argsort(self.dimensions)).reshape(aligned)
        return np.broadcast_to(x, sizes)

    def describe(self, x: str) -> str:
        source, result = self.operands[0], self.result
        if not source.rank:
            return f"Fills {shown(result)} with the scalar {x}."
        grown = [
            to
            for axis, to in enumerate(self.dimensions)
            if source.dimensions[axis] == 1 < result.dimensions[to]
        ]
        along = sorted(grown + others(result.rank, self.dimensions))
        return sentences(
            f"Places {sized(range(source.rank), source)} of {x} at {numbered(self.dimensions)} of "
            f"the result{',' if along else '.'}",
            along and f"and repeats it along {sized(along, result)}.",
        )


@define("transpose", family=Family.MOVEMENT)
class Transpose(Op):
    """Reorders dimensions. Dimension i of the result is the operand's `dimensions[i]`."""

    dimensions: Ints
    moves = 1
    changes_layout = True
    examples = (Example("f32[2,1] transpose(x), dimensions={1,0}", x=[[1, 2]], gives=[[1], [2]]),)

    def infer(self, x: ArrayShape) -> Shape:
        require_one_per_axis(self.dimensions, x, "dimensions")
        require_axes(self.dimensions, x)
        return array(x.element_type, (x.dimensions[axis] for axis in self.dimensions))

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        axes = labels(x.rank)
        return DynamicDimensions([axes], [[axes[axis] for axis in self.dimensions]])

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.dimensions)

    def describe(self, x: str) -> str:
        order = ", ".join(map(str, self.dimensions))
        shapes = f"{shown(self.operands[0])} becomes {shown(self.checked())}"
        return f"Puts the dimensions of {x} in the order ({order}), so that {shapes}."


@define("reverse", family=Family.MOVEMENT)
class Reverse(Op):
    """Flips the order of elements along the listed dimensions."""

    dimensions: Ints
    moves = 1
    examples = (Example("f32[3] reverse(x), dimensions={0}", x=[1, 2, 3], gives=[3, 2, 1]),)

    def infer(self, x: ArrayShape) -> Shape:
        require_axes(self.dimensions, x)
        return x

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        axes = labels(x.rank)
        return DynamicDimensions(
            [axes], [[y.mixed() if n in self.dimensions else y for n, y in enumerate(axes)]]
        )

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.dimensions)

    def describe(self, x: str) -> str:
        return f"Flips {x} along {sized(self.dimensions, self.operands[0])}."


@define("shuffle", family=Family.MOVEMENT)
class Shuffle(Reverse):
    """Rotates the listed dimensions: element i of the result is element i + shift, wrapped."""

    mode: Literal["rotate"]
    shifts: Ints
    examples = (
        Example(
            "f32[4] shuffle(x), dimensions={0}, mode=rotate, shifts={1}",
            x=[1, 2, 3, 4],
            gives=[2, 3, 4, 1],
            not_on_xla="StableHLO has no such op. XLA expands it to x[shift:] and then x[:shift].",
        ),
    )

    def infer(self, x: ArrayShape) -> Shape:
        if len(self.shifts) != len(self.dimensions) or not self.shifts:
            wanted = f"one shift for each of dimensions={braced(self.dimensions)}, and at least one"
            raise Invalid(f"needs {wanted}, but has {braced(self.shifts)}", at="shifts")
        return super().infer(x)

    def evaluate(self, x: Array) -> Array:
        return np.roll(x, [-shift for shift in self.shifts], self.dimensions)

    def describe(self, x: str) -> str:
        along = sized(self.dimensions, self.operands[0])
        return f"Rotates {x} toward its start along {along}, by {series(self.shifts)}."


@define("concatenate", family=Family.MOVEMENT)
class Concatenate(Op):
    """Joins arrays end to end along one dimension."""

    dimensions: Ints
    moves = -1
    examples = (
        Example("f32[3] concatenate(x, y), dimensions={0}", x=[1, 2], y=[3], gives=[1, 2, 3]),
    )

    def infer(self, x: ArrayShape, *rest: ArrayShape) -> Shape:
        axis = require_one_axis(self.dimensions, x)
        require_same_type(x, *rest)
        for y in rest:
            pairs = ((x.dimensions[n], y.dimensions[n]) for n in others(x.rank, [axis]))
            if y.rank != x.rank or not all(fits(*pair) for pair in pairs):
                found = f"{shown(x)} and {shown(y)}"
                raise Invalid(f"needs operands that differ in dimension {axis} alone, not {found}")
        lengths = [y.dimensions[axis] for y in (x, *rest)]
        total = UNBOUNDED if UNBOUNDED in lengths else sum(lengths)
        return array(x.element_type, (*x.dimensions[:axis], total, *x.dimensions[axis + 1 :]))

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        (axis,), axes = self.dimensions, labels(operands[0].rank)
        parts = labels(len(operands), "part")
        return DynamicDimensions(
            [[*axes[:axis], part, *axes[axis + 1 :]] for part in parts],
            [[*axes[:axis], _total(parts), *axes[axis + 1 :]]],
        )

    def evaluate(self, *arrays: Array) -> Array:
        is_mixed = any(part.dtype != arrays[0].dtype for part in arrays)
        parts = [native(part) if is_mixed else part for part in arrays]
        return np.concatenate(parts, self.dimensions[0])

    def describe(self, *names: str) -> str:
        (axis,) = self.dimensions
        parts = (
            f"{name} ({size_at(x, axis)})" for name, x in zip(names, self.operands, strict=True)
        )
        return f"Joins {series(parts)} end to end along dimension {axis}."


def _total(parts: list[Size]) -> Size:
    half = len(parts) // 2
    return _total(parts[:half]) + _total(parts[half:]) if half else parts[0]


@dataclass(frozen=True)
class Ranges:
    """The `slice=` attribute: a start, a limit and a stride for each dimension."""

    parts: tuple[tuple[int, int, int], ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads ranges such as `{[0:4], [1:7:2]}`."""

        def part(entry: str) -> tuple[int, int, int]:
            numbers = [integer(number) for number in entry.strip("[]").split(":")]
            start, limit, stride = numbers if len(numbers) == 3 else (*numbers, 1)
            return start, limit, stride

        try:
            return cls(tuple(map(part, items(text))))
        except ValueError:
            raise ValueError("a list of ranges such as {[0:4], [1:7:2]}") from None


@define("slice", family=Family.MOVEMENT)
class Slice(Op):
    """Cuts out a box, as `x[start:limit:stride]` does in each dimension."""

    slice: Ranges
    moves = 1
    is_slice = True
    examples = (Example("f32[2] slice(x), slice={[1:5:2]}", x=[0, 1, 2, 3, 4], gives=[1, 3]),)

    def infer(self, x: ArrayShape) -> Shape:
        require_one_per_axis(self.slice.parts, x, "slice")
        for axis, (start, limit, stride) in enumerate(self.slice.parts):
            size = limit if x.dimensions[axis] == UNBOUNDED else x.dimensions[axis]
            if not all(a <= b for a, b in pairwise((0, start, limit, size))):
                found = f"[{start}:{limit}] from dimension {axis} of {shown(x)}"
                raise Invalid(f"takes {found}, which has only [0:{size}]", at="slice")
            if stride < 1:
                raise Invalid(f"needs strides of at least 1, but has {stride}", at="slice")
        return array(x.element_type, (-((a - b) // stride) for a, b, stride in self.slice.parts))

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        axes: list[Size | None] = []
        sizes: list[Size | None] = []
        for axis, (start, limit, stride) in enumerate(self.slice.parts):
            size = label(axis)
            # To XLA, one element is static, whether or not it is a real one.
            is_one = self.result.dimensions[axis] == 1 and axis not in self.result.dynamic
            axes.append(None if is_one else size)
            length = (size.at_most(limit) + (stride - 1 - start)).at_least(0) // stride
            is_whole = (start, limit, stride) == (0, x.dimensions[axis], 1)
            sizes.append(None if is_one else size if is_whole else length)
        return DynamicDimensions([axes], [sizes])

    def evaluate(self, x: Array) -> Array:
        return x[tuple(slice(*part) for part in self.slice.parts)]

    def describe(self, x: str) -> str:
        source, parts = self.operands[0], self.slice.parts
        ranges = ", ".join(
            ":" if (a, b, step) == (0, size, 1) else f"{a}:{b}" + (f":{step}" if step != 1 else "")
            for (a, b, step), size in zip(parts, source.dimensions, strict=True)
        )
        return f"Takes {x}[{ranges}], which is {shown(self.checked())} out of {shown(source)}."


@dataclass(frozen=True)
class Padding:
    """The `padding=` attribute: low, high and perhaps interior, for each dimension."""

    edges: tuple[Edge, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads padding such as `1_2x0_0_1`."""
        parts = [dimension.split("_") for dimension in text.split("x")] if text else []
        if any(
            len(part) not in (2, 3) or not "".join(part).replace("-", "").isdigit()
            for part in parts
        ):
            raise ValueError("low_high or low_high_interior for each dimension, as in 1_1x0_2_1")
        return cls(tuple(Edge(*map(integer, part)) for part in parts))


@define("pad", family=Family.MOVEMENT)
class Pad(Op):
    """Puts a value before, after and between the elements. A negative amount cuts instead."""

    padding: Padding = Padding()
    moves = 2
    examples = (Example("f32[5] pad(x, v), padding=1_1_1", x=[1, 2], v=0, gives=[0, 1, 0, 2, 0]),)

    def infer(self, x: ArrayShape, value: ArrayShape) -> Shape:
        require_shape(value, array(x.element_type), "the value to pad with")
        require_one_per_axis(self.padding.edges, x, "padding")
        sizes = []
        for axis, (edge, size) in enumerate(zip(self.padding.edges, x.dimensions, strict=True)):
            if edge.interior < 0:
                raise Invalid(f"needs interior padding from 0, but has {edge.interior}", "padding")
            if size != UNBOUNDED and (size := edge.applied_to(size)) < 0:
                found = f"dimension {axis} of {shown(x)} to size {size}"
                raise Invalid(f"cuts {found}, and the least is 0", at="padding")
            sizes.append(size)
        return array(x.element_type, sizes)

    def dynamic_dimensions(self, x: ArrayShape, value: ArrayShape) -> DynamicDimensions:
        axes = labels(x.rank)
        pairs = zip(self.padding.edges, axes, strict=True)
        return DynamicDimensions(
            [axes], [[edge.applied_to_real(y) if any(edge) else y for edge, y in pairs]]
        )

    def evaluate(self, x: Array, value: Array) -> Array:
        return padded(x, self.padding.edges, converted(value, x.dtype))

    def describe(self, x: str, value: str) -> str:
        def change(axis: int, edge: Edge) -> str:
            places = zip(edge, ("before", "after", "between neighbours"), strict=True)
            parts = (f"{n} {where}" if n > 0 else f"{-n} fewer {where}" for n, where in places if n)
            return f"{series(parts)} in dimension {axis}"

        changes = [change(axis, edge) for axis, edge in enumerate(self.padding.edges) if any(edge)]
        return f"Pads {x} with {value}: {'; '.join(changes) or 'nothing in any dimension'}."
