"""A sharding: which device holds which part of an array."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from hlo_lab.ir.attributes import COMMENT, braced, split_commas
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape
from hlo_lab.ir.shardings import Sharding, leaf_shardings, sharding_fault, shardings
from hlo_lab.ir.tuple_tree import indexed_leaves
from hlo_lab.ir.wording import byte_size, count, listing, shorten
from hlo_lab.tools.explain.pictures import Cell, Grid, Index, Picture, bracketed, grid, plane
from hlo_lab.tools.explain.result import Explanation, Section, Table
from hlo_lab.tools.explain.shapes import MOST_LEAVES
from hlo_lab.values.dtypes import Array

_COLUMNS = ("position", "device", "piece", "start", "stop")
_MOST_DEVICES = 2**20
_MOST_DIMENSIONS = 30
_MOST_DRAWN = 128
_UNCUT = {
    "replicated": "Every device holds the whole array.",
    "manual": "Each device holds an array of its own, of this shape. The program divides the work "
    "itself, as inside `shard_map`, and XLA leaves it alone.",
    "unknown": "It is left open, for XLA to choose.",
    "unreduced": "Every device holds a partial sum of the whole shape. The array is their total.",
}
_SUBGROUPS = {
    "replicated": "Each piece is copied to {} devices.",
    "manual": "The program itself divides the work {} ways, as `shard_map` does: devices that "
    "differ in that way hold different arrays, each of this shape.",
    "unreduced": "Each piece is the total of partial sums on {} devices.",
}


@dataclass(frozen=True)
class _Placement:
    """One array on its devices."""

    position: tuple[int, ...]
    text: str
    sharding: Sharding
    shape: ArrayShape | None

    @cached_property
    def tiles(self) -> tuple[int, ...]:
        if self.sharding.is_split or not self.shape:
            return self.sharding.tiles
        return (1,) * self.shape.rank

    @cached_property
    def holders(self) -> Array | None:
        """For each piece, its devices along a last axis."""
        devices = self.sharding.devices
        if self.sharding.device is not None:
            return np.full((*self.tiles, 1), self.sharding.device)
        if (
            devices is None
            or not 0 < devices.count <= _MOST_DEVICES
            or len(self.tiles) > _MOST_DIMENSIONS
        ):
            return None
        return devices.listed().reshape(*self.tiles, -1)

    def devices(self, piece: Index) -> list[int]:
        return [] if self.holders is None else self.holders[piece].tolist()

    @property
    def steps(self) -> list[int]:
        """The size of a piece. The last may be partly padding."""
        sizes = self.shape.dimensions if self.shape else self.tiles
        return [-(-size // pieces) for size, pieces in zip(sizes, self.tiles, strict=True)]

    def as_whole(self) -> "_Placement":
        if self.shape is None:
            return self
        sizes = tuple(map(math.prod, zip(self.shape.dimensions, self.tiles, strict=True)))
        return replace(self, shape=replace(self.shape, dimensions=sizes))

    def corner(self, piece: Index, beyond: int = 0) -> Index | None:
        if self.shape is None:
            return None
        rows = zip(piece, self.steps, self.shape.dimensions, strict=True)
        return tuple(min((n + beyond) * step, size) for n, step, size in rows)

    def part(self, piece: Index) -> str:
        start, stop = self.corner(piece), self.corner(piece, 1)
        if start is None or stop is None:
            return f"piece {bracketed(piece)}"
        return bracketed(f"{a}:{b}" for a, b in zip(start, stop, strict=True))


def explain_sharding(text: str, shape: Shape | None) -> Explanation:
    """Explains a sharding, for the whole array of this shape if one is given."""

    def rows() -> Iterator[tuple[object, ...]]:
        for placed in _placements(text, shape):
            for piece in np.ndindex(placed.tiles) if placed.holders is not None else ():
                box = placed.corner(piece), placed.corner(piece, 1)
                yield from ((placed.position, n, piece, *box) for n in placed.devices(piece))

    sections = sharding_sections(text, shape)
    return Explanation(shorten(text, 200), tuple(sections), Table(_COLUMNS, rows))


def sharding_sections(text: str, shape: Shape | None, *, is_local: bool = False) -> list[Section]:
    """A section for a sharding, or for each of the first leaves of a tuple's.

    `is_local` says that the shape is of one piece, as it is once XLA has partitioned a module.
    """
    placements = [x.as_whole() if is_local else x for x in _placements(text, shape)]
    if len(placements) == 1 and not placements[0].position:
        return [_section(placements[0])]
    words = f"It is for a tuple of {count(len(placements), 'array')}."
    if len(placements) > MOST_LEAVES:
        words += f" The first {MOST_LEAVES} follow."
    parts = (
        replace(_section(x), heading=f"Element {braced(x.position)}", code=x.text, is_aside=n > 0)
        for n, x in enumerate(placements[:MOST_LEAVES])
    )
    return [Section(words=(words,)), *parts]


def _placements(text: str, shape: Shape | None) -> list[_Placement]:
    if (found := shardings(text)) is None:
        raise HloLabError(
            f"Cannot read the sharding {shorten(text, 100)}. "
            "It would be like {devices=[2,1]<=[2]} or {replicated}."
        )
    leaves = leaf_shardings(text)
    texts = [text]
    if not isinstance(found, Sharding):
        texts = split_commas(re.sub(COMMENT, "", text).strip()[1:-1])
    places: list[tuple[tuple[int, ...], ArrayShape | None]]
    if shape is None:
        places = [(() if isinstance(found, Sharding) else (n,), None) for n in range(len(leaves))]
        pairs = zip(texts, leaves, strict=True)
        faults = (sharding_fault(x, ArrayShape("f32", y.tiles)) for x, y in pairs)
    else:
        places, faults = [*indexed_leaves(shape)], (x for x in [sharding_fault(text, shape)])
    if fault := next(filter(None, faults), None):
        raise HloLabError(f"This is not valid: the value {fault}.")
    if isinstance(found, Sharding):
        texts, leaves = texts * len(places), leaves * len(places)
    if len(leaves) != len(places):  # An empty tuple had a sharding of its own.
        places = [((n,), None) for n in range(len(leaves))]
    return [
        _Placement(
            at, own, sharding, None if not x or x.is_token or UNBOUNDED in x.dimensions else x
        )
        for own, sharding, (at, x) in zip(texts, leaves, places, strict=True)
    ]


def _section(placed: _Placement) -> Section:
    if placed.sharding.device is not None:
        return Section(words=(f"Device {placed.sharding.device} alone holds it.",))
    if placed.sharding.devices is None:
        return Section(words=(_UNCUT.get(placed.sharding.kind, _UNCUT["replicated"]),))
    words = [" ".join(_cuts(placed))]
    if placed.holders is None:
        return Section(words=(*words, "There are too many devices to list."))
    pieces = list(islice(np.ndindex(placed.tiles), 4))
    more = ", and so on" if math.prod(placed.tiles) > len(pieces) else ""
    words.append(f"{'. '.join(_holding(placed, x) for x in pieces)}{more}.")
    return Section(words=tuple(words), picture=_picture(placed))


def _cuts(placed: _Placement) -> Iterator[str]:
    shape, devices = placed.shape, placed.sharding.devices
    cuts = [f"dimension {axis} into {n:,}" for axis, n in enumerate(placed.tiles) if n > 1]
    array = f"`{shape.text(layout=False)}`" if shape else "the array"
    how = f"cutting {' and '.join(cuts)}" if cuts else "without cutting it"
    yield f"It spreads {array} over {count(devices.count if devices else 1, 'device')}, {how}."
    for kind, size in placed.sharding.subgroups:
        if size > 1:
            yield _SUBGROUPS.get(kind, "Each piece is on {} devices.").format(f"{size:,}")
    if shape:
        piece = ArrayShape(shape.element_type, tuple(placed.steps))
        yield f"Each device holds `{piece}`, which is {byte_size(piece.byte_count)}."
        for axis, (size, pieces) in enumerate(zip(shape.dimensions, placed.tiles, strict=True)):
            if size % pieces:
                padded = f"{size:,} to {size + -size % pieces:,}"
                yield f"Dimension {axis} does not divide evenly, and is padded from {padded}."


def _holding(placed: _Placement, piece: Index) -> str:
    devices = placed.devices(piece)
    if len(devices) == 1:
        return f"Device {devices[0]} holds {placed.part(piece)}"
    more = f" and {len(devices) - 8:,} more" if len(devices) > 8 else ""
    return f"Devices {listing([*map(str, devices[:8])])}{more} hold {placed.part(piece)}"


def _picture(placed: _Placement) -> Picture:
    shown = [min(pieces, 16) for pieces in placed.tiles]
    while math.prod(shown) > _MOST_DRAWN:
        shown[shown.index(max(shown))] //= 2
    numbers = {piece: n for n, piece in enumerate(np.ndindex(*shown))}
    held = sorted((device, piece) for piece in numbers for device in placed.devices(piece))
    keys = {device: len(numbers) + n for n, (device, _) in enumerate(held[:_MOST_DRAWN])}

    is_roomy = len(numbers) <= 32 and max(shown, default=1) <= 8

    def cell(piece: Index) -> Cell:
        devices, number = placed.devices(piece), numbers[piece]
        text = ",".join(map(str, devices)) if len(devices) <= 4 else f"{devices[0]},{devices[1]},…"
        lights = tuple(keys[device] for device in devices if device in keys)
        part, says = placed.part(piece), _holding(placed, piece)
        return Cell(number, text, part, number, lights, says, detail=part if is_roomy else "")

    devices = [
        Cell(keys[device], str(device), placed.part(piece), numbers[piece], (numbers[piece],))
        for device, piece in held[:_MOST_DRAWN]
    ]
    notes = []
    if tuple(shown) != placed.tiles:
        notes.append(f"This is a corner: the first {' × '.join(map(str, shown))} pieces.")
    if len(held) > len(devices):
        notes.append(f"The first {len(devices)} of their devices are drawn.")
    array = placed.shape.text(layout=False) if placed.shape else "the array"
    title, width = f"{array}: the devices of each piece", 16 if len(held) > 32 else 8
    grids = grid(title, shown, cell), Grid("devices", (plane("", devices, width),))
    return Picture(grids, 0, tuple(notes))
