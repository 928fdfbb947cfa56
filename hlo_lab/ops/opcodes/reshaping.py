"""Ops that keep the elements in order and change the dimensions or the sizes."""

import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import ELEMENT_TYPES, UNBOUNDED, ArrayShape, Shape
from hlo_lab.ir.tiling import from_memory, stored_count, to_memory
from hlo_lab.ir.wording import count
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, labels, value_of
from hlo_lab.ops.faults import Invalid, Undefined, Unsupported
from hlo_lab.ops.numerics import reinterpreted
from hlo_lab.ops.op import Example, Family, Machine, Op, define
from hlo_lab.ops.phrases import amount, series, size_at
from hlo_lab.ops.rules import S32, array, require_one_axis, require_shape, shown
from hlo_lab.values.dtypes import Array, dtype_of


def _require_same_count(x: ArrayShape, result: ArrayShape) -> None:
    sizes = x.element_count, result.element_count
    if sizes[0] != sizes[1] and UNBOUNDED not in x.dimensions + result.dimensions:
        found = f"{shown(x)}, of {count(sizes[0], 'element')}"
        raise Invalid(f"reshapes {found}, to {shown(result)}, of {sizes[1]:,}")


def _reshaped(x: Array, result: ArrayShape) -> Array:
    if x.size != result.element_count:
        found = f"{count(x.size, 'real element')}, of shape {x.shape}"
        raise Invalid(f"cannot arrange {found}, as {result.dimensions}")
    return x.reshape(result.dimensions)


@define("reshape", family=Family.MOVEMENT)
class Reshape(Op):
    """Reads the elements row by row, and writes them row by row into other dimensions."""

    inferred_dimension: int | None = None
    moves = 1
    is_reshape = True
    examples = (Example("f32[2,2] reshape(x)", x=[1, 2, 3, 4], gives=[[1, 2], [3, 4]]),)

    def infer(self, x: ArrayShape) -> Shape:
        _require_same_count(x, self.result)
        return array(x.element_type, self.result.dimensions)

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        axes, new = labels(x.rank), self.result.dimensions
        if not new:
            # A scalar has no size, so its element is read even if it is padding.
            return DynamicDimensions()
        sizes: list[Size | None] = [None] * len(new)
        degenerate: list[int] = []
        for sources, places in self._dynamic_groups(x):
            if not places:
                degenerate += sources
                continue
            place = max(places, key=self._claim)
            size = reduce(operator.mul, (axes[axis] for axis in sources))
            rest = math.prod(new[to] for to in places if to != place)
            sizes[place] = size // rest if rest > 1 else size
        for axis in degenerate:
            # Its size is 0 or 1, so it empties an axis of the result or leaves it as it is.
            place = self._place_of_degenerate(x, axis, sizes)
            factor = sizes[place] or new[place]
            sizes[place] = axes[axis] if factor == 1 else axes[axis] * factor
        return DynamicDimensions([axes], [sizes])

    def _dynamic_groups(self, x: ArrayShape) -> list[tuple[Sequence[int], Sequence[int]]]:
        found = [group for group in groups(x, self.result) if set(group[0]) & set(x.dynamic)]
        inferred, rank = self.inferred_dimension, self.result.rank
        if inferred is None or not 0 <= inferred < rank or set(self.result.dynamic) - {inferred}:
            return found
        # Where the groups do not settle it, XLA flattens the array and sizes the inferred axis.
        is_tangled = any(len(sources) > 1 and len(places) > 1 for sources, places in found)
        is_flattened = is_tangled or self.result.dimensions[inferred] == 1
        return [(range(x.rank), range(rank))] if found and is_flattened else found

    def _claim(self, axis: int) -> tuple[int, ...]:
        """Among axes that a dynamic one is split into, the first with the best claim is dynamic."""
        is_declared, is_long = axis in self.result.dynamic, self.result.dimensions[axis] > 1
        return axis == self.inferred_dimension, is_declared, is_long, axis if is_declared else 0

    def _place_of_degenerate(self, x: ArrayShape, axis: int, sizes: Sequence[Size | None]) -> int:
        """The axis of the result for a dynamic one of bound 1: a declared one, and the nearest."""
        new, before = self.result.dimensions, math.prod(x.dimensions[:axis])
        nearest = sum(math.prod(new[:to]) < before for to in range(len(new)))
        if axis and axis == x.rank - 1:
            nearest = len(new) - 1

        def claim(to: int) -> tuple[int, ...]:
            is_declared = to in self.result.dynamic
            return is_declared and sizes[to] is None, is_declared, -abs(to - nearest)

        return max(range(len(new)), key=claim)

    def evaluate(self, x: Array) -> Array:
        return _reshaped(x, self.result)

    def describe(self, x: str) -> str:
        source = self.operands[0]
        return (
            f"Reads the {amount(source)} of {x}, which is {shown(source)}, row by row, and lays "
            f"them out as {shown(self.shape)} in the same order."
        )


