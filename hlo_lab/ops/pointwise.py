"""What all elementwise ops share, so that one of them takes a line to define."""

from collections.abc import Callable
from typing import Any, ClassVar

from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels
from hlo_lab.ops.example import Example
from hlo_lab.ops.numerics import native, wide
from hlo_lab.ops.op import Family, Op, Work, define, elements
from hlo_lab.ops.phrases import amount
from hlo_lab.ops.rules import (
    ANY,
    Kinds,
    array,
    require_kind,
    require_same_dimensions,
    require_same_type,
)
from hlo_lab.values.dtypes import Array

Kernel = Callable[..., Any]


class Pointwise(Op):
    """An elementwise op: each element of the result depends on that position of the operands.

    Its kernel has to broadcast as NumPy does, since computations of scalars run on whole arrays.
    """

    formula: ClassVar[str] = ""
    """What it computes, with `{0}` for the first operand, where the opcode does not say it."""
    is_transcendental: ClassVar[bool] = False

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        axes = labels(max(operand.rank for operand in operands))
        return DynamicDimensions(
            [axes[: operand.rank] for operand in operands], [axes], broadcasts=True
        )

    def work(self) -> Work:
        number = elements(self.shape)
        return Work(0, number) if self.is_transcendental else Work(number)

    def describe(self, *names: Any, **_: Any) -> str:
        formula = self.formula.format(*names) or f"{self.opcode}({', '.join(names)})"
        return f"Computes {formula}{self.everywhere}."

    @property
    def everywhere(self) -> str:
        widest = max(self.operands, key=lambda operand: operand.rank)
        return f" at each of {amount(widest, 'position')}" if widest.element_count != 1 else ""


def common_dimensions(*operands: ArrayShape) -> list[int]:
    """The dimensions that all the operands have. Raises `Invalid` if they differ."""
    require_same_dimensions(*operands)
    columns = zip(*(operand.dimensions for operand in operands), strict=True)
    return [next((size for size in column if size != UNBOUNDED), UNBOUNDED) for column in columns]


class Unary(Pointwise):
    """An elementwise op of one operand, which keeps its type."""

    kinds: ClassVar[Kinds] = ANY

    def infer(self, x: ArrayShape) -> Shape:
        require_kind(x, self.kinds)
        return array(x.element_type, x.dimensions)


class Binary(Pointwise):
    """An elementwise op of two operands of one type, which it keeps."""

    kinds: ClassVar[Kinds] = ANY

    def infer(self, x: ArrayShape, y: ArrayShape) -> Shape:
        require_same_type(x, y)
        require_kind(x, self.kinds)
        return array(x.element_type, common_dimensions(x, y))


def unary(
    opcode: str, kinds: Kinds, kernel: Kernel, about: str, x: Any, gives: Any, **members: Any
) -> None:
    """Defines a unary opcode.

    `kernel` gets the operand in the widest type of its kind. `x` and `gives` are the example.
    """

    def evaluate(self: Op, x: Array) -> Any:
        return kernel(wide(x))

    _define(opcode, Unary, about, {"x": x}, gives, kinds=kinds, evaluate=evaluate, **members)


def binary(
    opcode: str,
    kinds: Kinds,
    kernel: Kernel,
    about: str,
    x: Any,
    y: Any,
    gives: Any,
    **members: Any,
) -> None:
    """Defines a binary opcode.

    `kernel` gets the operands in a type that NumPy has, no wider than need be.
    """

    def evaluate(self: Op, x: Array, y: Array) -> Any:
        return kernel(native(x), native(y))

    given = {"x": x, "y": y}
    _define(opcode, Binary, about, given, gives, kinds=kinds, evaluate=evaluate, **members)


def _define(
    opcode: str, base: type[Op], about: str, given: dict[str, Any], gives: Any, **members: Any
) -> None:
    kind = "f32" if "float" in members["kinds"] else "s32"
    example = Example(f"{kind}[{len(gives)}] {opcode}({', '.join(given)})", gives=gives, **given)
    members |= {"__doc__": about, "examples": (example,)}
    name = opcode.title().replace("-", "")
    define(opcode, family=Family.ELEMENTWISE)(type(name, (base,), members))
