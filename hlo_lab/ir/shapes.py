"""Element types, layouts and shapes, as a module declares them. `str(shape)` is HLO.

A shape holds the name of its element type, so that a future type still loads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Kind = Literal["pred", "signed", "unsigned", "float", "complex"]


class ElementType(NamedTuple):
    """What is known of one of XLA's primitive types."""

    kind: Kind
    bits: int
    numpy_name: str
    """The name of the type in NumPy or in ml_dtypes."""


_NARROW_FLOATS = (
    "4e2m1fn 6e2m3fn 6e3m2fn 8e3m4 8e4m3 8e4m3fn 8e4m3fnuz 8e4m3b11fnuz 8e5m2 8e5m2fnuz "
    "8e5m3fnu 8e8m0fnu"
)
_INTEGER_BITS = (1, 2, 4, 8, 16, 32, 64)

ELEMENT_TYPES: dict[str, ElementType] = {
    "pred": ElementType("pred", 8, "bool"),
    **{f"s{bits}": ElementType("signed", bits, f"int{bits}") for bits in _INTEGER_BITS},
    **{f"u{bits}": ElementType("unsigned", bits, f"uint{bits}") for bits in _INTEGER_BITS},
    **{f"f{bits}": ElementType("float", bits, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": ElementType("float", 16, "bfloat16"),
    **{
        f"f{name}": ElementType("float", int(name[0]), f"float{name[0]}_{name[1:]}")
        for name in _NARROW_FLOATS.split()
    },
    **{f"c{bits}": ElementType("complex", bits, f"complex{bits}") for bits in (64, 128)},
}

COMPARISON_TYPES: dict[Kind | None, tuple[str, ...]] = {
    "pred": ("UNSIGNED",),
    "unsigned": ("UNSIGNED",),
    "signed": ("SIGNED",),
    "float": ("FLOAT", "TOTALORDER"),
    "complex": ("FLOAT",),
    None: (),
}
"""What `type=` may be in a `compare` of each kind."""


def kind_of(element_type: str) -> Kind | None:
    """The kind of an element type. None for a token, and for a type that is not known."""
    known = ELEMENT_TYPES.get(element_type)
    return known.kind if known else None


UNBOUNDED = -1
"""The entry in `dimensions` for `?`, a dynamic dimension with no bound."""

ShapeIndex = tuple[int, ...]
"""The way to a part of a nested tuple. Empty for the whole."""


@dataclass(frozen=True, slots=True)
class Layout:
    """The order of an array's dimensions in memory. `ir.tiling` reads the details."""

    minor_to_major: tuple[int, ...]
    details: str = ""
    """What follows the colon: tiles, element size, memory space."""

    def __str__(self) -> str:
        order = ",".join(map(str, self.minor_to_major))
        return f"{{{order}:{self.details}}}" if self.details else f"{{{order}}}"


class Shape:
    """An array, a token, a tuple, a buffer, or a shape that the text leaves to be inferred."""

    __slots__ = ()

    def text(self, *, layout: bool = True) -> str:
        """The shape as HLO text."""
        raise NotImplementedError

    def leaves(self) -> Iterator[ArrayShape]:
        """The arrays and tokens, depth first."""
        raise NotImplementedError

    def static(self) -> Shape:
        """This shape with every bounded dimension at its bound."""
        return self

    @property
    def is_dynamic(self) -> bool:
        """Whether any leaf has a dynamic dimension."""
        return any(leaf.dynamic for leaf in self.leaves())

    def __repr__(self) -> str:
        return self.text()


@dataclass(frozen=True, slots=True, repr=False)
class ArrayShape(Shape):
    """The shape of an array or of a token."""

    element_type: str
    dimensions: tuple[int, ...] = ()
    """Sizes, or bounds where a dimension is dynamic."""
    dynamic: tuple[int, ...] = ()
    """The axes that are dynamic, in order."""
    layout: Layout | None = None

    @property
    def rank(self) -> int:
        return len(self.dimensions)

    @property
    def is_token(self) -> bool:
        return self.element_type == "token"

    @property
    def element_count(self) -> int:
        """How many elements there are at the bounds."""
        return math.prod(self.dimensions)

    @property
    def byte_count(self) -> int:
        """The size on the host, where a narrow element takes a whole byte."""
        known = ELEMENT_TYPES.get(self.element_type)
        return self.element_count * -(-known.bits // 8) if known else 0

    def text(self, *, layout: bool = True) -> str:
        dynamic = set(self.dynamic)
        sizes = ",".join(
            "?" if size == UNBOUNDED else f"<={size}" if axis in dynamic else str(size)
            for axis, size in enumerate(self.dimensions)
        )
        return f"{self.element_type}[{sizes}]{self.layout if layout and self.layout else ''}"

    def leaves(self) -> Iterator[ArrayShape]:
        yield self

    def static(self) -> ArrayShape:
        return replace(self, dynamic=()) if self.dynamic else self


@dataclass(frozen=True, slots=True, repr=False)
class TupleShape(Shape):
    """The shape of a tuple."""

    elements: tuple[Shape, ...]

    def text(self, *, layout: bool = True) -> str:
        return f"({', '.join(element.text(layout=layout) for element in self.elements)})"

    def leaves(self) -> Iterator[ArrayShape]:
        for element in self.elements:
            yield from element.leaves()

    def static(self) -> TupleShape:
        return TupleShape(tuple(element.static() for element in self.elements))


@dataclass(frozen=True, slots=True, repr=False)
class BufferShape(Shape):
    """`b(f32[4])`: an array pinned in memory."""

    array: Shape

    def text(self, *, layout: bool = True) -> str:
        return f"b({self.array.text(layout=layout)})"

    def leaves(self) -> Iterator[ArrayShape]:
        return self.array.leaves()


@dataclass(frozen=True, slots=True, repr=False)
class OmittedShape(Shape):
    """A shape that hand-written HLO leaves out, since it follows from the operands."""

    def text(self, *, layout: bool = True) -> str:
        return ""

    def leaves(self) -> Iterator[ArrayShape]:
        return iter(())


def compatible(a: Shape, b: Shape) -> bool:
    """Whether XLA takes one for the other: layouts and `<=` do not count."""
    if isinstance(a, ArrayShape) and isinstance(b, ArrayShape) and a.dimensions == b.dimensions:
        return a.element_type == b.element_type
    match a, b:
        case (OmittedShape(), _) | (_, OmittedShape()):
            return True
        case ArrayShape(), ArrayShape():
            return (a.element_type, a.rank) == (b.element_type, b.rank) and all(
                x == y or UNBOUNDED in (x, y)
                for x, y in zip(a.dimensions, b.dimensions, strict=True)
            )
        case TupleShape(), TupleShape():
            return len(a.elements) == len(b.elements) and all(
                map(compatible, a.elements, b.elements)
            )
        case BufferShape(), BufferShape():
            return compatible(a.array, b.array)
    return False
