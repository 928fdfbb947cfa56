"""Comparing, and choosing between elements."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import COMPARISON_TYPES, ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.example import Example
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import extreme, native, total_order
from hlo_lab.ops.op import Family, Machine, Work, define, elements
from hlo_lab.ops.phrases import series
from hlo_lab.ops.pointwise import Pointwise, common_dimensions
from hlo_lab.ops.rules import (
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
