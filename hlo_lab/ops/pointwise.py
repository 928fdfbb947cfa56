"""The base classes of elementwise ops, and a short way to define one from its kernel."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, labels
from hlo_lab.ops.numerics import native, wide
from hlo_lab.ops.op import Example, Family, Op, Work, define, elements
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


def pointwise(
    opcode: str, kinds: Kinds, kernel: Kernel, about: str, *example: Any, **members: Any
) -> None:
    """Defines a unary or binary opcode from its kernel.

    `example` is the values of each operand, and then those of the result. A unary kernel gets its
    operand in the widest type of its kind, and a binary one gets them in a type that NumPy has, no
    wider than need be. `members` are further class attributes, such as `formula`.
    """
    *operands, gives = example
    base, prepare = (Unary, wide) if len(operands) == 1 else (Binary, native)

    def evaluate(self: Op, *arrays: Array) -> Any:
        return kernel(*map(prepare, arrays))

    given = dict(zip("xy", operands, strict=False))
    kind = "f32" if "float" in kinds else "s32"
    use = Example(f"{kind}[{len(gives)}] {opcode}({', '.join(given)})", gives=gives, **given)
    members |= {"__doc__": about, "kinds": kinds, "evaluate": evaluate, "examples": (use,)}
    name = opcode.title().replace("-", "")
    define(opcode, family=Family.ELEMENTWISE)(type(name, (base,), members))


def kernel_of(opcode: str, kinds: Kinds, *example: Any, **members: Any) -> Callable[[Kernel], None]:
    """`pointwise` as a decorator of the kernel, whose docstring becomes the op's."""
    return lambda kernel: pointwise(
        opcode, kinds, kernel, kernel.__doc__ or "", *example, **members
    )


def taint_unless(deciding: int, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
    """An integer or pred that is defined and has the deciding value settles the result by itself.

    No float does: its product with a NaN is a NaN.
    """
    (x, y), (on_x, on_y) = map(native, arrays), taints
    if x.dtype.kind in "fc":
        return None
    is_settled = ((x == deciding) & (on_x == 0)) | ((y == deciding) & (on_y == 0))
    return np.where(is_settled, 0, on_x | on_y)