def groups(old: ArrayShape, new: ArrayShape) -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    if min((*old.dimensions, *new.dimensions), default=1) < 1:
        yield range(old.rank), range(new.rank)
        return
    # A dimension of size 1 belongs to no run, unless it is dynamic.
    left, right = (
        [axis for axis, size in enumerate(x.dimensions) if size > 1 or axis in x.dynamic]
        for x in (old, new)
    )
    while left:
        sources, places = [left.pop(0)], []
        before, after = old.dimensions[sources[0]], 1
        if before == 1 and right and new.dimensions[right[0]] == 1:
            places.append(right.pop(0))
        while before != after and (right if after < before else left):
            if after < before:
                places.append(right.pop(0))
                after *= new.dimensions[places[-1]]
            else:
                sources.append(left.pop(0))
                before *= old.dimensions[sources[-1]]
        yield sources, places


@define("dynamic-reshape", family=Family.SIZE)
class DynamicReshape(Op):
    """Reshapes the real elements. The operands after the first are the result's real sizes."""

    moves = 1
    sets_sizes = True
    examples = (
        Example(
            "f32[<=2,<=3] dynamic-reshape(x, rows, columns)",
            x=("f32[<=6]", [1, 2, 3, 4]),
            rows=("s32", 2),
            columns=("s32", 2),
            gives=[[1, 2], [3, 4]],
        ),
    )

    def infer(self, x: ArrayShape, *sizes: ArrayShape) -> Shape:
        if len(sizes) != self.result.rank:
            wanted = (
                f"one size for each of the {count(self.result.rank, 'dimension')} of its result"
            )
            raise Invalid(f"needs {wanted}, but has {len(sizes)}")
        for size in sizes:
            require_shape(size, S32, "each size")
        _require_same_count(x, self.result)
        return array(x.element_type, self.result.dimensions)

    def dynamic_dimensions(self, x: ArrayShape, *sizes: ArrayShape) -> DynamicDimensions:
        dynamic = self.result.dynamic
        results = [value_of(1 + axis) if axis in dynamic else None for axis in range(len(sizes))]
        return DynamicDimensions([labels(x.rank)], [results])

    def evaluate(self, x: Array, *sizes: Array) -> Array:
        wanted = self.result.element_count
        return _reshaped(x.reshape(-1)[:wanted] if x.size > wanted else x, self.result)

    def describe(self, x: str, *sizes: str) -> str:
        real = f"of the real sizes {series(sizes)}"
        return f"Lays the real elements of {x} out as {shown(self.shape)}, {real}."


