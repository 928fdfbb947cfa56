"""A picture: arrays as grids of cells, in which pointing at one cell lights others."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

Index = tuple[int, ...]

MOST_CELLS = 512
"""In one array. `is_comfortable` is the aim, and this the limit."""


@dataclass(frozen=True)
class Cell:
    """One element of a drawn array, or one piece or device of a sharding."""

    key: int
    """Its number within the picture."""
    text: str = ""
    tip: str = ""
    hue: int | None = None
    lights: tuple[int, ...] = ()
    says: str = ""
    """Shown while it is pointed at. A cell that says something can also be chosen."""
    is_padding: bool = False
    detail: str = ""
    """A second line, which makes the cell a large one."""


@dataclass(frozen=True)
class Plane:
    """A two-dimensional slice of a drawn array."""

    label: str
    rows: tuple[tuple[Cell, ...], ...]


@dataclass(frozen=True)
class Grid:
    """One drawn array."""

    title: str
    planes: tuple[Plane, ...]


@dataclass(frozen=True)
class Picture:
    """Arrays side by side, of which the last follows from the others."""

    grids: tuple[Grid, ...]
    chosen: int
    """The key of the cell that is pointed at to begin with."""
    notes: tuple[str, ...] = ()

    @property
    def cells(self) -> list[Cell]:
        """The cells of all its grids."""
        return [
            x for grid in self.grids for plane in grid.planes for row in plane.rows for x in row
        ]

    def lit_by(self) -> dict[int, list[int]]:
        """For each cell's key, the keys of the cells that light it, its own among them."""
        sources = defaultdict(list)
        for cell in self.cells:
            for key in (cell.key, *cell.lights):
                sources[key].append(cell.key)
        return sources


def is_comfortable(sizes: Sequence[int], most: int = 128) -> bool:
    """Whether an array can be taken in at a glance."""
    planes = math.prod([size for size in sizes if size > 1][:-2])
    return math.prod(sizes) <= most and max(sizes, default=1) <= 24 and planes <= 12


def grid(
    title: str, sizes: Sequence[int], cell: Callable[[Index], Cell], flat: Sequence[int] = ()
) -> Grid:
    """Draws an array. `flat` has the axes to draw as rows and columns, if not the last two."""
    axes = range(len(sizes))
    long = [axis for axis in axes if sizes[axis] > 1 or len(sizes) <= 2]
    flat = list(flat or long)[-2:]
    planes = []
    for corner in np.ndindex(*(1 if axis in flat else sizes[axis] for axis in axes)):
        cells = []
        for within in np.ndindex(*(sizes[axis] for axis in flat)):
            index = dict(enumerate(corner)) | dict(zip(flat, within, strict=True))
            cells.append(cell(tuple(index.values())))
        label = bracketed(":" if axis in flat else corner[axis] for axis in axes)
        planes.append(plane(label if len(sizes) > 2 else "", cells, sizes[flat[-1]] if flat else 1))
    return Grid(title, tuple(planes))


def plane(label: str, cells: Sequence[Cell], width: int) -> Plane:
    """Breaks cells into rows of `width`."""
    return Plane(label, tuple(tuple(cells[n : n + width]) for n in range(0, len(cells), width)))


def bracketed(entries: Iterable[object]) -> str:
    """Writes an index, as in `[0, 2:4]`."""
    return f"[{', '.join(map(str, entries))}]"
