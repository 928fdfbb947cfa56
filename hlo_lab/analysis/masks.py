"""What is known of an array without running anything: its integers, its masks and its padding.

An inequality is a `Linear` that is at least 0. Both what a mask promises and where padding may be
are inequalities, and a mask keeps padding out if the two contradict each other.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hlo_lab.analysis.dataflow import MIRRORED
from hlo_lab.analysis.linear import Linear, extreme, variable
from hlo_lab.ir.shapes import ArrayShape, kind_of
from hlo_lab.ops.op import Op
from hlo_lab.values.dtypes import Array

Reader = tuple[str, str]
"""The computation and the name of an instruction that takes padding for data."""
Facts = frozenset[Linear]
Taint = frozenset[tuple[Reader, Linear]]
"""An element can depend on a reader's padding only where one of its inequalities holds."""

_MOST_FACTS = 16
_NEVER = frozenset([Linear(-1)])


class Mask(NamedTuple):
    """An array of zeros and ones, with the inequalities that hold wherever it has each."""

    if_zero: Facts = frozenset()
    if_one: Facts = frozenset()

    def __invert__(self) -> Mask:
        return Mask(self.if_one, self.if_zero)

    def __and__(self, other: Mask) -> Mask:
        both = self.if_one | other.if_one
        return Mask(self.if_zero & other.if_zero, both if len(both) <= _MOST_FACTS else self.if_one)


@dataclass(frozen=True)
class Known:
    """What holds of one array in every run."""

    sizes: tuple[Linear | None, ...] = ()
    """The real size of each axis, or None if it is static."""
    taint: Taint = frozenset()
    value: Linear | None = None
    mask: Mask | None = None
    entries: tuple[Linear | None, ...] = ()
    """The elements of a vector that was put together from scalars, as a shape is."""

    def extents(self, shape: ArrayShape) -> list[Linear]:
        """The real size of each axis, be it static or not."""
        return [size or Linear(n) for size, n in zip(self.sizes, shape.dimensions, strict=True)]

    def moved(self, positions: Mapping[int, Linear], shape: ArrayShape) -> Known:
        """What holds of an array whose elements come from these positions of this one."""
        dimensions = shape.dimensions
        value, mask = self.value, self.mask
        if value and any(n not in positions and dimensions[n] > 1 for n in value.axes):
            value = None
        if mask:
            mask = Mask(*(frozenset(x.moved(positions, dimensions) for x in y) for y in mask))
        taint = frozenset((reader, x.moved(positions, dimensions)) for reader, x in self.taint)
        return Known((), taint, value and value.moved(positions, dimensions), mask)


def outside(taint: Taint, facts: Iterable[Linear], shape: ArrayShape) -> Taint:
    """The part of a taint that is still possible where these inequalities hold."""
    tests = [Linear(), *facts]
    if not taint or any(fact.highest(shape.dimensions) < 0 for fact in tests):
        return frozenset()
    return frozenset(
        (reader, where)
        for reader, where in taint
        if all((where + fact).highest(shape.dimensions) >= 0 for fact in tests)
    )


def constant(array: Array) -> Known:
    """Recognises one whole number that is repeated, a range, and a short list of integers."""
    if not array.size or array.dtype.kind == "c":
        return Known()
    numbers = array.astype(np.float64)
    if not (np.abs(numbers) < 2**53).all() or (numbers % 1).any():
        return Known()
    first, flat = int(numbers.flat[0]), numbers.reshape(-1)
    if (flat == first).all():
        mask = {0: Mask(if_one=_NEVER), 1: Mask(if_zero=_NEVER)}.get(first)
        return Known(value=Linear(first), mask=mask)
    if array.ndim > 1:
        return Known()
    is_range = (np.diff(flat) == 1).all()
    entries = tuple(Linear(int(x)) for x in flat) if flat.size <= _MOST_FACTS else ()
    return Known(value=variable(0) + first if is_range else None, entries=entries)