@define("set-dimension-size", family=Family.SIZE)
class SetDimensionSize(Op):
    """Says how much of a dimension is real. What lies past that size is padding: it takes up room,
    and has no defined value."""

    dimensions: Ints
    moves = 1
    sets_sizes = True
    examples = (
        Example(
            "f32[<=4] set-dimension-size(x, n), dimensions={0}",
            x=[1, 2, 3, 4],
            n=("s32", 2),
            gives=[1, 2],
        ),
    )

    def infer(self, x: ArrayShape, size: ArrayShape) -> Shape:
        require_one_axis(self.dimensions, x)
        require_shape(size, S32, "the size")
        return x

    def dynamic_dimensions(self, x: ArrayShape, size: ArrayShape) -> DynamicDimensions:
        (axis,), axes = self.dimensions, labels(x.rank)
        before, after = axes[:axis], axes[axis + 1 :]
        return DynamicDimensions([[*before, None, *after]], [[*before, value_of(1), *after]])

    def evaluate(self, x: Array, size: Array) -> Array:
        return x[tuple(map(slice, self.result.dimensions))]

    def describe(self, x: str, size: str) -> str:
        (axis,) = self.dimensions
        bound = self.operands[0].dimensions[axis]
        return (
            f"Sets the real size of dimension {axis} of {x} to the value of {size}. The rest of "
            f"its {bound} places become padding."
        )


@define("get-dimension-size", family=Family.SIZE)
class GetDimensionSize(Op):
    """The real size of a dimension. For a static one, that is the size in its shape."""

    dimensions: Ints
    is_free = True
    examples = (
        Example("s32[] get-dimension-size(x), dimensions={0}", x=("f32[<=4]", [7, 8]), gives=2),
    )

    def infer(self, x: ArrayShape) -> Shape:
        require_one_axis(self.dimensions, x)
        return S32

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        return DynamicDimensions([labels(x.rank)])

    def evaluate(self, x: Array) -> Any:
        return np.int32(x.shape[self.dimensions[0]])

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array:
        return np.zeros((), taints[0].dtype)

    def describe(self, x: str) -> str:
        (axis,) = self.dimensions
        return (
            f"The real size of dimension {axis} of {x}, which is {size_at(self.operands[0], axis)}."
        )


@define("bitcast", family=Family.MOVEMENT)
class Bitcast(Op):
    """Reads the same memory with another shape and layout, at no cost. The compiler puts it in
    place of a reshape or transpose that need not move anything."""

    is_free = True
    is_plumbing = True
    forwards_operand = True
    is_reshape = True
    changes_layout = True
    reads_bits = True
    examples = (
        Example(
            "f32[3,2]{0,1} bitcast(x)",
            x=[[1, 2, 3], [4, 5, 6]],
            gives=[[1, 4], [2, 5], [3, 6]],
            not_on_xla="PJRT drops layouts. The tests compare modules that XLA has optimised.",
        ),
    )

    def infer(self, x: ArrayShape) -> Shape:
        result = self.result
        bits = [y.element_count * ELEMENT_TYPES[y.element_type].bits for y in (x, result)]
        # Tiles, packing and memory spaces let a backend pair up buffers by rules of its own.
        is_plain = not any(y.layout and y.layout.details for y in (x, result))
        if is_plain and bits[0] != bits[1] and UNBOUNDED not in x.dimensions + result.dimensions:
            found = f"{shown(x)}, of {bits[0]:,} bits, as {shown(result)}, of {bits[1]:,}"
            raise Undefined(f"reads {found}")
        return result

    def evaluate(self, x: Array) -> Array:
        memory = to_memory(x, self.operands[0])
        if (dtype := dtype_of(self.result.element_type)) != x.dtype:
            memory = reinterpreted(memory, dtype)
        if memory.size < stored_count(self.result):
            raise Unsupported(f"reads past the end of {self.operands[0]}, by its backend's rules")
        return from_memory(memory, self.result)

    def describe(self, x: str) -> str:
        return (
            f"Reads the memory of {x}, which is {self.operands[0]}, as {self.shape}. Nothing moves."
        )

    def tells_nans_apart(self, machine: Machine) -> bool:
        return bool(self.result_type != self.operands[0].element_type)
