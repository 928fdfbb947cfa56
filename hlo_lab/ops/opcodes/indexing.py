"""Gather and scatter: many windows at once, each at a start that an array of indices gives."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hlo_lab.ir.attributes import Ints, braced
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ir.wording import count
from hlo_lab.ops import orders
from hlo_lab.ops.choices import Choice, Draw, Known, differs, epsilon
from hlo_lab.ops.decoding import Callee
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions, Size, label, labels
from hlo_lab.ops.faults import Invalid, Undefined
from hlo_lab.ops.numerics import wide
from hlo_lab.ops.op import Example, Family, Machine, Op, Traffic, Work, data_bytes, define, elements
from hlo_lab.ops.opcodes.reduction import changed_by_order, fold_at
from hlo_lab.ops.phrases import amount, box, fold_of, numbered, sentences, series
from hlo_lab.ops.rounding import Rounds
from hlo_lab.ops.rules import (
    INTEGER,
    array,
    fits,
    one_or_tuple,
    others,
    require_axes,
    require_kind,
    require_one_per_axis,
    require_reducer,
    require_same_dimensions,
    shown,
)
from hlo_lab.values.dtypes import Array


@dataclass(frozen=True)
class _DimensionNumbers:
    """The attributes that gather and scatter share under different names.

    The windowed array is gather's result or scatter's updates. Its `window` axes run within a
    window, and the rest say which window.
    """

    names: tuple[str, ...]
    window: Ints
    collapsed: Ints
    indexed: Ints
    batching: Ints
    index_batching: Ints
    vector: int

    def batch_axes(self, indices: ArrayShape) -> list[int]:
        return others(indices.rank, [self.vector])

    def kept(self, rank: int) -> list[int]:
        """The operand's axis for each of `window`."""
        return others(rank, self.collapsed, self.batching)

    def arranged(self, batch: Sequence[Any], window: Sequence[Any]) -> list[Any]:
        """Interleaves the entries for the two kinds of axis of the windowed array."""
        parts = iter(batch), iter(window)
        return [next(parts[axis in self.window]) for axis in range(len(batch) + len(window))]

    def check(self, x: ArrayShape, indices: ArrayShape) -> None:
        window, collapsed, indexed, batching, index_batching = self.names
        require_kind(indices, INTEGER, "indices")
        if not 0 <= self.vector <= indices.rank:
            wanted = f"index_vector_dim from 0 to {indices.rank}"
            raise Invalid(f"needs {wanted}, but has {self.vector}", at="index_vector_dim")
        length = (*indices.dimensions, 1)[self.vector]
        if not fits(length, len(self.indexed)):
            found = f"{shown(indices)} has index vectors of length {length}"
            raise Invalid(f"has {indexed}={braced(self.indexed)}, but {found}", at=indexed)
        require_axes(self.indexed, x, indexed)
        require_axes(self.collapsed + self.batching, x, collapsed)
        require_axes(self.index_batching, indices, index_batching)
        sizes = [x.dimensions[axis] for axis in self.batching]
        theirs = [indices.dimensions[axis] for axis in self.index_batching]
        if len(sizes) != len(theirs) or not all(map(fits, sizes, theirs)):
            found = f"sizes {braced(sizes)} in {batching} and {braced(theirs)} in {index_batching}"
            raise Invalid(f"needs batching dimensions that match, but has {found}", at=batching)
        if self.vector in self.index_batching:
            raise Invalid(f"names index_vector_dim in {index_batching}", at=index_batching)
        rank = len(self.batch_axes(indices)) + (wanted_count := len(self.kept(x.rank)))
        is_ordered = list(self.window) == sorted(set(self.window) & set(range(rank)))
        if len(self.window) != wanted_count or not is_ordered:
            wanted = f"{count(wanted_count, 'dimension')} below {rank} in rising order"
            raise Invalid(f"needs {wanted} in {window}, but has {braced(self.window)}", at=window)
        if both := set(self.indexed) & set(self.batching):
            raise Undefined(f"has dimension {min(both)} in {indexed} and in {batching}", at=indexed)

    def starts(self, indices: Array) -> Array:
        """The indices as s64, with the index vectors on the last axis."""
        if indices.dtype == np.uint64:
            indices = np.minimum(indices, np.uint64(2**63 - 1))
        indices = indices.astype(np.int64)
        if self.vector == indices.ndim:
            return indices[..., None]
        return np.moveaxis(indices, self.vector, -1)

    def positions(self, starts: Array, sizes: Sequence[int]) -> list[Array]:
        """For each axis of the operand, indices that broadcast to the batch axes and then the
        window's. `sizes` is the window in the operand's axes."""
        batch, kept = starts.shape[:-1], self.kept(len(sizes))
        grids = np.indices((*batch, *(sizes[axis] for axis in kept)), sparse=True)
        positions: list[Any] = [np.zeros((), np.int64)] * len(sizes)
        for axis, grid in zip(kept, grids[len(batch) :], strict=True):
            positions[axis] = grid
        for axis, partner in zip(self.batching, self.index_batching, strict=True):
            positions[axis] = grids[partner - (partner > self.vector)]
        for entry, axis in enumerate(self.indexed):
            positions[axis] = positions[axis] + starts[..., entry].reshape(batch + (1,) * len(kept))
        return positions

    def limits(self, bounds: Sequence[int], sizes: Sequence[int]) -> Array:
        """The last start at which a window fits, for each entry of an index vector."""
        return np.array([bounds[axis] - sizes[axis] for axis in self.indexed], np.int64)

    def labelled(self, x: ArrayShape, indices: ArrayShape, whole: Sequence[int]) -> list[list[Any]]:
        """Labels for the operand, the indices and the windowed array."""
        on_indices: list[Size | None] = [*labels(indices.rank, "index"), None]
        on_indices[self.vector] = None
        on_x = [label(axis) if axis in whole else None for axis in range(x.rank)]
        for axis, partner in zip(self.batching, self.index_batching, strict=True):
            on_x[axis] = on_indices[partner]
        batch = [on_indices[axis] for axis in self.batch_axes(indices)]
        return [on_x, on_indices, self.arranged(batch, [on_x[n] for n in self.kept(x.rank)])]

    def out_of_range(self, starts: Array, limits: Array) -> str | None:
        outside = ((starts < 0) | (starts > limits)).any(-1)
        if not outside.any():
            return None
        where = tuple(int(n) for n in np.argwhere(outside)[0])
        place = f" at position {list(where)}" if where else ""
        return (
            f"has {np.count_nonzero(outside):,} of {count(outside.size, 'start')} out of range: "
            f"{starts[where].tolist()}{place} is outside {[0] * len(limits)} to {limits.tolist()}"
        )

    def vectors(self, name: str, indices: ArrayShape) -> str:
        """The indices, in words."""
        many = amount(indices, "start", self.batch_axes(indices))
        return f"{many} that {name} gives for {numbered(self.indexed)}"

    def pairing(self, x: str, indices: str) -> str:
        if not self.batching:
            return ""
        return (
            f"Along {numbered(self.batching)} of {x}, each start keeps to its own place in "
            f"{numbered(self.index_batching)} of {indices}."
        )


