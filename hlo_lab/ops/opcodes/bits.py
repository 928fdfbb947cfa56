"""Logic, and the bits of integers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.ops.example import Example
from hlo_lab.ops.numerics import native, type_info, unsigned
from hlo_lab.ops.op import Family, define
from hlo_lab.ops.pointwise import Binary, Unary, binary
from hlo_lab.ops.rules import BITS, INTEGER
from hlo_lab.values.dtypes import Array

binary(
    "xor",
    BITS,
    np.bitwise_xor,
    "The bits set in exactly one operand.",
    [12],
    [10],
    [6],
    formula="{0} ^ {1}",
)


def _unless(deciding: bool, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
    """A pred that is defined and has the deciding value settles the result by itself."""
    if arrays[0].dtype != bool:
        return None
    (x, y), (on_x, on_y) = arrays, taints
    is_settled = ((x == deciding) & (on_x == 0)) | ((y == deciding) & (on_y == 0))
    return np.where(is_settled, 0, on_x | on_y)


@define("and", family=Family.ELEMENTWISE)
class And(Binary):
    """The bits set in both operands."""

    kinds = BITS
    formula = "{0} & {1}"
    examples = (Example("s32[1] and(x, y)", x=[12], y=[10], gives=[8]),)

    def evaluate(self, x: Array, y: Array) -> Any:
        return native(x) & native(y)

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
        return _unless(False, arrays, taints)


@define("or", family=Family.ELEMENTWISE)
class Or(Binary):
    """The bits set in either operand."""

    kinds = BITS
    formula = "{0} | {1}"
    examples = (Example("s32[1] or(x, y)", x=[12], y=[10], gives=[14]),)

    def evaluate(self, x: Array, y: Array) -> Any:
        return native(x) | native(y)

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
        return _unless(True, arrays, taints)


@define("not", family=Family.ELEMENTWISE)
class Not(Unary):
    """Flips a pred, or every bit of an integer."""

    kinds = BITS
    formula = "~{0}"
    examples = (Example("s32[2] not(x)", x=[0, 5], gives=[-1, -6]),)

    def evaluate(self, x: Array) -> Any:
        return ~native(x)


@define("popcnt", family=Family.ELEMENTWISE)
class Popcnt(Unary):
    """How many bits are set."""

    kinds = INTEGER
    examples = (Example("s8[2] popcnt(x)", x=[7, -1], gives=[3, 8]),)

    def evaluate(self, x: Array) -> Any:
        return np.bitwise_count(unsigned(x))


@define("count-leading-zeros", family=Family.ELEMENTWISE)
class CountLeadingZeros(Unary):
    """How many zeros stand above the highest set bit."""

    kinds = INTEGER
    examples = (Example("s32[3] count-leading-zeros(x)", x=[1, 0, -1], gives=[31, 32, 0]),)

    def evaluate(self, x: Array) -> Any:
        filled = unsigned(x)
        for distance in (1, 2, 4, 8, 16, 32):
            filled = filled | filled >> distance
        return type_info(x.dtype).bits - np.bitwise_count(filled)


@define("shift-left", family=Family.ELEMENTWISE)
class ShiftLeft(Binary):
    """Moves bits up. A distance that is negative, or the whole width or more, gives 0."""

    kinds = INTEGER
    formula = "{0} << {1}"
    examples = (Example("s32[3] shift-left(x, y)", x=[1, 1, 1], y=[3, 32, -1], gives=[8, 0, 0]),)

    def evaluate(self, x: Array, y: Array) -> Any:
        return np.where(unsigned(y) < type_info(x.dtype).bits, unsigned(x) << unsigned(y), 0)


@define("shift-right-logical", family=Family.ELEMENTWISE)
class ShiftRightLogical(Binary):
    """Moves bits down, and fills with zeros."""

    kinds = INTEGER
    formula = "{0} >> {1} (filling with zeros)"
    examples = (Example("s8[2] shift-right-logical(x, y)", x=[-8, 8], y=[1, 8], gives=[124, 0]),)

    def evaluate(self, x: Array, y: Array) -> Any:
        return np.where(unsigned(y) < type_info(x.dtype).bits, unsigned(x) >> unsigned(y), 0)


@define("shift-right-arithmetic", family=Family.ELEMENTWISE)
class ShiftRightArithmetic(Binary):
    """Moves bits down, and fills with the top bit, even if the type is unsigned."""

    kinds = INTEGER
    formula = "{0} >> {1} (filling with the top bit)"
    examples = (
        Example("s8[2] shift-right-arithmetic(x, y)", x=[-8, -8], y=[1, 9], gives=[-4, -1]),
    )

    def evaluate(self, x: Array, y: Array) -> Any:
        bits = type_info(x.dtype).bits
        raised = np.asarray(unsigned(x).astype(np.uint64) << np.uint64(64 - bits)).view(np.int64)
        return raised >> (64 - bits + np.minimum(unsigned(y), bits - 1).astype(np.int64))
