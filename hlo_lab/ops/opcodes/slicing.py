"""Slices whose start is computed. XLA never fails on one that is out of range: it moves it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ir.wording import count
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, label, labels
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import Example, Family, Op, Traffic, data_bytes, define
from hlo_lab.ops.phrases import box
from hlo_lab.ops.rules import (
    INTEGER,
    array,
    require_kind,
    require_one_per_axis,
    require_same_type,
    require_shape,
    shown,
)
from hlo_lab.values.dtypes import Array


def _require_box(
    x: ArrayShape, sizes: Sequence[int], starts: Sequence[ArrayShape], at: str
) -> None:
    if len(starts) != x.rank:
        wanted = f"one start index for each of the {count(x.rank, 'dimension')} of {shown(x)}"
        raise Invalid(f"needs {wanted}, but has {len(starts)}")
    for start in starts:
        require_kind(start, INTEGER, "start indices")
        require_shape(start, array(starts[0].element_type), "each start index")
    for axis, (size, room) in enumerate(zip(sizes, x.dimensions, strict=True)):
        if not 0 <= size <= room and room != UNBOUNDED:
            found = f"{size} elements of dimension {axis} of {shown(x)}"
            raise Invalid(f"covers {found}, which has {room}", at)


def _clamped(x: ArrayShape, sizes: Sequence[int], starts: Sequence[Array]) -> list[int]:
    rows = zip(starts, sizes, x.dimensions, strict=True)
    return [min(max(int(start), 0), room - size) for start, size, room in rows]


def _describe_clamping(
    x: ArrayShape, sizes: Sequence[int], starts: Sequence[Array]
) -> tuple[str, str] | None:
    moved = [
        f"from {int(start)} to {used} in dimension {axis}"
        for axis, (start, used) in enumerate(zip(starts, _clamped(x, sizes, starts), strict=True))
        if int(start) != used
    ]
    box = shown(array(x.element_type, sizes))
    message = f"has its start clamped {' and '.join(moved)}, so that {box} fits in {shown(x)}"
    return ("clamped", message) if moved else None


@define("dynamic-slice", family=Family.MOVEMENT)
class DynamicSlice(Op):
    """Cuts out a box of fixed size. A start that is too far out is moved until the box fits."""

    dynamic_slice_sizes: Ints
    moves = 1
    is_slice = True
    examples = (
        Example(
            "f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2}",
            x=[0, 1, 2, 3],
            i=("s32", 3),
            gives=[2, 3],
        ),
    )

    def infer(self, x: ArrayShape, *starts: ArrayShape) -> Shape:
        require_one_per_axis(self.dynamic_slice_sizes, x, "dynamic_slice_sizes")
        _require_box(x, self.dynamic_slice_sizes, starts, "dynamic_slice_sizes")
        # A dimension that is taken whole keeps its size, unless the declared shape drops it.
        kept = self.shape.dynamic if isinstance(self.shape, ArrayShape) else x.dynamic
        return ArrayShape(x.element_type, self.dynamic_slice_sizes, kept)

    def dynamic_dimensions(self, x: ArrayShape, *starts: ArrayShape) -> DynamicDimensions:
        axes = [
            label(axis) if axis in self.result.dynamic and size == x.dimensions[axis] else None
            for axis, size in enumerate(self.dynamic_slice_sizes)
        ]
        return DynamicDimensions([axes], [axes])

    def evaluate(self, x: Array, *starts: Array) -> Array:
        sizes = self.dynamic_slice_sizes
        corner = _clamped(self.operands[0], sizes, starts)
        return x[tuple(slice(at, at + size) for at, size in zip(corner, sizes, strict=True))]

    def out_of_bounds(self, x: Array, *starts: Array) -> tuple[str, str] | None:
        return _describe_clamping(self.operands[0], self.dynamic_slice_sizes, starts)

    def describe(self, x: str, *starts: str) -> str:
        return (
            f"Takes a box of size {box(self.dynamic_slice_sizes)} out of {x}, starting at "
            f"[{', '.join(starts)}]. {_room(self.operands[0], self.dynamic_slice_sizes)}"
        )


@define("dynamic-update-slice", family=Family.MOVEMENT)
class DynamicUpdateSlice(Op):
    """Overwrites a box. A start that is too far out is moved until the box fits."""

    moves = 2
    updates_in_place = True
    examples = (
        Example(
            "f32[4] dynamic-update-slice(x, update, i)",
            x=[0, 1, 2, 3],
            update=[8, 9],
            i=("s32", 3),
            gives=[0, 1, 8, 9],
        ),
    )

    def infer(self, x: ArrayShape, update: ArrayShape, *starts: ArrayShape) -> Shape:
        require_same_type(x, update)
        if update.rank != x.rank:
            raise Invalid(f"needs an update of rank {x.rank}, but has {shown(update)}")
        _require_box(x, update.dimensions, starts, "")
        return x

    def dynamic_dimensions(
        self, x: ArrayShape, update: ArrayShape, *starts: ArrayShape
    ) -> DynamicDimensions:
        axes, own = labels(x.rank), labels(x.rank, "update")
        is_whole = [a == b for a, b in zip(x.dimensions, update.dimensions, strict=True)]
        return DynamicDimensions(
            [axes, [axes[n] if is_whole[n] else own[n] for n in range(x.rank)]], [axes]
        )

    def evaluate(self, x: Array, update: Array, *starts: Array) -> Array:
        corner = _clamped(self.operands[0], self.operands[1].dimensions, starts)
        result = np.array(x)
        ends = zip(corner, update.shape, strict=True)
        # The ellipsis keeps a scalar an array.
        where: Any = (*(slice(at, at + size) for at, size in ends), ...)
        box = result[where]
        box[...] = update[tuple(map(slice, box.shape))]
        return result

    def out_of_bounds(self, x: Array, update: Array, *starts: Array) -> tuple[str, str] | None:
        bounds = self.operands[1].dimensions
        if clamp := _describe_clamping(self.operands[0], bounds, starts):
            return clamp
        for axis, start in enumerate(_clamped(self.operands[0], bounds, starts)):
            if update.size and (end := start + update.shape[axis]) > x.shape[axis]:
                where = f"up to index {end - 1} of dimension {axis}"
                return (
                    "dropped",
                    f"writes {where}, past the real size {x.shape[axis]}, which is lost",
                )
        return None

    def traffic(self) -> Traffic:
        """It works in place."""
        return Traffic([0, *map(data_bytes, self.operands[1:])], data_bytes(self.operands[1]))

    def describe(self, x: str, update: str, *starts: str) -> str:
        sizes = self.operands[1].dimensions
        return (
            f"Gives {x} with a box of size {box(sizes)} replaced by {update}, starting at "
            f"[{', '.join(starts)}]. {_room(self.operands[0], sizes)}"
        )


def _room(x: ArrayShape, sizes: Ints) -> str:
    last = ", ".join(
        "?" if bound == UNBOUNDED else str(bound - size)
        for bound, size in zip(x.dimensions, sizes, strict=True)
    )
    return f"A start below 0 or past [{last}] is moved there."