class _Indexed(Op):
    """The base of gather and scatter."""

    keys: ClassVar[tuple[str, ...]]
    """Its attributes for the fields of `_DimensionNumbers`, from `window` to `index_batching`."""

    @property
    def _numbers(self) -> _DimensionNumbers:
        values = [getattr(self, key) for key in (*self.keys, "index_vector_dim")]
        return _DimensionNumbers(self.keys, *values)

    def _promises(self, key: str, indices: ArrayShape) -> bool:
        """Whether it makes this promise about indices that are enough to break it."""
        return self.attributes.get(key) == "true" and self._has_several(indices)

    def _has_several(self, indices: ArrayShape) -> bool:
        """Whether several windows go to the same part of the operand."""
        axes = others(indices.rank, [self._numbers.vector], self._numbers.index_batching)
        return any(indices.dimensions[axis] > 1 for axis in axes)

    def _unsorted(self, shape: ArrayShape, indices: Array, leaves: int) -> Iterator[Choice]:
        """The choice that arises if `indices_are_sorted` is a false promise."""
        if not (self._promises("indices_are_sorted", shape) and indices.size):
            return
        numbers = self._numbers
        batch = [axis - (axis > numbers.vector) for axis in numbers.index_batching]
        starts = np.moveaxis(numbers.starts(indices), batch, range(len(batch)))
        rows = starts.reshape(math.prod(starts.shape[: len(batch)]), -1, starts.shape[-1])
        steps = np.sign(np.diff(rows, axis=1))
        if (np.take_along_axis(steps, (steps != 0).argmax(-1)[..., None], -1) < 0).any():
            what = "has indices_are_sorted=true, but they are not, so its result may be anything"
            advice = "Sort the indices, or leave the promise out."
            yield Choice("promise", what, advice, [True] * leaves)


