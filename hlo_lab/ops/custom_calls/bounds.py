"""The custom-calls of XLA's dynamic padder, between dynamic shapes and static ones with sizes."""

from typing import Any

import numpy as np

from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.custom_calls.routine import LibraryCall
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels, value_of
from hlo_lab.ops.example import Example
from hlo_lab.ops.op import Machine, target
from hlo_lab.ops.rules import S32, shown
from hlo_lab.ops.windows import Edge, padded
from hlo_lab.values.dtypes import Array

_NO_KERNEL = "XLA has no kernel for it on CPU. The result follows from the definition."


@target("PadToStatic")
class PadToStatic(LibraryCall):
    """A dynamic array padded to its bounds, and then the real size of each dimension."""

    pads = True
    examples = (
        Example(
            '(f32[4], s32[]) custom-call(x), custom_call_target="PadToStatic"',
            x=("f32[<=4]", [7, 8]),
            gives=(..., 2),
            not_on_xla=_NO_KERNEL,
        ),
    )

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        return DynamicDimensions([labels(operand.rank) for operand in operands[:1]])

    def compute(self, machine: Machine, x: Array) -> list[Array]:
        bounds = self.operands[0].dimensions
        edges = [Edge(0, bound - size) for bound, size in zip(bounds, x.shape, strict=True)]
        return [padded(x, edges, 0), *map(np.asarray, x.shape)]


@target("SliceToDynamic")
class SliceToDynamic(LibraryCall):
    """The real part of a padded array. The other operands are the size of each dimension."""

    moves = 1
    examples = (
        Example(
            'f32[<=4] custom-call(x, n), custom_call_target="SliceToDynamic"',
            x=[1, 2, 3, 4],
            n=("s32", 2),
            gives=[1, 2],
            not_on_xla=_NO_KERNEL,
        ),
    )

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        if not self._has_sizes():
            return DynamicDimensions()
        axes, dynamic = list(enumerate(labels(operands[0].rank))), self.result.dynamic
        before = [None if axis in dynamic else size for axis, size in axes]
        return DynamicDimensions(
            [before], [[value_of(1 + n) if n in dynamic else size for n, size in axes]]
        )

    def _has_sizes(self) -> bool:
        sizes = [operand.dimensions for operand in self.operands[1:]]
        is_array = isinstance(self.shape, ArrayShape) and not self.shape.is_token
        return is_array and bool(self.operands) and sizes == [()] * self.result.rank

    def compute(self, machine: Machine, x: Array, *sizes: Array) -> list[Array]:
        if not self._has_sizes() or x.ndim != len(sizes):
            wanted = f"an array, and an {shown(S32)} for each of its dimensions"
            raise self.misfit(f"takes {wanted}, but has {shown(*self.operands)}")
        return [x[tuple(map(slice, self.result.dimensions))]]


@target("SetBound")
class SetBound(LibraryCall):
    """Its operand. `literal` tells the compiler a number that the operand does not exceed."""

    moves = 1
    examples = (
        Example(
            's32[] custom-call(n), custom_call_target="SetBound", literal=s32[] 8', n=3, gives=3
        ),
    )

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        axes = [labels(operand.rank) for operand in operands[:1]]
        return DynamicDimensions(axes, axes)

    def compute(self, machine: Machine, x: Any) -> list[Array]:
        return [x]
