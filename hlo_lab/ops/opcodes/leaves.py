"""The ops with no operands, from which values start."""

from typing import Any

import numpy as np

from hlo_lab.ir.shapes import OmittedShape, Shape
from hlo_lab.ir.wording import shorten
from hlo_lab.ops.example import Example
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted_to
from hlo_lab.ops.op import Family, Op, define
from hlo_lab.ops.phrases import sized
from hlo_lab.ops.rules import others, require_axes, shown
from hlo_lab.values.dtypes import Array
from hlo_lab.values.literals import from_literal, is_lone_scalar, literal_fault


@define("parameter", family=Family.PARAMETER)
class Parameter(Op):
    """An input of the computation. The number in its parentheses is its position."""

    is_opaque = True
    is_pure = False
    is_free = True
    is_plumbing = True
    examples = (Example("f32[2] parameter(0)", given=[[1, 2]], gives=[1, 2]),)

    def infer(self) -> Shape:
        return self.result if isinstance(self.shape, OmittedShape) else self.shape

    def describe(self) -> str:
        return f"An input of its computation, {shown(self.shape)}."


@define("constant", family=Family.CONSTANT)
class Constant(Op):
    """A value written in the module. A dump shows a large one as `{...}`, without its data."""

    is_opaque = True
    is_free = True
    is_plumbing = True
    examples = (Example("f32[2,2] constant({{1, 2}, {3, inf}})", gives=[[1, 2], [3, np.inf]]),)

    def infer(self) -> Shape:
        shape = self.result if isinstance(self.shape, OmittedShape) else self.shape
        if "..." not in self.literal and (fault := literal_fault(shape, self.literal)):
            raise Invalid(f"is declared {shown(shape)}, but its value {fault}")
        return shape

    def evaluate(self) -> Any:
        try:
            return from_literal(self.shape, self.literal)
        except ValueError as fault:
            raise Invalid(f"is declared {shown(self.shape)}, but its value {fault}") from None

    def describe(self) -> str:
        if "..." in self.literal:
            return f"A constant {shown(self.shape)}, whose data the dump left out."
        if is_lone_scalar(self.shape, self.literal):
            return f"A constant {shown(self.shape)} that starts with {self.literal}. Any rest is 0."
        return (
            f"The constant {shorten(' '.join(self.literal.split()), 80)}, as {shown(self.shape)}."
        )


@define("iota", family=Family.CONSTANT)
class Iota(Op):
    """Counts from 0 along one dimension, and repeats along the others."""

    iota_dimension: int
    examples = (Example("s32[2,3] iota(), iota_dimension=1", gives=[[0, 1, 2], [0, 1, 2]]),)

    def infer(self) -> Shape:
        require_axes([self.iota_dimension], self.result, "iota_dimension")
        return self.result

    def evaluate(self) -> Array:
        sizes = self.result.dimensions
        counts = converted_to(np.arange(sizes[self.iota_dimension]), self.result.element_type)
        return np.broadcast_to(
            counts.reshape(-1, *[1] * len(sizes[self.iota_dimension + 1 :])), sizes
        )

    def describe(self) -> str:
        rest = others(self.result.rank, [self.iota_dimension])
        again = f", the same at each place in {sized(rest, self.result)}" if rest else ""
        return f"Counts 0, 1, 2, … along {sized([self.iota_dimension], self.result)}{again}."