@define("gather", family=Family.MOVEMENT)
class Gather(_Indexed):
    """Cuts out one window for each index vector, and stacks them.

    `start_index_map` says which dimension each entry of a vector indexes, and `slice_sizes` how
    large a window is. Its `collapsed_slice_dims` are dropped, and the rest go to `offset_dims` of
    the result. A start that is out of range is moved until the window fits.
    """

    offset_dims: Ints
    collapsed_slice_dims: Ints
    start_index_map: Ints
    index_vector_dim: int
    slice_sizes: Ints
    operand_batching_dims: Ints = ()
    start_indices_batching_dims: Ints = ()
    keys = (
        *("offset_dims", "collapsed_slice_dims", "start_index_map"),
        *("operand_batching_dims", "start_indices_batching_dims"),
    )
    moves = 1
    is_slice = True
    examples = (
        Example(
            "f32[2,2] gather(x, rows), offset_dims={1}, collapsed_slice_dims={0}, "
            "start_index_map={0}, index_vector_dim=1, slice_sizes={1,2}",
            x=[[1, 2], [3, 4], [5, 6]],
            rows=("s32", [7, 0]),
            gives=[[5, 6], [1, 2]],
        ),
    )

    def infer(self, x: ArrayShape, indices: ArrayShape) -> Shape:
        numbers = self._numbers
        numbers.check(x, indices)
        require_one_per_axis(self.slice_sizes, x, "slice_sizes")
        for axis, (size, room) in enumerate(zip(self.slice_sizes, x.dimensions, strict=True)):
            most = size if room == UNBOUNDED else room
            most = most if axis in numbers.kept(x.rank) else min(most, 1)
            if not 0 <= size <= most:
                wanted = f"a slice size from 0 to {most} in dimension {axis} of {shown(x)}"
                raise Invalid(f"needs {wanted}, but has {size}", at="slice_sizes")
        batch = [indices.dimensions[axis] for axis in numbers.batch_axes(indices)]
        window = [self.slice_sizes[axis] for axis in numbers.kept(x.rank)]
        return array(x.element_type, numbers.arranged(batch, window))

    def dynamic_dimensions(self, x: ArrayShape, indices: ArrayShape) -> DynamicDimensions:
        # To XLA, a slice of one element is static, whether or not it is a real one.
        whole = [
            axis
            for axis, to in zip(self._numbers.kept(x.rank), self.offset_dims, strict=True)
            if self.slice_sizes[axis] == x.dimensions[axis]
            and (x.dimensions[axis] != 1 or to in self.result.dynamic)
        ]
        *operands, result = self._numbers.labelled(x, indices, whole)
        return DynamicDimensions(operands, [result])

    def evaluate(self, x: Array, indices: Array) -> Array:
        numbers = self._numbers
        if not (x.size and self.result.element_count):
            return np.zeros(self.result.dimensions, x.dtype)
        sizes = [max(min(pair), 1) for pair in zip(self.slice_sizes, x.shape, strict=True)]
        starts = np.clip(numbers.starts(indices), 0, numbers.limits(x.shape, sizes))
        batch, kept = starts.shape[:-1], numbers.kept(x.ndim)
        found = x[tuple(numbers.positions(starts, sizes))]
        found = np.broadcast_to(found, (*batch, *(sizes[axis] for axis in kept)))
        return found.transpose(numbers.arranged(range(len(batch)), range(len(batch), found.ndim)))

    def out_of_bounds(self, x: Array, indices: Array) -> tuple[str, str] | None:
        limits = self._numbers.limits(self.operands[0].dimensions, self.slice_sizes)
        found = self._numbers.out_of_range(self._numbers.starts(indices), limits)
        return ("clamped", f"{found}, and is clamped") if found else None

    def describe(self, x: str, indices: str) -> str:
        numbers, dropped = self._numbers, self.collapsed_slice_dims
        return sentences(
            f"Takes a slice of size {box(self.slice_sizes)} out of {x}, which is "
            f"{shown(self.operands[0])}, at each of {numbers.vectors(indices, self.operands[1])}.",
            numbers.pairing(x, indices),
            dropped and f"Each slice loses {numbered(dropped)}, of size 1.",
            self.offset_dims
            and f"In the result, the slices run along {numbered(self.offset_dims)}.",
        )

    def may_choose(self, machine: Machine, known: Known) -> bool:
        return self._promises("indices_are_sorted", self.operands[1])

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        yield from self._unsorted(self.operands[1], arrays[1], 1)


