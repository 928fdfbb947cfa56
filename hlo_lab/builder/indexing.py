"""NumPy's indexing, as the ops that it stands for."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.builder.arguments import brief, whole_numbers
from hlo_lab.builder.methods import apply
from hlo_lab.builder.operands import constant, holds_values, with_axes
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value, require_array
from hlo_lab.ir.shapes import ArrayShape, TupleShape
from hlo_lab.ir.wording import count
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.rules import INTEGER, others, require_kind, shown


def ranges_text(ranges: Sequence[Sequence[int]]) -> str:
    """Writes starts, limits and strides as the text of `slice=`."""
    parts = (bounds[:2] if tuple(bounds[2:]) == (1,) else bounds for bounds in ranges)
    return "{" + ", ".join(f"[{':'.join(map(str, part))}]" for part in parts) + "}"


def index(tape: Tape, x: Value, key: Any) -> Value:
    """Adds the ops for `x[key]`."""
    if isinstance(tape.require_own(x).shape, TupleShape):
        return _element(tape, x, key)
    shape = require_array(x)
    given = key if isinstance(key, tuple) else (key,)
    entries = _filled([_entry(tape, entry) for entry in given], shape)
    per_axis = [entry for entry in entries if entry is not None]
    x = _sliced(tape, x, per_axis)
    if starts := {n: y for n, y in enumerate(per_axis) if _rank(y) == 0 and isinstance(y, Value)}:
        sizes = [1 if n in starts else y for n, y in enumerate(require_array(x).dimensions)]
        corner = [starts.get(axis, 0) for axis in range(shape.rank)]
        x = apply(tape, "dynamic-slice", [x, *corner], {"dynamic_slice_sizes": sizes})
    numbered = iter(range(shape.rank))
    placed = [(None if entry is None else next(numbered), entry) for entry in entries]
    kept = [(axis, entry) for axis, entry in placed if _rank(entry) != 0]
    if (axes := [axis for axis, _ in kept]) != list(range(shape.rank)):
        x = with_axes(tape, x, axes)
    for axis, (_, entry) in enumerate(kept):
        if _rank(entry):
            _require_together(given)
            return _gathered(tape, x, axis, entry)
    return x


def _element(tape: Tape, x: Value, key: Any) -> Value:
    if isinstance(key, slice):
        chosen = range(len(x))[_whole(key)]
        return tape.add("tuple", [_element(tape, x, number) for number in chosen])
    if not isinstance(key, numbers.Integral):
        raise Invalid(f"needs a whole number for a tuple, but has {brief(key)}")
    number = int(key) + len(x) if -len(x) <= int(key) < 0 else int(key)
    return tape.add("get-tuple-element", [x], {"index": str(number)})


def _entry(tape: Tape, given: Any) -> Any:
    if isinstance(given, Value):
        require_kind(require_array(tape.require_own(given)), INTEGER, "indices")
        return given
    if given is None or given is ...:
        return given
    if isinstance(given, slice):
        return _whole(given)
    data = np.asarray(None if holds_values(given) else given, object)
    if not all(isinstance(y, numbers.Integral) and not isinstance(y, bool) for y in data.flat):
        raise Invalid(f"needs integers, slices, None or ..., but has {brief(given)}")
    return data if data.ndim else int(data)


def _whole(given: slice) -> slice:
    ends = [given.start, given.stop, given.step]
    if holds_values(ends):
        raise Invalid("needs a slice of known size. For a computed start, use b.dynamic_slice")
    whole_numbers([end for end in ends if end is not None], "a slice")
    if given.step == 0:
        raise Invalid("needs a step other than 0")
    return given


def _rank(entry: Any) -> int | None:
    """The rank of an index, or None for a slice, a new axis or an ellipsis."""
    if isinstance(entry, Value):
        return require_array(entry).rank
    return None if entry is None or entry is ... or isinstance(entry, slice) else np.ndim(entry)


def _filled(entries: list[Any], shape: ArrayShape) -> list[Any]:
    """The entries, with whole slices in place of the ellipsis, or else at the end."""
    gaps = [n for n, entry in enumerate(entries) if entry is ...]
    used = sum(entry is not None for entry in entries) - len(gaps)
    if used > shape.rank:
        raise Invalid(f"is for {count(used, 'dimension')}, but {shown(shape)} has {shape.rank}")
    if len(gaps) > 1:
        raise Invalid(f"takes one ellipsis at most, but has {len(gaps)}")
    if sum(bool(_rank(entry)) for entry in entries) > 1:
        raise Invalid("takes one array of indices at most. For more, use b.gather")
    at = gaps[0] if gaps else len(entries)
    return [*entries[:at], *[slice(None)] * (shape.rank - used), *entries[at + 1 :]]


def _sliced(tape: Tape, x: Value, per_axis: Sequence[Any]) -> Value:
    """Applies the slices and the plain numbers, and keeps the rank."""
    shape = require_array(x)
    ranges, flipped = [], []
    for axis, (entry, size) in enumerate(zip(per_axis, shape.dimensions, strict=True)):
        if isinstance(entry, int):
            at = int(_from_start(np.array(entry, object), shape, axis))
            entry = slice(at, at + 1)
        entry = entry if isinstance(entry, slice) else slice(None)
        taken = range(size)[entry]
        ends = [end for end in (entry.start, entry.stop) if end is not None]
        if ends and (min(ends) < 0 or taken.step < 0):
            _require_static(shape, axis)
        if taken.step < 0:
            flipped.append(axis)
            taken = range(size - 1 - taken.start, size - 1 - taken.stop, -taken.step)
        ranges.append((taken.start, max(taken.start, taken.stop), taken.step))
    if flipped:
        x = apply(tape, "reverse", [x], {"dimensions": flipped})
    if ranges == [(0, size, 1) for size in shape.dimensions]:
        return x
    return tape.add("slice", [x], {"slice": ranges_text(ranges)})


def _from_start(indices: Any, shape: ArrayShape, axis: int) -> Any:
    size = shape.dimensions[axis]
    for position in indices.flat:
        if not -size <= position < size:
            wanted = f"an index below {size} for dimension {axis} of {shown(shape)}"
            raise Invalid(f"needs {wanted}, but has {position}")
        if position < 0:
            _require_static(shape, axis)
    return np.where(indices < 0, indices + size, indices).astype(np.int64)


def _require_static(shape: ArrayShape, axis: int) -> None:
    if axis in shape.dynamic:
        raise Invalid(
            f"cannot count from the end of dimension {axis} of {shown(shape)}, which is dynamic. "
            "Compute the index from b.get_dimension_size"
        )


def _require_together(given: Sequence[Any]) -> None:
    places = [n for n, entry in enumerate(given) if _rank(entry) is not None]
    if places[-1] - places[0] >= len(places):
        raise Invalid(
            "has an array and a number with a slice between them, where NumPy would reorder the "
            "dimensions. Index in two steps"
        )


def _gathered(tape: Tape, x: Value, axis: int, indices: Any) -> Value:
    shape = require_array(x)
    if not isinstance(indices, Value):
        indices = constant(tape, _from_start(indices, shape, axis), "s32")
    rank = require_array(indices).rank
    attributes = {
        "offset_dims": others(shape.rank - 1 + rank, range(axis, axis + rank)),
        "collapsed_slice_dims": axis,
        "start_index_map": axis,
        "index_vector_dim": rank,
        "slice_sizes": [1 if n == axis else size for n, size in enumerate(shape.dimensions)],
    }
    return apply(tape, "gather", [x, indices], attributes)
