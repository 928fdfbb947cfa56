"""Seeded values for a shape."""

import math
from collections.abc import Mapping

import numpy as np

from hlo_lab.backends.constraints.uses import Need
from hlo_lab.ir import deadlines
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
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
    needs: Mapping[tuple[int, ...], Need] | None = None,
) -> list[Value]:
    """The leaves of one value. Each `stream` gives other data for the same seed. `needs` is by the
    path to a leaf."""
    random = np.random.default_rng([seed, *stream])
    leaves = list(shape.leaves())
    # Values are drawn in a wide type and then narrowed.
    wide = (x.element_count for x in leaves if kind_of(x.element_type) != "float")
    require_memory(sum(leaf.byte_count for leaf in leaves) + 32 * max(wide, default=0), what)
    pairs = zip(leaves, map((needs or {}).get, _paths(shape)), strict=True)
    return [_leaf(leaf, need, seed, random) for leaf, need in pairs]


def _paths(shape: Shape) -> list[tuple[int, ...]]:
    if not isinstance(shape, TupleShape):
        return [() for _ in shape.leaves()]
    return [(n, *path) for n, each in enumerate(shape.elements) for path in _paths(each)]


def _leaf(shape: ArrayShape, need: Need | None, seed: int, random: np.random.Generator) -> Value:
    if shape.is_token:
        return None
    kind = shape.element_type
    sizes = tuple(
        _real_size(bound, seed) if axis in shape.dynamic else bound
        for axis, bound in enumerate(shape.dimensions)
    )
    if need and need.is_definite and sizes[1:] and sizes[-1] == sizes[-2]:
        values = _definite(sizes, random)
    elif kind_of(kind) == "complex":
        values = random.standard_normal(sizes) + 1j * random.standard_normal(sizes)
    elif kind == "f8e8m0fnu":
        values = 2.0 ** random.integers(-2, 3, sizes)  # It holds only powers of two.
    elif kind_of(kind) == "float":
        # Those that end in fnu have no sign.
        return _floats(kind, sizes, need, kind.endswith("fnu"), random)
    else:
        values = _integers(kind, sizes, need, seed, random)
    return np.asarray(values).astype(dtype_of(kind))


def _floats(
    kind: str,
    sizes: tuple[int, ...],
    need: Need | None,
    is_unsigned: bool,
    random: np.random.Generator,
) -> Array:
    """Piece by piece, since weights in 64 bits may not fit."""
    flat = np.empty(math.prod(sizes), dtype_of(kind))
    for start in range(0, flat.size, _PIECE):
        deadlines.check()
        length = min(_PIECE, flat.size - start)
        if need and need.high < math.inf:
            values = random.uniform(need.low, need.high, length)
        elif need or is_unsigned:
            values = np.abs(random.standard_normal(length)) + (need.low if need else 0)
        else:
            values = random.standard_normal(length)
        flat[start : start + length] = values.astype(flat.dtype)
    return flat.reshape(sizes)


def _integers(
    kind: str, sizes: tuple[int, ...], need: Need | None, seed: int, random: np.random.Generator
) -> Array:
    least, most = integer_range(kind)
    low, high = _whole_range(need, least, most)
    if need is None:
        return random.integers(low, high + 1, sizes)
    if need.bound is not None and low <= (size := _real_size(need.bound, seed)) <= high:
        return np.full(sizes, size)
    if need.columns and sizes[-1:] == (len(need.columns),):
        highs = [min(max(each, low), most) for each in need.columns]
        values = random.integers(low, np.add(highs, 1), sizes)
    else:
        # Where indices repeat, the result of a scatter may differ from run to run.
        number, room = math.prod(sizes), high - low + 1
        values = (low + random.choice(room, number, replace=number > room)).reshape(sizes)
    if need.is_sorted and values.size:
        rows = values.reshape(-1, len(need.columns) or 1)
        values = rows[np.lexsort(rows.T[::-1])].reshape(sizes)
    return values


def _whole_range(need: Need | None, least: int, most: int) -> tuple[int, int]:
    """Within the range of the type, and not below 0 unless it has to be."""
    if need is not None:
        low, high = math.ceil(need.low), need.high
        if high == math.inf:
            low = max(low, 1)
            high = low + _LARGEST_INTEGER - 1
        low, high = max(low, 0 if high >= 0 else least), min(math.floor(high), most, 2**62)
        if low <= high:
            return low, high
    return 0, min(most, _LARGEST_INTEGER)


def _definite(sizes: tuple[int, ...], random: np.random.Generator) -> Array:
    """Symmetric, with a diagonal that outweighs the rest of its row."""
    half = random.random(sizes) / sizes[-1] / 2 if sizes[-1] else np.zeros(sizes)
    return np.asarray(half + half.mT + 2 * np.eye(sizes[-1]))


def _real_size(bound: int, seed: int) -> int:
    """Equal bounds get equal sizes, since they usually stand for the same dimension."""
    return int(np.random.default_rng([seed, bound]).integers(min(1, bound), bound + 1))