@define("scatter", family=Family.MOVEMENT)
class Scatter(_Indexed):
    """Folds windows of updates into an array, each at the start that an index vector gives.

    It is gather in reverse: `update_window_dims` run within a window, which lacks the operand's
    `inserted_window_dims`. A window that does not fit is dropped, not moved.
    """

    update_window_dims: Ints
    inserted_window_dims: Ints
    scatter_dims_to_operand_dims: Ints
    index_vector_dim: int
    to_apply: Callee
    input_batching_dims: Ints = ()
    scatter_indices_batching_dims: Ints = ()
    rounds = Rounds.EACH_TERM
    keys = (
        *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
        *("input_batching_dims", "scatter_indices_batching_dims"),
    )
    updates_in_place = True
    examples = (
        Example(
            "f32[3] scatter(x, at, updates), update_window_dims={}, inserted_window_dims={0}, "
            "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add_f32",
            x=[0, 0, 0],
            at=("s32", [2, 0, 2, 7]),
            updates=[1, 2, 3, 4],
            gives=[2, 0, 4],
        ),
    )

    def infer(self, a: ArrayShape, b: ArrayShape, c: ArrayShape, *rest: ArrayShape) -> Shape:
        if len(rest) % 2:
            wanted = "arrays, indices, and as many updates as arrays"
            raise Invalid(f"needs {wanted}, but has {count(3 + len(rest), 'operand')}")
        inputs, indices, updates = _parts((a, b, c, *rest))
        require_same_dimensions(*inputs)
        require_same_dimensions(*updates)
        numbers, x, update = self._numbers, inputs[0], updates[0]
        numbers.check(x, indices)
        batch = [indices.dimensions[axis] for axis in numbers.batch_axes(indices)]
        room = numbers.arranged(batch, [x.dimensions[axis] for axis in numbers.kept(x.rank)])
        if update.rank != len(room) or not all(
            fits(size, most) or (axis in numbers.window and size < most)
            for axis, (size, most) in enumerate(zip(update.dimensions, room, strict=True))
        ):
            wanted = shown(array(update.element_type, room))
            smaller = " or smaller in update_window_dims" if numbers.window else ""
            raise Invalid(f"needs updates of {wanted}{smaller}, but has {shown(update)}")
        require_reducer(self.to_apply, [part.element_type for part in updates])
        types = require_reducer(self.to_apply, [operand.element_type for operand in inputs])
        return one_or_tuple([array(kind, x.dimensions) for kind in types])

    def dynamic_dimensions(self, *operands: ArrayShape) -> DynamicDimensions:
        (x, *_), indices, updates = _parts(operands)
        sizes = self._window(x.rank, updates[0].dimensions)
        whole = [n for n in self._numbers.kept(x.rank) if sizes[n] == x.dimensions[n]]
        tied, on_indices, on_updates = self._numbers.labelled(x, indices, whole)
        on_x = [
            shared if shared and not self.stays_static(x, axis) else label("input", axis)
            for axis, shared in enumerate(tied)
        ]
        on_updates = [size or label("update", axis) for axis, size in enumerate(on_updates)]
        many = len(updates)
        return DynamicDimensions([*[on_x] * many, on_indices, *[on_updates] * many], [on_x] * many)

    def evaluate(self, machine: Machine, *arrays: Array) -> Any:
        inputs, indices, updates = _parts(arrays)
        places, values = self._placed(inputs[0].shape, indices, updates)
        results = fold_at(machine, self.to_apply, inputs, places, values)
        return tuple(result.reshape(inputs[0].shape) for result in results)

    def _placed(
        self, shape: tuple[int, ...], indices: Array, updates: Sequence[Array]
    ) -> tuple[Array, list[Array]]:
        """The flat place of each element of the updates that fits, and those elements."""
        numbers = self._numbers
        sizes = self._window(len(shape), updates[0].shape)
        starts = numbers.starts(indices)
        limits = numbers.limits(shape, sizes)
        does_fit = np.asarray(((starts >= 0) & (starts <= limits)).all(-1))
        does_fit &= all(size <= room for size, room in zip(sizes, shape, strict=True))
        positions = numbers.positions(np.where(does_fit[..., None], starts, 0), sizes)
        order = [*others(updates[0].ndim, numbers.window), *numbers.window]
        updates = [update.transpose(order) for update in updates]
        flat = sum(
            position * math.prod(shape[axis + 1 :]) for axis, position in enumerate(positions)
        )
        places = np.broadcast_to(flat, updates[0].shape)[does_fit].reshape(-1)
        return places, [update[does_fit].reshape(-1) for update in updates]

    def propagate_taint(self, arrays: Sequence[Array], taints: Sequence[Array]) -> Array | None:
        (x, *_), indices, _ = _parts(arrays)
        on_inputs, on_indices, on_updates = _parts(taints)
        if on_indices.any():
            return None
        places, values = self._placed(x.shape, indices, on_updates)
        taint = np.bitwise_or.reduce(on_inputs).reshape(-1)
        if self._overwrites:
            taint[places] = 0
        np.bitwise_or.at(taint, places, np.bitwise_or.reduce(values))
        return np.asarray(taint.reshape(x.shape))

    @property
    def _overwrites(self) -> bool:
        return self.to_apply.computation.root.parameter_number == 1

    def may_choose(self, machine: Machine, known: Known) -> bool:
        _, indices, _ = _parts(self.operands)
        return self._has_several(indices) and (
            any(self._promises(key, indices) for key in ("indices_are_sorted", "unique_indices"))
            or orders.depends_on_order(machine, self.to_apply)
        )

    def choices(
        self, machine: Machine, arrays: Sequence[Array], results: Sequence[Array], draw: Draw
    ) -> Iterator[Choice]:
        (inputs, indices, updates), (_, shape, _) = _parts(arrays), _parts(self.operands)
        yield from self._unsorted(shape, indices, len(results))
        places, values = self._placed(inputs[0].shape, indices, updates)
        collides = np.bincount(places, minlength=inputs[0].size).reshape(inputs[0].shape) > 1
        if not collides.any():
            return
        if self._promises("unique_indices", shape):
            what = (
                "has unique_indices=true, but some are the same, so those places may hold anything"
            )
            advice = "Make the indices unique, or leave the promise out."
            yield Choice("promise", what, advice, [collides] * len(results))
            return

        def is_an_update(leaf: int, value: Array) -> Any:
            slack = np.sqrt(epsilon(value.dtype)) * np.abs(wide(values[leaf]))
            is_there = ~differs(value.reshape(-1)[places], values[leaf], slack)
            return np.bincount(places, is_there, value.size).reshape(value.shape) > 0

        yield Choice(
            "collision",
            "has several updates for one place, and may apply them in any order",
            "Make the indices unique, or combine the updates with add, min or max.",
            changed_by_order(machine, self.to_apply, inputs, places, values, results),
            permits=is_an_update if self._overwrites else None,
        )

    def out_of_bounds(self, *arrays: Array) -> tuple[str, str] | None:
        (x, *_), indices, (update, *_) = _parts(arrays)
        limits = self._numbers.limits(x.shape, self._window(x.ndim, update.shape))
        found = self._numbers.out_of_range(self._numbers.starts(indices), limits)
        return ("dropped", f"{found}, and its update is dropped") if found else None

    def _window(self, rank: int, update: Sequence[int]) -> list[int]:
        sizes = dict(zip(self._numbers.kept(rank), self.update_window_dims, strict=True))
        return [update[sizes[axis]] if axis in sizes else 1 for axis in range(rank)]

    def work(self) -> Work:
        return Work(applies=[(self.to_apply, elements(self.operands[-1]))])

    def traffic(self) -> Traffic:
        """It works in place, on as much of each array as its updates cover."""
        _, indices, updates = _parts([*map(data_bytes, self.operands)])
        return Traffic([*updates, indices, *updates], sum(updates))

    def describe(self, *names: str) -> str:
        half, numbers = len(names) // 2, self._numbers
        arrays, indices, updates = series(names[:half]), names[half], series(names[half + 1 :])
        sizes = self._window(self.operands[0].rank, self.operands[-1].dimensions)
        return sentences(
            f"Puts windows of size {box(sizes)} from {updates} into {arrays}, at each of "
            f"{numbers.vectors(indices, self.operands[half])}.",
            numbers.pairing(arrays, indices),
            "An update replaces what was there."
            if self._overwrites
            else f"Each place gets {fold_of(self.to_apply)} of what was there and its updates.",
        )


def _parts(operands: Sequence[Any]) -> tuple[Sequence[Any], Any, Sequence[Any]]:
    half = len(operands) // 2
    return operands[:half], operands[half], operands[half + 1 :]
