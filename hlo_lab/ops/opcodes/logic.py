"""Elementwise ops that compare, choose and map, and those on preds and the bits of integers."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import COMPARISON_TYPES, ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import extreme, native, total_order, type_info, unsigned
from hlo_lab.ops.op import Example, Family, Machine, Work, define, elements
from hlo_lab.ops.phrases import series
from hlo_lab.ops.pointwise import (
    Binary,
    Pointwise,
    Unary,
    common_dimensions,
    kernel_of,
    taint_unless,
)
from hlo_lab.ops.rounding import Decides
from hlo_lab.ops.rules import (
    BITS,
    INTEGER,
    PRED,
    array,
    require_kind,
    require_same_type,
    require_shape,
    require_signature,
    shown,
)
from hlo_lab.values.dtypes import Array

_SIGNS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@define("compare", family=Family.ELEMENTWISE)
class Compare(Pointwise):
    """Compares. Only NE holds for NaN, unless `type=TOTALORDER` ranks it above infinity."""

    direction: Literal["EQ", "NE", "LT", "LE", "GT", "GE"]
    type: Literal["FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"] | None = None
    order: Literal["TOTAL", "PARTIAL", "WEAK"] | None = None
    decides = Decides.BY_COMPARING
    examples = (
        Example(
            "pred[3] compare(x, y), direction=LT",
            x=("f32", [1, 2, 1]),
            y=("f32", [2, 1, np.nan]),
            gives=[True, False, False],
        ),
    )

    def infer(self, x: ArrayShape, y: ArrayShape) -> Shape:
        require_same_type(x, y)
        if self.type and self.type not in (allowed := COMPARISON_TYPES[kind_of(x.element_type)]):
            wanted = f"type={' or '.join(allowed)} for {shown(x)}"
            raise Invalid(f"needs {wanted}, but has {self.type}", at="type")
        return array("pred", common_dimensions(x, y))

    def evaluate(self, x: Array, y: Array) -> Any:
        key = total_order if self.type == "TOTALORDER" or self.order == "TOTAL" else native
        if self.order == "WEAK":
            key = _weak_order
        return _COMPARISONS[self.direction](key(x), key(y))

    def describe(self, x: str, y: str) -> str:
        return f"Tests whether {x} {_SIGNS[self.direction]} {y}{self.everywhere}."

    def tells_nans_apart(self, machine: Machine) -> bool:
        return self.type == "TOTALORDER" or self.order == "TOTAL"


def _weak_order(x: Array) -> Array:
    """The zeros are equal, and so are all NaNs, which come last."""
    x = native(x)
    if x.dtype.kind != "f":
        return x
    return total_order(np.where(np.isnan(x), np.nan, x + 0).astype(x.dtype))


@define("select", family=Family.ELEMENTWISE)
class Select(Pointwise):
    """Takes each element from the second operand where the first is true, else from the third."""

    examples = (
        Example("f32[2] select(p, x, y)", p=("pred", [1, 0]), x=[1, 2], y=[3, 4], gives=[1, 4]),
    )

    def infer(self, p: ArrayShape, x: ArrayShape, y: ArrayShape) -> Shape:
        require_kind(p, ("pred",), "elements in its first operand")
        require_same_type(x, y)
        return array(x.element_type, common_dimensions(x, y, *([p] if p.rank else [])))

    def evaluate(self, p: Array, x: Array, y: Array) -> Array:
        return np.where(p, x, y) if x.dtype == y.dtype else np.where(p, native(x), native(y))

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array:
        return np.asarray(taints[0] | np.where(arrays[0], taints[1], taints[2]))

    def describe(self, p: str, x: str, y: str) -> str:
        return f"Takes {x} where {p} is true and {y} where it is false{self.everywhere}."


@define("tuple-select", family=Family.TUPLE)
class TupleSelect(Pointwise):
    """Chose between two tuples. XLA has dropped it."""

    is_opaque = True
    is_free = True
    examples = (
        Example(
            """a = (f32[]) tuple(x)
            b = (f32[]) tuple(y)
            (f32[]) tuple-select(p, a, b)""",
            p=("pred", 0),
            x=1,
            y=2,
            gives=2,
            not_on_xla="XLA has dropped the op. The result follows from its old documentation.",
        ),
    )

    def infer(self, p: ArrayShape, x: Shape, y: Shape) -> Shape:
        require_shape(p, PRED, "its first operand")
        require_shape(y, x, "its third operand")
        return x

    def evaluate(self, machine: Machine, p: Any, x: Any, y: Any) -> Any:
        return x if machine.decide(p) else y

    def work(self) -> Work:
        return Work()

    def describe(self, p: str, x: str, y: str) -> str:
        return f"Gives the tuple {x} if {p} is true, and {y} if not."


@define("clamp", family=Family.ELEMENTWISE)
class Clamp(Pointwise):
    """Holds the second operand between the first and the third. Either limit may be a scalar."""

    decides = Decides.AT_A_BOUND
    examples = (Example("f32[3] clamp(a, x, b)", a=0, x=[-1, 3, 9], b=6, gives=[0, 3, 6]),)

    def infer(self, low: ArrayShape, x: ArrayShape, high: ArrayShape) -> Shape:
        require_same_type(low, x, high)
        return array(x.element_type, common_dimensions(x, *(y for y in (low, high) if y.rank)))

    def evaluate(self, low: Array, x: Array, high: Array) -> Array:
        raised = np.asarray(extreme(native(x), native(low), largest=True))
        return extreme(raised, native(high), largest=False)

    def describe(self, low: str, x: str, high: str) -> str:
        return f"Holds {x} between {low} and {high}{self.everywhere}."


@define("map", family=Family.ELEMENTWISE)
class Map(Pointwise):
    """Applies a computation of scalars at each position."""

    to_apply: Callee
    dimensions: Ints | None = None
    examples = (
        Example(
            "f32[2] map(x, y), dimensions={0}, to_apply=add_f32", x=[1, 2], y=[3, 4], gives=[4, 6]
        ),
    )

    def infer(self, x: ArrayShape, *rest: ArrayShape) -> Shape:
        sizes = common_dimensions(x, *rest)
        result = require_signature(self.to_apply, [array(y.element_type) for y in (x, *rest)])
        if isinstance(result, TupleShape | ArrayShape) and not _is_scalar(result):
            found = shown(result)
            raise Invalid(f"needs {self.to_apply.name} to return a scalar, not {found}", "to_apply")
        return array(next(result.leaves(), x).element_type, sizes)

    def evaluate(self, machine: Machine, *arrays: Array) -> Array:
        return machine.map(self.to_apply, *arrays)[0]

    def work(self) -> Work:
        return Work(applies=[(self.to_apply, elements(self.shape))])

    def describe(self, *names: str) -> str:
        return f"Applies {self.to_apply.name} to {series(names)}{self.everywhere}."


def _is_scalar(shape: Shape) -> bool:
    return isinstance(shape, ArrayShape) and not shape.rank and bool(kind_of(shape.element_type))


# Logic, and the bits of integers.


@kernel_of("xor", BITS, [12], [10], [6], formula="{0} ^ {1}")
def _xor(x: Array, y: Array) -> Any:
    """The bits set in exactly one operand."""
    return x ^ y


@define("and", family=Family.ELEMENTWISE)
class And(Binary):
    """The bits set in both operands."""

    kinds = BITS
    formula = "{0} & {1}"
    examples = (Example("s32[1] and(x, y)", x=[12], y=[10], gives=[8]),)

    def evaluate(self, x: Array, y: Array) -> Any:
        return native(x) & native(y)

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
        return taint_unless(0, arrays, taints)


@define("or", family=Family.ELEMENTWISE)
class Or(Binary):
    """The bits set in either operand."""

    kinds = BITS
    formula = "{0} | {1}"
    examples = (Example("s32[1] or(x, y)", x=[12], y=[10], gives=[14]),)

    def evaluate(self, x: Array, y: Array) -> Any:
        return native(x) | native(y)

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
        return taint_unless(1, arrays, taints) if arrays[0].dtype == bool else None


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