def elementwise(op: Op, operands: Sequence[Known]) -> Known:
    """What holds of the result of an elementwise op. Its `value` ignores overflow."""
    opcode, shape = op.opcode, op.result
    taint: Taint = frozenset().union(*(x.taint for x in operands))
    if opcode == "convert":
        (x,) = operands
        if shape.element_type == "pred" and not x.mask:
            return Known(taint=taint)
        return replace(x, entries=x.entries if shape.element_type in ("s32", "s64") else ())
    if opcode == "select":
        test, yes, no = operands
        mask = test.mask or Mask()
        kept = outside(yes.taint, mask.if_one, shape) | outside(no.taint, mask.if_zero, shape)
        both = yes.mask and no.mask and ~(~(mask & yes.mask) & ~(~mask & no.mask))
        chosen = {(Linear(1), Linear(0)): mask, (Linear(0), Linear(1)): ~mask}
        values = yes.value or Linear(-1), no.value or Linear(-1)
        return Known(taint=test.taint | kept, mask=chosen.get(values, both))
    is_pred = shape.element_type == "pred"
    if opcode == "not" and is_pred:
        return Known(taint=taint, mask=~(operands[0].mask or Mask()))
    if opcode == "clamp":
        low, number, high = (x.value for x in operands)
        raised = arithmetic("maximum", number, low)
        return Known(taint=taint, value=arithmetic("minimum", raised, high))
    if len(operands) != 2:
        return Known(taint=taint)
    a, b = operands
    if opcode == "compare":
        return Known(taint=taint, mask=_compared(a, op.attributes["direction"], b))
    # A product with 0 is 0 only for integers: padding may be a NaN.
    is_whole = kind_of(shape.element_type) not in ("float", "complex")
    if opcode in ("and", "multiply") or (opcode == "or" and is_pred):
        masks = [x.mask or Mask() for x in operands]
        first, second = (~x for x in masks) if opcode == "or" else masks
        if is_whole:
            # Two that are both undefined cannot vouch for each other.
            of_a = a.taint if b.taint else outside(a.taint, second.if_one, shape)
            taint = of_a | (b.taint if a.taint else outside(b.taint, first.if_one, shape))
        if is_pred or (a.mask and b.mask):
            return Known(taint=taint, mask=~(first & second) if opcode == "or" else first & second)
    if opcode == "subtract" and a.value == Linear(1) and b.mask and not b.value:
        return Known(taint=taint, mask=~b.mask)
    return Known(taint=taint, value=arithmetic(opcode, a.value, b.value))


def arithmetic(opcode: str, a: Linear | None, b: Linear | None) -> Linear | None:
    """The result of an op on two integers, or None if it is not linear or not known."""
    if not (a and b):
        return None
    if opcode in ("add", "subtract"):
        return a + b if opcode == "add" else a - b
    if opcode == "multiply" and not (a.terms and b.terms):
        return a * b.constant if a.terms else b * a.constant
    if opcode in ("minimum", "maximum") and not (a.axes or b.axes):
        return extreme(a, b, is_minimum=opcode == "minimum")
    return a if opcode == "divide" and b == Linear(1) else None


def _compared(a: Known, direction: str, b: Known) -> Mask:
    for x, way, other in ((a, direction, b), (b, MIRRORED.get(direction, direction), a)):
        if x.mask and not x.value and other.value and not other.value.terms:
            test = getattr(operator, way.lower())
            at_zero, at_one = (test(number, other.value.constant) for number in (0, 1))
            return Mask() if at_zero == at_one else x.mask if at_one else ~x.mask
    if not (a.value and b.value):
        return Mask()
    lead = a.value - b.value if direction in ("GT", "GE") else b.value - a.value
    if direction in ("EQ", "NE"):
        equal = Mask(if_one=frozenset([lead, lead * -1]))
        return equal if direction == "EQ" else ~equal
    lead -= int(direction in ("GT", "LT"))
    return Mask(frozenset([lead * -1 - 1]), frozenset([lead]))
