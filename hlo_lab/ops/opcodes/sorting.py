"""Ops that rank elements."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape, TupleShape
from hlo_lab.ops import ties
from hlo_lab.ops.choices import Choice, Draw, Known
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, label, labels
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.numerics import total_order
from hlo_lab.ops.op import Example, Family, Machine, Op, Work, define, first_elements
from hlo_lab.ops.phrases import sentences, series, sized
from hlo_lab.ops.rounding import Decides
from hlo_lab.ops.rules import (
    PRED,
    array,
    one_or_tuple,
    require_one_axis,
    require_same_dimensions,
    require_signature,
    shown,
)
from hlo_lab.values.dtypes import Array


@define("sort", family=Family.REDUCTION)
class Sort(Op):
    """Sorts along one dimension, and moves the elements of all its operands alike.

    The comparator gets two elements of each operand, and says whether the first comes before the
    second. Ties keep their order only with `is_stable=true`; the reference always keeps it.
    """

    dimensions: Ints
    to_apply: Callee
    decides = Decides.BY_RANK
    updates_in_place = True
    examples = (
        Example("f32[3] sort(x), dimensions={0}, to_apply=lt_f32", x=[3, 1, 2], gives=[1, 2, 3]),
    )

    def infer(self, x: ArrayShape, *rest: ArrayShape) -> Shape:
        require_same_dimensions(x, *rest)
        require_one_axis(self.dimensions, x)
        scalars = [array(operand.element_type) for operand in (x, *rest) for _ in range(2)]
        require_signature(self.to_apply, scalars, PRED)
        return one_or_tuple((x, *rest))

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        """A static operand stays static: what lies past the real size keeps its place."""
        (axis,), axes = self.dimensions, labels(operands[0].rank)
        given, results = [], []
        for number, operand in enumerate(operands):
            size = label("static") if self.stays_static(operand, axis, number) else axes[axis]
            given.append([*axes[:axis], size, *axes[axis + 1 :]])
            results.append([*axes[:axis], size.mixed(), *axes[axis + 1 :]])
        return DynamicDimensions(given, results)

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        (axis,) = self.dimensions
        real = min(array.shape[axis] for array in arrays)
        heads, tails = zip(*(np.split(array, [real], axis) for array in arrays), strict=True)
        pairs = zip(self._sorted(machine, heads), tails, strict=True)
        return tuple(
            np.concatenate([x, tail], axis) if tail.shape[axis] else x for x, tail in pairs
        )

    def _sorted(self, machine: Machine, arrays: Sequence[Array]) -> Sequence[Array]:
        (axis,) = self.dimensions
        if not arrays[0].size:
            return arrays
        moved = [np.moveaxis(operand, axis, -1) for operand in arrays]
        flat = [operand.reshape(-1) for operand in moved]

        def is_before(a: Array, b: Array) -> Array:
            return machine.map(self.to_apply, *(operand[n] for operand in flat for n in (a, b)))[0]

        order = _merge_sort(flat[0].size, moved[0].shape[-1], is_before).reshape(moved[0].shape)
        return tuple(np.moveaxis(operand[order], -1, axis) for operand in flat)

    def work(self) -> Work:
        number = first_elements(self.shape)
        return Work(number * (number - 1).bit_length())

    def describe(self, x: str, *rest: str) -> str:
        return sentences(
            f"Sorts {series([x, *rest])} along {sized(self.dimensions, self.operands[0])}, in the "
            f"order that {self.to_apply.name} gives.",
            rest and "All of them move alike.",
        )

    @property
    def _is_stable(self) -> bool:
        return self.attributes.get("is_stable") == "true"

    def may_choose(self, machine: Machine, known: Known) -> bool:
        return not (self._is_stable and ties.is_strict_order(machine, self.to_apply))

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        (axis,), is_before = self.dimensions, ties.comparator(machine, self.to_apply)
        if len({result.shape for result in results}) == 1:
            yield from ties.sort_choices(is_before, results, axis, draw, is_stable=self._is_stable)

    def tells_nans_apart(self, machine: Machine) -> bool:
        return ties.ranks_nans_by_sign(machine, self.to_apply)


def _merge_sort(size: int, length: int, is_before: Callable[[Array, Array], Array]) -> Array:
    """The positions that sort each row of this length. All merges of one width go together: each
    element of a right-hand run finds its place in the left-hand one by bisection."""
    order = np.arange(size)
    column = order % length
    width = 1
    while width < length:
        (right,) = np.nonzero(column // width % 2)
        offset = column[right] % width
        first = right - offset - width
        low, high = first, first + width
        for _ in range(width.bit_length()):
            middle = np.minimum((low + high) // 2, first + width - 1)
            goes_left = is_before(order[right], order[middle])
            low, high = np.where(goes_left, low, middle + 1), np.where(goes_left, middle, high)
        # A comparator that is no order, as LT is among NaNs, must still give a permutation.
        places = np.maximum.accumulate(low) + offset
        merged, is_free, is_left = np.empty_like(order), np.ones(size, bool), np.ones(size, bool)
        is_free[places] = is_left[right] = False
        merged[places], merged[is_free] = order[right], order[is_left]
        order, width = merged, width * 2
    return order


@define("topk", family=Family.REDUCTION)
class TopK(Op):
    """The k largest elements along the last dimension, and where they were. Of equal ones, the
    first comes first."""

    k: int
    largest: bool = True
    decides = Decides.BY_RANK
    examples = (
        Example(
            "(f32[2], s32[2]) topk(x), k=2, largest=true", x=[3, 9, 1, 9], gives=([9, 9], [1, 3])
        ),
    )

    def infer(self, x: ArrayShape) -> Shape:
        if not x.rank:
            raise Invalid(f"needs an operand of rank 1 or more, but has {shown(x)}")
        if not 0 <= self.k <= x.dimensions[-1] and x.dimensions[-1] != UNBOUNDED:
            raise Invalid(f"needs k from 0 to {x.dimensions[-1]}, but has {self.k}", at="k")
        sizes = (*x.dimensions[:-1], self.k)
        return TupleShape((array(x.element_type, sizes), array("s32", sizes)))

    def dynamic_dimensions(self, x: ArrayShape) -> DynamicDimensions:
        *batch, last = labels(x.rank)
        return DynamicDimensions([[*batch, last]], [[*batch, last.at_most(self.k)]] * 2)

    def evaluate(self, x: Array) -> Any:
        return top(x, self.k, largest=self.largest)

    def describe(self, x: str) -> str:
        along = sized([self.operands[0].rank - 1], self.operands[0])
        which = "largest" if self.largest else "smallest"
        return f"The {self.k} {which} elements of {x} along {along}, and their indices."

    def may_choose(self, machine: Machine, known: Known) -> bool:
        return self.attributes.get("is_stable") == "false"

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        (x,), (values, _) = arrays, results
        if self.may_choose(machine, lambda _: None):
            yield Choice(
                "ties",
                "is not stable, so it may give the index of any of several equal elements",
                "Set is_stable=true.",
                [False, (values[..., None] == x[..., None, :]).sum(-1) > 1],
                permits=lambda _, at: np.take_along_axis(x, at % x.shape[-1], -1) == values,
            )

    def tells_nans_apart(self, machine: Machine) -> bool:
        return True


def top(x: Array, k: int, *, largest: bool) -> tuple[Array, Array]:
    """The k largest or smallest elements along the last axis, and their indices."""
    keys = total_order(x)
    order = np.argsort(~keys if largest else keys, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, order, -1), order
