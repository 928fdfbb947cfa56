"""The picture of a shape: its elements, and where each is in memory."""

import math
from dataclasses import replace

import numpy as np

from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Layout
from hlo_lab.ir.tiling import (
    first_tile,
    has_sound_layout,
    has_sound_tiles,
    major_to_minor,
    stored_count,
    tile_steps,
    to_memory,
)
from hlo_lab.tools.explain.pictures import (
    MOST_CELLS,
    Cell,
    Grid,
    Index,
    Picture,
    bracketed,
    grid,
    is_comfortable,
    plane,
)
from hlo_lab.tools.explain.scaled_down import small_sizes

_MOST_DIMENSIONS = 12
_WIDEST_ROW = 16


def _in_whole_tiles(x: ArrayShape) -> list[int]:
    """The sizes, up to whole outer tiles. What inner tiles add has no place in the array's grid."""
    tile = first_tile(x)
    return [size + -size % tile.get(axis, 1) for axis, size in enumerate(x.dimensions)]


def layout_picture(real: ArrayShape) -> Picture | None:
    """Draws an array beside its buffer. None if the layout is not valid or cannot be drawn."""
    is_sized = 0 < real.rank <= _MOST_DIMENSIONS and not {0, UNBOUNDED} & set(real.dimensions)
    if (
        not (is_sized and has_sound_layout(real) and has_sound_tiles(real))
        or (x := _drawable(real)) is None
    ):
        return None
    sizes, notes = _in_whole_tiles(x), []
    used = [n - max(n // 3, 1) if axis in x.dynamic else n for axis, n in enumerate(x.dimensions)]
    if x is not real:
        notes.append(f"It is too large to draw. This is exact for a scaled-down example, `{x}`.")
    if x.dynamic:
        notes.append(f"As a sample, its real size is {' × '.join(map(str, used))}.")
    places, tile = list(np.ndindex(*sizes)), next(tile_steps(x), ((), []))[1]
    keys = np.arange(len(places)).reshape(sizes)
    memory = (to_memory(keys + 1, replace(x, dimensions=tuple(sizes))) - 1).tolist()
    offsets = {key: offset for offset, key in enumerate(memory)}
    long = (sizes[axis] for axis in reversed(major_to_minor(x)) if sizes[axis] > 1)
    run = math.prod(tile) if tile else next(long, 1)

    def cell(index: Index) -> Cell:
        key = int(keys[index])
        tip, offset = bracketed(index), offsets[key]
        is_real, is_inside = (all(map(int.__lt__, index, y)) for y in (used, x.dimensions))
        text = str(np.ravel_multi_index(index, x.dimensions)) if is_real else ""
        what = "" if is_real else "past the real size, " if is_inside else "padding of a tile, "
        says = f"{tip} is {what}at offset {offset} in memory"
        hue = offset // run if is_inside else None
        return Cell(key, text, tip, hue, (len(places) + offset,), says, not is_real)

    def stored(offset: int, key: int) -> Cell:
        own, tip = len(places) + offset, f"offset {offset}"
        if key < 0:
            return Cell(own, tip=tip, is_padding=True)
        return replace(cell(places[key]), key=own, tip=tip, lights=(key,), says="")

    width = _WIDEST_ROW // run * run or _WIDEST_ROW
    line = plane("", [stored(*pair) for pair in enumerate(memory)], width)
    notes.append(f"A colour is one {'tile' if tile else 'run of the fastest dimension'}.")
    if len(memory) > math.prod(used):
        notes.append("Padding is hatched.")
    grids = grid(str(x), sizes, cell), Grid("memory, from offset 0", (line,))
    return Picture(grids, int(keys[tuple(size // 2 for size in used)]), tuple(notes))


def _drawable(real: ArrayShape) -> ArrayShape | None:
    for x in (real, *(_scaled_down(real, most) for most in (6, 5, 4, 3, 2))):
        if is_comfortable(_in_whole_tiles(x)) and stored_count(x) <= 128:
            return x
    return x if stored_count(x) <= MOST_CELLS else None


def _scaled_down(real: ArrayShape, most: int) -> ArrayShape:
    """A smaller shape, in which just the same dimensions end in a part of a tile."""
    tiles = [tile for _, tile in tile_steps(real)]
    tile = first_tile(real)
    if tiles and not tile:
        return real
    rising = sorted({size for tile in tiles for size in tile} - {1})
    scale = {1: 1} | {x: min(x, 2 << (n + (len(rising) == 1)), 8) for n, x in enumerate(rising)}
    small = small_sizes((n for axis, n in enumerate(real.dimensions) if axis not in tile), most)
    sizes = []
    for axis, size in enumerate(real.dimensions):
        if axis in tile:
            whole, rest = divmod(size, tile[axis])
            step = scale[tile[axis]]
            part = min(math.ceil(rest * step / tile[axis]), step - 1)
            sizes.append(min(whole, 1 if rest or most == 2 else 2) * step + part)
        else:
            sizes.append(min(small[size], 2) if tile else small[size])
    written = "".join(f"({','.join(str(scale[size]) for size in tile)})" for tile in tiles)
    layout = real.layout and Layout(real.layout.minor_to_major, written and f"T{written}")
    return replace(real, dimensions=tuple(sizes), layout=layout)
