"""Ops that bundle values, or hand them on unchanged."""

from typing import Any

from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.ir.wording import byte_size, count
from hlo_lab.ops.example import Example
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import Family, Op, data_bytes, define
from hlo_lab.ops.phrases import series
from hlo_lab.ops.rules import TOKEN, require_shape, shown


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


class Identity(Op):
    """An op that returns its operand."""

    is_opaque = True
    is_identity = True

    def infer(self, x: Shape) -> Shape:
        return x

    def evaluate(self, x: Any, *_: Any) -> Any:
        return x


@define("copy", family=Family.MOVEMENT)
class Copy(Identity):
    """The same value in a new buffer, perhaps with another layout or in another memory."""

    changes_layout = True
    examples = (Example("f32[1,2]{0,1} copy(x)", x=[[1, 2]], gives=[[1, 2]]),)

    def describe(self, x: str) -> str:
        old, new = (getattr(shape, "layout", None) for shape in (self.operands[0], self.shape))
        change = f", from the layout {old} to {new}" if old and new and old != new else ""
        return f"Copies {x} ({byte_size(data_bytes(self.operands[0]))}) to a new buffer{change}."


@define("opt-barrier", family=Family.TUPLE)
class OptBarrier(Identity):
    """The same value. The compiler moves nothing across it."""

    is_free = True
    forwards_operand = True
    examples = (Example("f32[2] opt-barrier(x)", x=[1, 2], gives=[1, 2]),)

    def describe(self, x: str) -> str:
        return f"Gives {x} as it is. The compiler has to finish all of it before any use of this."


@define("domain", family=Family.TUPLE)
class Domain(Identity):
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
