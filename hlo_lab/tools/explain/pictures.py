"""A picture: arrays as grids of cells, in which pointing at one cell lights others."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

Index = tuple[int, ...]

MOST_CELLS = 512
"""In one array. `is_comfortable` is the aim, and this the limit."""


@dataclass(frozen=True)
class Cell:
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
    label: str
    rows: tuple[tuple[Cell, ...], ...]


@dataclass(frozen=True)
class Grid:
    title: str
    planes: tuple[Plane, ...]


@dataclass(frozen=True)
class Picture:
    """The last grid follows from the others."""

    grids: tuple[Grid, ...]
    chosen: int
    """The key of the cell that is pointed at to begin with."""
    notes: tuple[str, ...] = ()

    @property
    def cells(self) -> list[Cell]:
        return [
            x for grid in self.grids for plane in grid.planes for row in plane.rows for x in row
        ]


def is_comfortable(sizes: Sequence[int], most: int = 128) -> bool:
    """Whether an array can be taken in at a glance."""
    planes = math.prod([size for size in sizes if size > 1][:-2])
    return math.prod(sizes) <= most and max(sizes, default=1) <= 24 and planes <= 12


def grid(
    title: str, sizes: Sequence[int], cell: Callable[[Index], Cell], flat: Sequence[int] = ()
) -> Grid:
    """`flat` has the axes to draw as rows and columns, if not the last two."""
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
        planes.append(plane(label if sizes[2:] else "", cells, sizes[flat[-1]] if flat else 1))
    return Grid(title, tuple(planes))


def plane(label: str, cells: Sequence[Cell], width: int) -> Plane:
    return Plane(label, tuple(tuple(cells[n : n + width]) for n in range(0, len(cells), width)))


def bracketed(entries: Iterable[object]) -> str:
    return f"[{', '.join(map(str, entries))}]"
