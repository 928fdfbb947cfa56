"""The ops from which values start, and those that bundle values or hand them on unchanged."""

from typing import Any

import numpy as np

from hlo_lab.ir.shapes import OmittedShape, Shape, TupleShape
from hlo_lab.ir.wording import byte_size, count, shorten
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import converted_to
from hlo_lab.ops.op import Example, Family, Op, data_bytes, define
from hlo_lab.ops.phrases import series, sized
from hlo_lab.ops.rules import TOKEN, others, require_axes, require_shape, shown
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
        value = shorten(" ".join(self.literal.split()), 80)
        return f"The constant {value}, as {shown(self.shape)}."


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
        if 0 in sizes:
            return np.zeros(sizes, np.int8)
        counts = converted_to(np.arange(sizes[self.iota_dimension]), self.result.element_type)
        return np.broadcast_to(
            counts.reshape(-1, *[1] * len(sizes[self.iota_dimension + 1 :])), sizes
        )

    def describe(self) -> str:
        rest = others(self.result.rank, [self.iota_dimension])
        again = f", the same at each place in {sized(rest, self.result)}" if rest else ""
        return f"Counts 0, 1, 2, … along {sized([self.iota_dimension], self.result)}{again}."


@define("tuple", family=Family.TUPLE)
class Tuple(Op):
    """Bundles values, without copying them."""

    is_opaque = True
    is_free = True
    is_plumbing = True
    examples = (Example("(f32[], f32[1]) tuple(x, y)", x=1, y=[2], gives=(1, [2])),)

    def infer(self, *elements: Shape) -> Shape:
        return TupleShape(elements)

    def evaluate(self, *values: Any) -> Any:
        return values

    def describe(self, *names: str) -> str:
        return f"Bundles {series(names)} into a tuple. Nothing is copied."


@define("get-tuple-element", family=Family.TUPLE)
class GetTupleElement(Op):
    """Takes one value out of a tuple."""

    index: int
    is_opaque = True
    is_free = True
    is_plumbing = True
    examples = (
        Example("f32[] get-tuple-element(t), index=1", t=("(f32[], f32[])", (3, 4)), gives=4),
    )

    def infer(self, x: Shape) -> Shape:
        if not isinstance(x, TupleShape):
            raise Invalid(f"needs a tuple as its operand, but has {shown(x)}")
        if not 0 <= self.index < len(x.elements):
            size = count(len(x.elements), "element")
            raise Invalid(f"takes index={self.index} of a tuple of {size}", at="index")
        return x.elements[self.index]

    def evaluate(self, x: Any) -> Any:
        return x[self.index]

    def describe(self, x: str) -> str:
        size = len(self.operands[0].elements)
        return f"Takes element {self.index}, counting from 0, out of the {size} of {x}."


class _Identity(Op):
    """An op that returns its operand."""

    is_opaque = True
    is_identity = True

    def infer(self, x: Shape) -> Shape:
        return x

    def evaluate(self, x: Any, *_: Any) -> Any:
        return x


@define("copy", family=Family.MOVEMENT)
class Copy(_Identity):
    """The same value in a new buffer, perhaps with another layout or in another memory."""

    changes_layout = True
    examples = (Example("f32[1,2]{0,1} copy(x)", x=[[1, 2]], gives=[[1, 2]]),)

    def describe(self, x: str) -> str:
        old, new = (getattr(shape, "layout", None) for shape in (self.operands[0], self.shape))
        change = f", from the layout {old} to {new}" if old and new and old != new else ""
        return f"Copies {x} ({byte_size(data_bytes(self.operands[0]))}) to a new buffer{change}."


@define("opt-barrier", family=Family.TUPLE)
class OptBarrier(_Identity):
    """The same value. The compiler moves nothing across it."""

    is_free = True
    forwards_operand = True
    examples = (Example("f32[2] opt-barrier(x)", x=[1, 2], gives=[1, 2]),)

    def describe(self, x: str) -> str:
        return f"Gives {x} as it is. The compiler has to finish all of it before any use of this."


@define("domain", family=Family.TUPLE)
class Domain(_Identity):
    """The same value. It marks the border between parts with different shardings."""

    domain: str
    is_free = True
    forwards_operand = True
    examples = (
        Example(
            'f32[2] domain(x), domain={kind="sharding", entry={replicated}, exit={replicated}}',
            x=[1, 2],
            gives=[1, 2],
        ),
    )

    def describe(self, x: str) -> str:
        return f"Gives {x} as it is, at the border of a part with its own sharding."


@define("add-dependency", family=Family.TUPLE)
class AddDependency(Op):
    """The first operand, but not before the second has been computed."""

    is_opaque = True
    is_free = True
    is_identity = True
    forwards_operand = True
    examples = (
        Example("t = token[] after-all()\nf32[] add-dependency(x, t)", x=("f32", 1), gives=1),
    )

    def infer(self, x: Shape, after: Shape) -> Shape:
        require_shape(after, TOKEN, "its second operand")
        return x

    def evaluate(self, x: Any, after: Any) -> Any:
        return x

    def describe(self, x: str, after: str) -> str:
        return f"Gives {x} as it is, but not before {after} is done."


@define("after-all", family=Family.TUPLE)
class AfterAll(Op):
    """A token: no data, but an order. What takes it runs after all of this op's operands."""

    is_opaque = True
    is_free = True
    examples = (Example("token[] after-all()", gives=None),)

    def infer(self, *operands: Shape) -> Shape:
        return TOKEN

    def evaluate(self, *values: Any) -> None:
        return None

    def describe(self, *names: str) -> str:
        return f"A token that is ready once {series(names)} is done." if names else "A new token."
