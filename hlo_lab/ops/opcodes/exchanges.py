"""Collectives that move data between devices, and compute nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.ir.attributes import Ints
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.wording import count
from hlo_lab.ops.collectives import (
    Channelled,
    Collective,
    Pairs,
    Parcel,
    Reach,
    device_of,
    rendezvous,
)
from hlo_lab.ops.dynamic_dimensions import Axes
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import elements_of, zeros
from hlo_lab.ops.op import Example, Family, Machine, define
from hlo_lab.ops.opcodes.collectives import require_divisible
from hlo_lab.ops.phrases import series, sized
from hlo_lab.ops.rules import (
    INTEGER,
    one_or_tuple,
    require_kind,
    require_one_axis,
    require_same_dimensions,
    require_same_type,
    shown,
)
from hlo_lab.values.dtypes import Array


@define("all-to-all", family=Family.COLLECTIVE)
class AllToAll(Collective):
    """Each device cuts its array into one block for each device of its group, sends them out, and
    joins the blocks that it gets. Without `dimensions`, the blocks are the operands."""

    dimensions: Ints = ()
    examples = (
        Example(
            "s32[4] all-to-all(x), replica_groups={{0,1}}, dimensions={0}",
            devices=2,
            x=[[1, 2, 3, 4], [5, 6, 7, 8]],
            gives=[[1, 2, 5, 6], [3, 4, 7, 8]],
        ),
        Example(
            "(s32[1], s32[1]) all-to-all(x, y), replica_groups={{0,1}}",
            devices=2,
            x=[[1], [3]],
            y=[[2], [4]],
            gives=[([1], [3]), ([2], [4])],
        ),
    )

    @property
    def implied_size(self) -> int | None:
        return None if self.dimensions else len(self.operands)

    def infer(self, x: ArrayShape, *more: ArrayShape) -> Shape:
        if not self.dimensions:
            require_same_dimensions(x, *more)
            require_same_type(x, *more)
            return TupleShape((x, *more))
        if more:
            raise Invalid(f"takes one operand if it has dimensions=, but has {len(more) + 1}")
        require_divisible(x, require_one_axis(self.dimensions, x), self.stated_size)
        return x

    def axes(self, *operands: Any) -> list[Axes]:
        row = [
            None if n in self.dimensions else x for n, x in enumerate(super().axes(*operands)[0])
        ]
        return [row] * len(operands)

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        if not self.dimensions:
            columns, place = self.together(machine, arrays, list)
            return tuple(columns[place])
        (axis,), size = self.dimensions, len(self.group(machine))
        require_divisible(self.operands[0], axis, size)
        columns, place = self.together(machine, np.split(arrays[0], size, axis), list)
        return np.concatenate(columns[place], axis)

    def describe(self, *names: str) -> str:
        if not self.dimensions:
            return f"Trades {series(names)} {self.among}, one with each member."
        return (
            f"Cuts {series(names)} into blocks along {sized(self.dimensions, self.operands[0])}, "
            f"trades them {self.among}, one with each member, and joins those that it gets."
        )


@define("ragged-all-to-all", family=Family.COLLECTIVE)
class RaggedAllToAll(Collective):
    """An `all-to-all` whose blocks of rows differ in length.

    After the input and the array to write into, four vectors have entries for each device of the
    group in turn: where a block starts in the input, its length, where it goes in the receiver's
    array, and the length of the block that comes back.
    """

    examples = (
        Example(
            "s32[4] ragged-all-to-all(x, into, starts, sent, places, got), replica_groups={{0,1}}",
            devices=2,
            x=[[1, 2, 2], [3, 4, 0]],
            into=[[0, 0, 0, 0], [0, 0, 0, 0]],
            starts=[[0, 1], [0, 1]],
            sent=[[1, 2], [1, 1]],
            places=[[0, 0], [1, 2]],
            got=[[1, 1], [2, 1]],
            gives=[[1, 3, 0, 0], [2, 2, 4, 0]],
            not_on_xla="XLA on CPU lacks it. The result is the example in JAX's documentation.",
        ),
    )

    def infer(
        self,
        x: ArrayShape,
        into: ArrayShape,
        starts: ArrayShape,
        sent: ArrayShape,
        places: ArrayShape,
        got: ArrayShape,
    ) -> Shape:
        require_same_type(x, into)
        require_same_dimensions(starts, sent, places, got)
        if not x.rank or not into.rank:
            raise Invalid(f"needs arrays with rows, but has {shown(x)} and {shown(into)}")
        require_same_type(starts, sent, places, got)
        if starts.rank not in (1, 2):
            raise Invalid(f"needs offsets and sizes of rank 1 or 2, but has {shown(starts)}")
        return into

    def axes(self, *operands: Any) -> list[Axes]:
        return []

    def evaluate(self, machine: Machine, *arrays: Array) -> Array:
        for table in self.operands[2:]:
            require_kind(table, INTEGER, "offsets and sizes")
        size = len(self.group(machine))
        if arrays[2].size % size:
            raise Invalid(f"has {count(arrays[2].size, 'offset')} for {count(size, 'device')}")
        x, into, *tables = arrays
        tables = [table.reshape(size, -1) for table in tables]
        (inputs, *columns), place = self.together(machine, [x, *tables], list)
        result = into.copy()
        for sender, rows in enumerate(inputs):
            starts, sent, places = (column[sender][place].tolist() for column in columns[:3])
            if sent != (got := tables[3][sender].tolist()):
                peer = f"device {sender} of its group"
                raise Invalid(f"expects {got} rows from {peer}, which sends {sent}")
            for start, length, at in zip(starts, sent, places, strict=True):
                result[_rows(at, length, result)] = rows[_rows(start, length, rows)]
        return result

    def describe(self, x: str, into: str, starts: str, sent: str, places: str, got: str) -> str:
        return (
            f"Sends blocks of rows of {x}, which begin at {starts} and have the lengths {sent}, "
            f"{self.among}. Each receiver writes them into its {into} at {places}."
        )

    def on_taint(self, machine: Machine, values: Sequence[Any], taints: Sequence[Any]) -> Any:
        return self.evaluate(machine, *taints[:2], *values[2:])


def _rows(start: int, length: int, x: Array) -> slice:
    if length and not 0 <= start <= start + length <= len(x):
        raise Invalid(f"moves rows {start} to {start + length} of an array that has {len(x)}")
    return slice(start, start + length)


def _require_offsets(buffer: Shape, offsets: Shape, side: str) -> None:
    """Each array has a tuple with a start for each dimension, or a tuple of such tuples."""
    parts = elements_of(offsets)
    if isinstance(buffer, TupleShape):
        if len(parts) != len(buffer.elements):
            wanted = f"{side} offsets for each array of {shown(buffer)}"
            raise Invalid(f"needs {wanted}, but has {shown(offsets)}")
        for element, own in zip(buffer.elements, parts, strict=True):
            _require_offsets(element, own, side)
        return
    rank = sum(leaf.rank for leaf in buffer.leaves())
    is_nested = any(isinstance(part, TupleShape) for part in parts)
    for starts in parts if is_nested else [offsets]:
        if not isinstance(starts, TupleShape) or len(starts.elements) != rank:
            wanted = f"{side} offsets in tuples of {rank}, for the dimensions of {shown(buffer)}"
            raise Invalid(f"needs {wanted}, but has {shown(offsets)}")


@define("collective-permute", family=Family.COLLECTIVE)
class CollectivePermute(Channelled):
    """Sends each source's value to its target. A device that is no target gets zeros.

    With `slice_sizes` it works in place: the operands are an input, an output, and where slices
    start in each.
    """

    source_target_pairs: Pairs
    examples = (
        Example(
            "s32[] collective-permute(x), source_target_pairs={{0,1},{1,2}}",
            devices=3,
            x=[1, 2, 3],
            gives=[0, 1, 2],
        ),
    )

    @property
    def is_in_place(self) -> bool:
        has_offsets = len(self.operands) == 4 and isinstance(self.operands[2], TupleShape)
        return has_offsets or "slice_sizes" in self.attributes

    def reach(self) -> list[Reach]:
        return [Reach(self.mode, self.source_target_pairs.extent)]

    def infer(self, x: Shape, *more: Shape) -> Shape:
        if not self.is_in_place:
            self.source_target_pairs.require_sound("source_target_pairs")
            return one_or_tuple((x, *more))
        if len(more) != 3:
            raise Invalid(f"takes 4 operands if it has slice_sizes=, but has {len(more) + 1}")
        into, *offsets = more
        if len(elements_of(x)) != len(elements_of(into)):
            found = f"{shown(x)} and {shown(into)}"
            raise Invalid(f"needs two arrays or two tuples of one length, but has {found}")
        _require_offsets(x, offsets[0], "input")
        _require_offsets(into, offsets[1], "output")
        slices = elements_of(offsets[0])[0] if elements_of(x) else offsets[0]
        self.source_target_pairs.require_sound("source_target_pairs", len(elements_of(slices)))
        return into

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        if self.is_in_place:
            raise Unsupported(
                "is a collective-permute in place. XLA does not publish which device's offsets "
                "apply to which slice, and does not run this form on CPU"
            )
        own, value = device_of(machine), values if len(values) > 1 else values[0]
        source, target = self.source_target_pairs.ends(machine, self.mode)
        if source == own:
            return value
        purpose = self.parcel(None).purpose
        if target is not None:
            machine.exchange([own, target], Parcel(purpose, value, waits=False))
        if source is None:
            return zeros(self.output)
        return rendezvous(machine, [source, own], Parcel(purpose), lambda brought: brought[0])

    def describe(self, *names: str) -> str:
        pairs = zip(self.source_target_pairs.sources, self.source_target_pairs.targets, strict=True)
        moves = series(f"{source} to {target}" for source, target in pairs)
        what = f"slices of {names[0]}" if self.is_in_place else series(names)
        return f"Sends {what} between {self.mode.noun}s: {moves}."
