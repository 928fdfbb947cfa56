"""Generates seeded values for a shape, within its input constraints."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from hlo_lab.backends.constraints import InputConstraint
from hlo_lab.ir import deadlines
from hlo_lab.ir.shapes import ArrayShape, Shape, kind_of
from hlo_lab.ir.tuple_tree import indexed_leaves
from hlo_lab.values.dtypes import Array, Value, dtype_of, integer_range
from hlo_lab.values.memory import require_memory

# An integer whose use is not known may still be an index or a count, so it is kept small.
_LARGEST_INTEGER = 3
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
    elif kind_of(kind) == "complex":
        values = random.standard_normal(sizes) + 1j * random.standard_normal(sizes)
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
    for start in range(0, flat.size, _PIECE):
        deadlines.check()
        length = min(_PIECE, flat.size - start)
        if constraint and constraint.high < math.inf:
            values = random.uniform(constraint.low, constraint.high, length)
        elif constraint or kind.endswith("fnu"):  # Those types have no sign.
            values = np.abs(random.standard_normal(length)) + (constraint.low if constraint else 0)
        else:
            values = random.standard_normal(length)
        flat[start : start + length] = values.astype(flat.dtype)
    return flat.reshape(sizes)


def _integers(
    kind: str,
    sizes: tuple[int, ...],
    constraint: InputConstraint | None,
    seed: int,
    random: Generator,
) -> Array:
    least, most = integer_range(kind)
    low, high = _whole_range(constraint, least, most)
    if constraint is None:
        return random.integers(low, high + 1, sizes)
    if constraint.bound is not None and low <= (size := _real_size(constraint.bound, seed)) <= high:
        return np.full(sizes, size)
    if constraint.columns and sizes[-1:] == (len(constraint.columns),):
        highs = [min(max(column, low), most) for column in constraint.columns]
        values = random.integers(low, np.add(highs, 1), sizes)
    else:
        # Where indices repeat, the result of a scatter may differ from run to run.
        number, room = math.prod(sizes), high - low + 1
        values = (low + random.choice(room, number, replace=number > room)).reshape(sizes)
    if constraint.is_sorted and values.size:
        rows = values.reshape(-1, len(constraint.columns) or 1)
        values = rows[np.lexsort(rows.T[::-1])].reshape(sizes)
    return values


def _whole_range(constraint: InputConstraint | None, least: int, most: int) -> tuple[int, int]:
    """The integers to draw from: within the type, and not below 0 unless they have to be."""
    if constraint is not None:
        low, high = math.ceil(constraint.low), constraint.high
        if high == math.inf:
            low = max(low, 1)
            high = low + _LARGEST_INTEGER - 1
        low, high = max(low, 0 if high >= 0 else least), min(math.floor(high), most, 2**62)
        if low <= high:
            return low, high
    return 0, min(most, _LARGEST_INTEGER)


def _definite(sizes: tuple[int, ...], random: Generator) -> Array:
    """A positive definite matrix: symmetric, and the diagonal outweighs the rest of its row."""
    half = random.random(sizes) / sizes[-1] / 2 if sizes[-1] else np.zeros(sizes)
    return np.asarray(half + half.mT + 2 * np.eye(sizes[-1]))


def _real_size(bound: int, seed: int) -> int:
    """A real size. Equal bounds get equal sizes, since they usually are the same dimension."""
    return int(np.random.default_rng([seed, bound]).integers(min(1, bound), bound + 1))
