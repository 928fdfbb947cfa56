"""How far apart two arrays are, and which of their elements stand for each other.

One array may be the other reshaped or transposed, or be a block or a shard of it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from hlo_lab.ops.numerics import native
from hlo_lab.values.dtypes import Array

_SAMPLE = 64
_MOST_LAYOUTS = 48
_MOST_TRIES = 2_000
_MASKED = -1e4
"""To tell a layout, all masks are alike: this number, -1e30 or minus infinity."""
_SCALED = 0.05
"""What it costs a layout if the values fit only after they are scaled."""


class Alignment(NamedTuple):
    """Flat positions in two arrays that stand for each other. None is all, in order."""

    first: Array | None = None
    second: Array | None = None


def numbers(x: Array, positions: Array | None = None) -> Array:
    """The elements at some flat positions, in float64 or complex128."""
    picked = x.reshape(-1) if positions is None else x.flat[positions]
    return np.asarray(native(picked), np.complex128 if x.dtype.kind == "c" else np.float64)


def sample(x: Array) -> Array:
    """Some elements from all over an array."""
    return numbers(x, _spread(x.size))


@lru_cache(maxsize=256)
def _spread(size: int) -> Array:
    if size <= _SAMPLE:
        return np.arange(size)
    return np.random.default_rng(0).integers(0, size, _SAMPLE)


@np.errstate(all="ignore")
def distance(a: Array, b: Array) -> float:
    """The root mean square of the relative differences of two flat arrays: from 0 to 2.

    A NaN or an infinity on one side counts for much, however few elements have one.
    """
    if not a.size or np.array_equal(a, b):
        return 0.0
    least = 0.0 if np.array_equal(np.isfinite(a), np.isfinite(b)) else 0.5
    return max(float(_distances(a, b)), least)


def _distances(a: Array, b: Array) -> Array:
    """Along the last axis, which is all that `a` has.

    Small elements count at the size of ordinary ones, and a mask of -1e30 hides nothing.
    """
    floor = _ordinary_size(a) or _ordinary_size(b.reshape(-1))
    relative = np.abs(a - b) / (np.maximum(np.abs(a), np.abs(b)) + floor)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    relative = np.where(is_same, 0.0, np.where(np.isfinite(relative), relative, 1.0))
    return np.asarray(np.sqrt(np.mean(relative**2, axis=-1)))


def _ordinary_size(x: Array) -> float:
    sizes = np.sort(np.abs(x[_spread(x.size)]))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    return float(sizes[sizes.size // 4]) if sizes.size > 1 else 0.0


@np.errstate(all="ignore")
def factor(a: Array, b: Array, within: float) -> float | None:
    """The number by which `b` is to be multiplied to give `a`, if there is one."""
    ratios = (a / b)[np.isfinite(a / b)]
    if np.unique(b).size < 3 or not ratios.size or ratios.dtype.kind == "c":
        return None
    ratio = float(np.median(ratios))
    return ratio if ratio and distance(a, b * ratio) <= within else None


def align(a: Array, b: Array) -> tuple[Alignment, float] | None:
    """The likeliest alignment, and a score for it from a sample: 0 is best. None if none fits."""
    if a.size > b.size:
        found = align(b, a)
        return found and (Alignment(*found[0][::-1]), found[1])
    if not a.size or b.size % a.size or (a.size == 1 and b.size > 1):
        return None
    probe, picks = sample(a), _spread(a.size)
    best: tuple[float, _Layout, int] | None = None
    for layout in _layouts(_squeezed(a), _squeezed(b)):
        positions = layout.starts()[:, None] + layout.offsets(picks)
        scores = _scores(probe, numbers(b, positions))
        tile = int(np.argmin(scores))
        # Among layouts that all fit badly, the plainest is the likeliest.
        if best is None or scores[tile] < best[0] * 0.6:
            best = float(scores[tile]), layout, tile
        if best[0] < 1e-6:
            break
    assert best
    score, layout, tile = best
    if a.size == b.size and layout.strides == (1,):
        return Alignment(), score
    return Alignment(None, layout.starts()[tile] + layout.offsets(np.arange(a.size))), score


@np.errstate(all="ignore")
def _scores(probe: Array, tiles: Array) -> Array:
    if "c" not in (probe.dtype.kind, tiles.dtype.kind):
        probe, tiles = np.maximum(probe, _MASKED), np.maximum(tiles, _MASKED)
    scores = _distances(probe, tiles)
    if probe.size < 8 or scores.min() < _SCALED:
        return scores
    ratios = np.median(np.abs(probe)) / np.median(np.abs(tiles), axis=-1, keepdims=True)
    return np.minimum(scores, _SCALED + _distances(probe, tiles * ratios))


class _Layout(NamedTuple):
    """A way to cut an array into tiles, in flat positions."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """With `sizes`, those of one tile."""
    grid: tuple[tuple[int, int], ...]
    """For each axis of the array, the number of tiles and the stride from one to the next."""

    def starts(self) -> Array:
        starts = np.zeros(1, np.int64)
        for tiles, stride in self.grid:
            starts = (starts[:, None] + np.arange(tiles) * stride).reshape(-1)
        return starts

    def offsets(self, elements: Array) -> Array:
        indices = np.unravel_index(elements, self.sizes)
        return np.asarray(sum(x * stride for x, stride in zip(indices, self.strides, strict=True)))


def _squeezed(x: Array) -> tuple[int, ...]:
    return tuple(size for size in x.shape if size != 1)


@lru_cache(maxsize=1024)
def _layouts(small: tuple[int, ...], large: tuple[int, ...]) -> Sequence[_Layout]:
    size = math.prod(small)
    flat = _Layout((size,), (1,), ((math.prod(large) // size, size),))
    return [flat, *islice(_tilings(small, large), _MOST_LAYOUTS)]


def _tilings(small: tuple[int, ...], large: tuple[int, ...]) -> Iterator[_Layout]:
    """One for each way to lay the small array's axes along some of the large one's."""
    strides = [math.prod(large[axis + 1 :]) for axis in range(len(large))]
    for axes in islice(permutations(range(len(large)), len(small)), _MOST_TRIES) if small else ():
        tile = dict(zip(axes, small, strict=True))
        if all(large[axis] % size == 0 for axis, size in tile.items()):
            grid = tuple(
                (size // tile.get(axis, 1), strides[axis] * tile.get(axis, 1))
                for axis, size in enumerate(large)
            )
            yield _Layout(small, tuple(strides[axis] for axis in axes), grid)
