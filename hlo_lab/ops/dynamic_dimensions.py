"""Dynamic dimension inference for one op: how real sizes pass from operands to results.

An op gives a label to each axis of its operands, as einsum does, and says what each axis of its
result is in terms of those labels. The same description gives the builder its `<=`, the analysis
its origins, the interpreter its real sizes and the dynamic padder its size computations.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from hlo_lab.ir.shapes import ArrayShape

_T = TypeVar("_T")

ARITHMETIC: Mapping[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "maximum": max,
    "minimum": min,
}
"""By opcode. Only sizes from 0 up are ever divided, so flooring and truncating agree."""


@dataclass(frozen=True, slots=True)
class Size:
    """A label, the value of a scalar operand, or arithmetic on those."""

    kind: str
    """Either "label", "value", or a key of `ARITHMETIC`."""
    terms: tuple[Any, ...]

    def __add__(self, other: Size | int) -> Size:
        return Size("add", (self, other))

    def __mul__(self, other: Size | int) -> Size:
        return Size("multiply", (self, other))

    def __floordiv__(self, other: Size | int) -> Size:
        return Size("divide", (self, other))

    def at_least(self, other: Size | int) -> Size:
        """The larger of the two sizes."""
        return Size("maximum", (self, other))

    def at_most(self, other: Size | int) -> Size:
        """The smaller of the two sizes."""
        return Size("minimum", (self, other))

    def mixed(self) -> Size:
        """The same size, on an axis along which an element depends on other positions too."""
        return self + 0

    def leaves(self) -> Iterator[Size]:
        """The labels and operand values that the size is computed from."""
        if self.kind not in ARITHMETIC:
            yield self
            return
        for term in self.terms:
            if isinstance(term, Size):
                yield from term.leaves()

    def fold(self, leaf: Callable[[Size | int], _T], join: Callable[[str, _T, _T], _T]) -> _T:
        """Evaluates with `leaf` for labels, values and numbers, and `join` for arithmetic."""
        if self.kind not in ARITHMETIC:
            return leaf(self)
        a, b = (x.fold(leaf, join) if isinstance(x, Size) else leaf(x) for x in self.terms)
        return join(self.kind, a, b)


Axes = Sequence[Size | None]


def label(*name: object) -> Size:
    """A name for the real size of an axis. Equal names are one size."""
    return Size("label", name)


def labels(rank: int, prefix: object = "") -> list[Size]:
    """A distinct label for each of `rank` axes."""
    return [label(prefix, axis) for axis in range(rank)]


def value_of(operand: int) -> Size:
    """The size that the scalar operand of this number holds."""
    return Size("value", (operand,))


@dataclass(frozen=True, slots=True)
class DynamicDimensions:
    """How the real sizes of an op's result follow from those of its operands.

    Attributes:
        operands: A label for each axis. Axes with one label have one real size, and the op uses
            the real part of them alone. None marks an axis that the op reads at its bound, padding
            included; so does an axis or operand that is left out.
        results: For each leaf of the result, the real size of each axis. None, or one left out, is
            static. A plain label means that positions along the axis correspond too.
        broadcasts: Whether dynamic axes with one label may differ in size, as in an elementwise
            op. A size of 1 is then repeated, and of the others the smallest counts.
    """

    operands: Sequence[Axes] = ()
    results: Sequence[Axes] = ()
    broadcasts: bool = False

    def operand(self, number: int, rank: int) -> Axes:
        """The label of each axis of an operand, or None."""
        return _filled(self.operands, number, rank)

    def result(self, number: int, rank: int) -> Axes:
        """The size of each axis of a leaf of the result, or None."""
        return _filled(self.results, number, rank)

    def members(self, shapes: Sequence[ArrayShape]) -> dict[Size, list[tuple[int, int]]]:
        """The (operand, axis) pairs that bear each label."""
        found: dict[Size, list[tuple[int, int]]] = {}
        for number, shape in enumerate(shapes):
            for axis, size in enumerate(self.operand(number, shape.rank)):
                if size is not None:
                    found.setdefault(size, []).append((number, axis))
        return found

    def varying(self, shapes: Sequence[ArrayShape]) -> set[Size]:
        """The labels that are on a dynamic axis."""
        members = self.members(shapes).items()
        return {size for size, on in members if any(a in shapes[n].dynamic for n, a in on)}


def varies(size: Size | None, varying: set[Size]) -> bool:
    """Whether a size depends on an operand's value or on one of the `varying` labels."""
    return size is not None and any(x.kind == "value" or x in varying for x in size.leaves())


def _filled(rows: Sequence[Axes], number: int, rank: int) -> Axes:
    row = rows[number] if number < len(rows) else ()
    return [*row, *[None] * rank][:rank]
