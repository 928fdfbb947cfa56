"""What a builder's methods return, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from hlo_lab.builder.arguments import array_shape, wrong
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.ir.wording import shorten
from hlo_lab.syntax.printer import to_text

if TYPE_CHECKING:
    from hlo_lab.builder.builder import Builder
    from hlo_lab.builder.tape import Frame

_Operator = Callable[["Value", Any], "Value"]


def _operators(method: str) -> tuple[_Operator, _Operator]:
    def forward(self: Value, other: Any) -> Value:
        return self._apply(method, self, other)

    def reflected(self: Value, other: Any) -> Value:
        return self._apply(method, other, self)

    return forward, reflected


def _comparison(direction: str) -> Callable[[Value, Any], Any]:
    def compare(self: Value, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return self._apply("compare", self, other, direction)

    return compare


class Value:
    """The result of one instruction. It has a shape, but no data until the module runs.

    Each operator adds the op that HLO has for it, so that `/` on integers rounds toward 0, and `%`
    has the sign of its left operand. Indexing is NumPy's.
    """

    __slots__ = ("_builder", "_frame", "_instruction")
    # Makes NumPy hand `array + value` to the reflected operator.
    __array_ufunc__ = None

    def __init__(self, builder: Builder, frame: Frame, instruction: Instruction) -> None:
        self._builder, self._frame, self._instruction = builder, frame, instruction

    @property
    def name(self) -> str:
        """The name of its instruction in a built module."""
        return self._instruction.name

    @property
    def shape(self) -> Shape:
        """It prints as HLO. That of an array has `.element_type`, `.dimensions` and `.rank`."""
        return self._instruction.shape

    @property
    def T(self) -> Value:
        """With its dimensions in reverse order."""
        return self._apply("transpose", self)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("dot")
    __and__, __rand__ = _operators("and_")
    __or__, __ror__ = _operators("or_")
    __xor__, __rxor__ = _operators("xor")
    __lshift__, __rlshift__ = _operators("shift_left")
    __eq__, __ne__ = _comparison("EQ"), _comparison("NE")
    __lt__, __le__ = _comparison("LT"), _comparison("LE")
    __gt__, __ge__ = _comparison("GT"), _comparison("GE")
    __hash__ = object.__hash__

    def __rshift__(self, other: Any) -> Value:
        return self._apply(self._right_shift, self, other)

    def __rrshift__(self, other: Any) -> Value:
        return self._apply(self._right_shift, other, self)

    def __floordiv__(self, other: Any) -> NoReturn:
        raise wrong(
            "HLO has no op for //. Use /, which rounds integers toward 0, or b.floor(x / y)."
        )

    __rfloordiv__ = __floordiv__

    def __neg__(self) -> Value:
        return self._apply("negate", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return self._apply("abs", self)

    def __invert__(self) -> Value:
        return self._apply("not_", self)

    def __getitem__(self, key: Any) -> Value:
        return self._apply("_index", self, key)

    def __len__(self) -> int:
        shape = self.shape
        if isinstance(shape, TupleShape):
            return len(shape.elements)
        if not isinstance(shape, ArrayShape) or not shape.rank or 0 in shape.dynamic:
            wanted = "a tuple, or an array whose first dimension is static"
            raise wrong(f"Only {wanted}, has a length, but {self.name} is {shape}.")
        return shape.dimensions[0]

    def __iter__(self) -> Iterator[Value]:
        return iter([self[index] for index in range(len(self))])

    def __bool__(self) -> NoReturn:
        raise wrong(
            f"{self.name} is neither true nor false until the module runs. Use b.select, "
            "b.conditional or b.while_ in place of `if` and `while`; &, | and ~ in place of `and`, "
            "`or` and `not`; and b.maximum in place of `max`."
        )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise wrong(
            f"{self.name} has no data until the module runs. Use hl.run(b.build(value)), or "
            "b.evaluate(value) for a constant."
        )

    def __repr__(self) -> str:
        instruction = self._instruction
        attributes = instruction.attributes.without("metadata")
        literal = shorten(instruction.literal, 60)
        return to_text(replace(instruction, attributes=attributes, literal=literal))

    @property
    def _right_shift(self) -> str:
        is_unsigned = any(kind_of(x.element_type) == "unsigned" for x in self.shape.leaves())
        return "shift_right_logical" if is_unsigned else "shift_right_arithmetic"

    def _apply(self, method: str, *arguments: Any) -> Value:
        result: Value = getattr(self._builder, method)(*arguments)
        return result


def require_array(given: Shape | Value) -> ArrayShape:
    """The shape of a value, or the shape itself, which has to be that of an array."""
    return array_shape(given.shape if isinstance(given, Value) else given)
