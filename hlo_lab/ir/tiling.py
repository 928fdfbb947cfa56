"""Where a layout puts each element in memory."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from hlo_lab.ir.shapes import ELEMENT_TYPES, UNBOUNDED, ArrayShape, Shape
from hlo_lab.values.dtypes import Array

_TILES = re.compile(r"T((?:\([\d,*]*+\))++)")
_TILE = re.compile(r"\(([\d,*]*)\)")
_ELEMENT_BITS = re.compile(r"E\((\d{1,4})\)")


def major_to_minor(shape: ArrayShape) -> tuple[int, ...]:
    return shape.layout.minor_to_major[::-1] if shape.layout else tuple(range(shape.rank))


def stored_count(shape: ArrayShape) -> int:
    """How many elements the buffer has room for, with what its tiles add."""
    sizes: Sequence[int] = [shape.dimensions[axis] for axis in major_to_minor(shape)]
    for merged, tile in tile_steps(shape):
        sizes = tiled_sizes(merged, tile)
    return math.prod(sizes)


def stored_bytes(shape: ArrayShape) -> int:
    stated = _ELEMENT_BITS.search(shape.layout.details) if shape.layout else None
    bits = int(stated[1]) if stated else max(ELEMENT_TYPES[shape.element_type].bits, 8)
    return -(-stored_count(shape) * bits // 8)


def bytes_of(shape: Shape, *, tiled: bool = True) -> int:
    """At the bounds. A leaf with no bound counts as nothing."""
    return sum(
        stored_bytes(x if tiled and has_sound_layout(x) else _untiled(x))
        for x in shape.leaves()
        if x.element_type in ELEMENT_TYPES and not x.is_token and UNBOUNDED not in x.dimensions
    )


def has_sound_layout(shape: ArrayShape) -> bool:
    return sorted(major_to_minor(shape)) == list(range(shape.rank))


def _untiled(shape: ArrayShape) -> ArrayShape:
    return ArrayShape(shape.element_type, shape.dimensions)


def to_memory(x: Array, shape: ArrayShape) -> Array:
    """The buffer as a vector. What the tiles add is 0."""
    x = x.transpose(major_to_minor(shape))
    for merged, tile in tile_steps(shape):
        whole, outer = tiled_sizes(merged, tile), len(merged) - len(tile)
        counts = whole[outer : len(merged)]
        grown = np.zeros(
            [*merged[:outer], *map(math.prod, zip(counts, tile, strict=True))], x.dtype
        )
        grown[tuple(map(slice, merged))] = x.reshape(merged)
        pairs = [size for pair in zip(counts, tile, strict=True) for size in pair]
        inner = range(outer, outer + len(pairs))
        x = grown.reshape(*merged[:outer], *pairs).transpose(
            *range(outer), *inner[::2], *inner[1::2]
        )
    return x.reshape(-1)


def from_memory(memory: Array, shape: ArrayShape) -> Array:
    if next(tile_steps(shape), None) is None:
        order = major_to_minor(shape)
        stored = memory[: shape.element_count].reshape([shape.dimensions[axis] for axis in order])
        return stored.transpose(np.argsort(order))
    numbers = to_memory(np.arange(1, shape.element_count + 1).reshape(shape.dimensions), shape)
    result = np.empty(shape.element_count + 1, memory.dtype)
    result[numbers] = memory[: len(numbers)]
    return result[1:].reshape(shape.dimensions)


def tile_steps(shape: ArrayShape) -> Iterator[tuple[list[int], list[int]]]:
    """For each tile, the sizes that it is laid over, and its own."""
    found = _TILES.search(shape.layout.details) if shape.layout else None
    sizes = [shape.dimensions[axis] for axis in major_to_minor(shape)]
    for text in _TILE.findall(found[1]) if found else ():
        entries = [each for each in text.split(",") if each]
        if entries and not entries[-1].isdecimal():  # Invalid: there is nothing to join.
            entries[-1] = "1"
        sizes = [1] * (len(entries) - len(sizes)) + sizes
        merged, tile, carried = sizes[: len(sizes) - len(entries)], [], 1
        for size, entry in zip(sizes[len(merged) :], entries, strict=True):
            carried *= size
            if entry.isdecimal():  # A `*` joins its dimension to the next.
                merged.append(carried)
                tile.append(max(int(entry[:18]), 1))
                carried = 1
        yield merged, tile
        sizes = tiled_sizes(merged, tile)


def tiled_sizes(sizes: Sequence[int], tile: Sequence[int]) -> list[int]:
    outer = len(sizes) - len(tile)
    counts = (-(-size // step) for size, step in zip(sizes[outer:], tile, strict=True))
    return [*sizes[:outer], *counts, *tile]
