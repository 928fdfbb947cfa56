"""Generates seeded values for a shape, within its input constraints."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from hlo_lab.backends.constraints.constraint import InputConstraint, Use
from hlo_lab.ir import deadlines
from hlo_lab.ir.shapes import ArrayShape, Shape, kind_of
from hlo_lab.ir.tuple_tree import indexed_leaves
from hlo_lab.values.dtypes import Array, Value, dtype_of, integer_range, widened
from hlo_lab.values.memory import require_memory

# An integer whose use is not known may still be an index or a count, so it is kept small.
_LARGEST_INTEGER = 3
_MARGIN = 0.25
_PIECE = 2**20

QUICKLY_GENERATED = 2**26
"""Bytes."""


def generate(
    shape: Shape,
    what: str,
    seed: int,
    stream: tuple[int, ...],
    constraints: Mapping[tuple[int, ...], InputConstraint] | None = None,
) -> list[Value]:
    """The leaves of one value. Each `stream` gives other data for the same seed.

    `constraints` is by the shape index of a leaf.
    """
    random = np.random.default_rng([seed, *stream])
    leaves = list(shape.leaves())
    # Values are drawn in a wide type and then narrowed.
    wide = (x.element_count for x in leaves if kind_of(x.element_type) != "float")
    require_memory(sum(leaf.byte_count for leaf in leaves) + 32 * max(wide, default=0), what)
    given = constraints or {}
    return [_leaf(leaf, given.get(index), seed, random) for index, leaf in indexed_leaves(shape)]


def _leaf(
    shape: ArrayShape, constraint: InputConstraint | None, seed: int, random: Generator
) -> Value:
    if shape.is_token:
        return None
    kind = shape.element_type
    sizes = tuple(
        _real_size(bound, seed) if axis in shape.dynamic else bound
        for axis, bound in enumerate(shape.dimensions)
    )
    if constraint and constraint.is_definite and len(sizes) > 1 and sizes[-1] == sizes[-2]:
        values = _definite(sizes, random)
    elif constraint and constraint.use == Use.IDENTITY:
        values = np.full(sizes, constraint.low)
    elif kind_of(kind) == "complex":
        values = random.standard_normal(sizes) + 1j * random.standard_normal(sizes)
        values *= constraint.scale if constraint else 1
    elif kind == "f8e8m0fnu":
        values = 2.0 ** random.integers(-2, 3, sizes)  # It holds only powers of two.
    elif kind_of(kind) == "float":
        return _floats(kind, sizes, constraint, random)
    else:
        values = _integers(kind, sizes, constraint, seed, random)
    return np.asarray(values).astype(dtype_of(kind))


def _floats(
    kind: str, sizes: tuple[int, ...], constraint: InputConstraint | None, random: Generator
) -> Array:
    """Draws piece by piece, since weights in 64 bits may not fit."""
    flat = np.empty(math.prod(sizes), dtype_of(kind))
    low, high = (constraint.low, constraint.high) if constraint else (-math.inf, math.inf)
    # An 8-bit type has too few exponents to be scaled.
    scale = constraint.scale if constraint and flat.itemsize > 1 else 1.0
    is_exact = constraint is not None and constraint.use < Use.DOMAIN
    for start in range(0, flat.size, _PIECE):
        deadlines.check()
        length = min(_PIECE, flat.size - start)
        if is_exact and high < math.inf:
            values = random.uniform(low, high, length)
        else:
            values = _normal(low, high, scale, length, random)
        if kind.endswith("fnu"):  # Those types have no sign.
            values = np.abs(values)
        flat[start : start + length] = values.astype(flat.dtype)
    if constraint and constraint.is_distinct and len(np.unique(widened(flat))) < flat.size:
        more = _normal(low, high, scale, min(_PIECE, 64 * flat.size) + flat.size, random)
        pool = np.unique(widened(more.astype(flat.dtype)))
        return np.asarray(pool[_distinct(len(pool), sizes, random)], flat.dtype)
    return flat.reshape(sizes)


def _normal(low: float, high: float, scale: float, length: int, random: Generator) -> Array:
    """Normal values, as far as a range allows. They keep clear of its ends, which may be poles."""
    margin = min(_MARGIN * scale, (high - low) / 10)
    low, high = low + margin, high - margin
    values = random.standard_normal(length) * scale
    if low > 0 or high < 0:
        values = low + np.abs(values) if low > 0 else high - np.abs(values)
    if (is_outside := (values < low) | (values > high)).any():
        ends = max(low, min(high, 0) - 3 * scale), min(high, max(low, 0) + 3 * scale)
        values[is_outside] = random.uniform(*ends, np.count_nonzero(is_outside))
    return values


def _distinct(room: int, sizes: tuple[int, ...], random: Generator) -> Array:
    """Numbers below `room` that all differ, or else that differ along each axis that allows it."""
    if (number := math.prod(sizes)) <= room:
        return random.choice(room, number, replace=False).reshape(sizes)
    steps = np.ix_(*(random.permutation(max(size, room))[:size] for size in sizes))
    return np.asarray(random.permutation(room)[sum(steps) % room])


def _integers(
    kind: str,
    sizes: tuple[int, ...],
    constraint: InputConstraint | None,
    seed: int,
    random: Generator,
) -> Array:
    least, most = integer_range(kind)
    # A divisor may be the count of a mask, which is no test if it is all true.
    if constraint is None or constraint.use >= (Use.DOMAIN if kind == "pred" else Use.SCALE):
        return random.integers(0, min(most, _LARGEST_INTEGER) + 1, sizes)
    wanted = math.prod(sizes) if constraint.is_distinct else 0
    low, high = _whole_range(constraint, least, most, max(wanted, _LARGEST_INTEGER))
    if constraint.bound is not None and low <= (size := _real_size(constraint.bound, seed)) <= high:
        return np.full(sizes, size)
    step, width = constraint.spacing, len(constraint.columns)
    if width and sizes[-1:] == (width,):
        rooms = [(min(max(x, low), most) - low) // step + 1 for x in constraint.columns]
        if constraint.is_distinct and math.prod(rooms) < 2**62:
            chosen = _distinct(math.prod(rooms), sizes[:-1], random)
            values = low + step * np.stack(np.unravel_index(chosen, rooms), -1)
        else:
            values = low + random.integers(0, rooms, sizes)
    else:
        # Where indices repeat, the result of a scatter may differ from run to run.
        room = (high - low) // step + 1
        if constraint.is_distinct or math.prod(sizes) <= room:
            values = low + step * _distinct(room, sizes, random)
        else:
            values = low + random.choice(room, sizes)
    if constraint.is_sorted and values.size:
        values = _sorted(values, width or 1, constraint.is_distinct)
    return values


def _sorted(values: Array, width: int, is_distinct: bool) -> Array:
    """Sorts index vectors. Where they repeat only between batches, each batch is sorted alone."""
    rows = values.reshape(-1, width)
    if is_distinct and width == 1 and len(np.unique(rows)) < len(rows):
        return np.sort(values, max(n for n, size in enumerate(values.shape) if size > 1))
    return np.asarray(rows[np.lexsort(rows.T[::-1])].reshape(values.shape))


def _whole_range(constraint: InputConstraint, least: int, most: int, many: int) -> tuple[int, int]:
    """The integers to draw from: within the type, and not below 0 unless they have to be.

    Where the range is open, or only a function's domain, so `many` are enough.
    """
    low, high = max(constraint.low, least), constraint.high
    if high == math.inf or (constraint.use >= Use.DOMAIN and high >= 1 + many):
        low = max(low, 1)
        high = min(high, math.ceil(min(low, most)) + many - 1)
    if low <= min(high, most):
        low, high = (
            max(math.ceil(low), 0 if high >= 0 else least),
            math.floor(min(high, most, 2**62)),
        )
        if low <= high:
            return max(low, high - many) if high < 0 else low, high
    return 0, min(most, _LARGEST_INTEGER)


def _definite(sizes: tuple[int, ...], random: Generator) -> Array:
    """A positive definite matrix: symmetric, and the diagonal outweighs the rest of its row."""
    half = random.random(sizes) / sizes[-1] / 2 if sizes[-1] else np.zeros(sizes)
    return np.asarray(half + half.mT + 2 * np.eye(sizes[-1]))


def _real_size(bound: int, seed: int) -> int:
    """A real size. Equal bounds get equal sizes, since they usually are the same dimension."""
    return int(np.random.default_rng([seed, bound]).integers(min(1, bound), bound + 1))
