"""The one reader of shardings and meshes, and the check that a sharding fits a shape.

Devices are written as a list, an iota, or a mesh with named axes. A few characters can stand for
millions of them, so they are counted first and listed on demand. `numbers`, `Devices` and `Mesh`
raise ValueError for text that they cannot read.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from hlo_lab.ir.attributes import COMMENT, Ints, integers, split_commas
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.wording import count, shorten

if TYPE_CHECKING:
    from numpy.typing import NDArray


_NAME = r""""[^"]*+"|'[^']*+'|\b\w++"""
_IOTA = re.compile(r"\[([\d,\s]*+)\](?:\s*+T\(([\d,\s]*+)\))?")
_SIZED_AXIS = re.compile(rf"({_NAME})\s*+=\s*+(\d{{1,18}})")
_AXIS = re.compile(rf"({_NAME})(?::\((\d{{1,18}})\)(\d{{1,18}}))?")
_MESH = re.compile(
    r"""mesh<?\[((?:"[^"]*+"|'[^']*+'|[^\]\['"])*+)\]"""
    r"(?:,\s*+device_ids=(?:\(((?:[^()]|\([^()]*+\))*+)\)|\[([^\]]*+)\]))?>?"
)


def numbers(text: str) -> Ints:
    """Reads `0,2,1`."""
    return integers(f"{{{text}}}")


@dataclass(frozen=True)
class Devices:
    """A sequence of device numbers, which `listed()` gives as a vector."""

    count: int
    listed: Callable[[], NDArray[Any]]
    written: Ints = ()
    """The numbers, if the text spells them out."""

    @classmethod
    def of(cls, written: Ints) -> Self:
        """The devices with these numbers."""
        return cls(len(written), lambda: _vector(written), written)

    @classmethod
    def parse(cls, text: str) -> Self:
        """`0,2,1,3`, or the same as `[2,2]T(1,0)`: count up, reshape, transpose."""
        if not (match := _IOTA.fullmatch(text.strip())):
            return cls.of(numbers(text))
        sizes = numbers(match[1])
        order = numbers(match[2]) if match[2] else tuple(range(len(sizes)))
        if sorted(order) != list(range(len(sizes))) or len(sizes) > 32:
            raise ValueError("a T(…) that lists each dimension once")
        return cls(math.prod(sizes), lambda: _iota(sizes).transpose(order).ravel())


def _vector(written: Ints) -> NDArray[Any]:
    import numpy as np

    return np.array(written, np.int64)


def _iota(sizes: Ints) -> NDArray[Any]:
    import numpy as np

    return np.arange(math.prod(sizes)).reshape(sizes)


class Axis(NamedTuple):
    """An axis of a mesh, or with `'x':(before)size` one factor of it."""

    name: str
    before: int
    size: int


@dataclass(frozen=True)
class Mesh:
    """Devices in a grid with named axes."""

    sizes: Mapping[str, int]
    devices: Devices

    @classmethod
    def read(cls, text: str) -> tuple[Self, str]:
        """The mesh that the text starts with, in XLA's spelling or Shardy's, and what follows."""
        if not (match := _MESH.match(text)):
            raise ValueError("a mesh such as mesh['x'=2]")
        sizes = {name.strip("\"'"): int(size) for name, size in _SIZED_AXIS.findall(match[1])}
        total = math.prod(sizes.values())
        devices = Devices.parse(match[2] or match[3] or f"[{total}]")
        if not 0 < total == devices.count:
            raise ValueError("a mesh with one device for each place")
        return cls(sizes, devices), text[match.end() :]

    def axes(self, text: str) -> list[Axis]:
        """The axes in `{'x', 'y':(1)2, ?}`."""
        found = []
        for quoted, before, size in _AXIS.findall(text.partition("{")[2].rpartition("}")[0]):
            whole = self.sizes.get(name := quoted.strip("\"'"), 0)
            axis = Axis(name, int(before or 1), int(size or whole))
            if not whole or not axis.before * axis.size or whole % (axis.before * axis.size):
                raise ValueError("a list of axes that the mesh has")
            found.append(axis)
        if self.devices.count % span(found) or len(set(found)) < len(found):
            raise ValueError("a list of distinct axes")
        return found

    def split(self, text: str) -> tuple[list[list[Axis]], dict[str, str]]:
        """Reads `, [{'x'}, {}], manual={'y'}`: the axes that split each dimension, and the rest."""
        parts = split_commas(text)
        dimensions = next((split_commas(x[1:-1]) for x in parts if x.startswith("[")), [])
        rest = dict(x.partition("=")[::2] for x in parts if not x.startswith("["))
        return [self.axes(axes) for axes in dimensions], rest

    def arranged(self, groups: Sequence[Sequence[Axis]]) -> NDArray[Any]:
        """The devices, with a dimension for each group of axes and a last one for all others."""
        import numpy as np

        places = np.arange(self.devices.count)
        names, sizes, key = list(self.sizes), list(self.sizes.values()), np.zeros_like(places)
        for axis in (axis for group in groups for axis in group):
            stride = math.prod(sizes[names.index(axis.name) :]) // (axis.before * axis.size)
            key = key * axis.size + places // stride % axis.size
        ordered = self.devices.listed()[np.argsort(key, kind="stable")]
        return ordered.reshape(*map(span, groups), -1)


def span(axes: Sequence[Axis]) -> int:
    """How many devices the axes have together."""
    return math.prod(axis.size for axis in axes)


_UNTILED = re.compile(r"(replicated|manual|unknown|unreduced|maximal)\b(?:\s*+device=(\d{1,18}))?")
_MAXIMAL_MESH = re.compile(r"maximal_mesh\[device_id=(\d{1,18})\]")
_MOST_COMPARED = 2**20
_TILED = re.compile(
    r"\bdevices=\[([\d,\s]++)\]\s*+(?:<=\s*+(\[[^\]]*+\](?:T\([^)]*+\))?)|([\d,\s]++))"
)
_SUBGROUPS = re.compile(r"last_tile_dims=\{([^{}]*+)\}")


@dataclass(frozen=True)
class Sharding:
    """How one array is placed on devices. It has either a `kind`, or `tiles` and `devices`."""

    tiles: Ints = ()
    """How many pieces each dimension is cut into."""
    subgroups: tuple[tuple[str, int], ...] = ()
    """The further dimensions of `devices`: "replicated", "manual" or "unreduced", and a size."""
    devices: Devices | None = None
    kind: str = ""
    """In place of tiles: "replicated", "manual", "maximal", "unreduced" or "unknown"."""
    device: int | None = None
    """The one device of a maximal sharding."""

    @property
    def is_split(self) -> bool:
        """Whether its devices hold different pieces of the array."""
        return math.prod(self.tiles) > 1


@lru_cache(maxsize=4096)
def shardings(text: str) -> Sharding | tuple[Sharding, ...] | None:
    """Reads a sharding, or for a tuple one for each leaf. None if the form is not known."""
    text = re.sub(COMMENT, "", text).strip()
    inner = text[1:-1].strip()
    try:
        if inner[:1] in ("{", "") and text[:1] == "{":
            return tuple(_one(leaf[1:-1].strip()) for leaf in split_commas(inner))
        return _one(inner)
    except ValueError:
        return None


def leaf_shardings(text: str) -> tuple[Sharding, ...]:
    """Reads as `shardings` does, but always gives a tuple, which is empty for an unknown form."""
    found = shardings(text)
    return (found,) if isinstance(found, Sharding) else found or ()


def shardings_differ(first: str, second: str) -> bool:
    """Whether two texts surely spread a value differently, however each is spelt."""
    ours, theirs = leaf_shardings(first), leaf_shardings(second)
    if first == second or not (ours and theirs):
        return False
    # One sharding can stand for all the leaves of a tuple.
    if len(ours) == 1 or len(theirs) == 1:
        return any(_differ(a, b) for a in ours for b in theirs)
    return len(ours) == len(theirs) and any(map(_differ, ours, theirs))


def _differ(a: Sharding, b: Sharding) -> bool:
    if not (a.is_split or b.is_split):
        return bool(a.kind and b.kind) and (a.kind, a.device) != (b.kind, b.device)
    if a.tiles != b.tiles or not (a.devices and b.devices) or a.devices.count != b.devices.count:
        return True
    pieces = math.prod(a.tiles)
    if a.devices.count > _MOST_COMPARED or a.devices.count % pieces:
        return False
    ours, theirs = (side.listed().reshape(pieces, -1) for side in (a.devices, b.devices))
    ours.sort()
    theirs.sort()
    return bool((ours != theirs).any())


def _one(text: str) -> Sharding:
    text = text.partition("metadata=")[0]
    if untiled := _UNTILED.match(text):
        return Sharding(kind=untiled[1], device=int(untiled[2]) if untiled[2] else None)
    if maximal := _MAXIMAL_MESH.match(text):
        return Sharding(kind="maximal", device=int(maximal[1]))
    if text.startswith("mesh"):
        return _on_mesh(*Mesh.read(text))
    # In early dumps the shape of a tile comes first.
    if not (match := _TILED.search(text)):
        raise ValueError("a sharding")
    kinds = ["replicated"] if "last_tile_dim_replicate" in text else []
    if listed := _SUBGROUPS.search(text):
        kinds = split_commas(listed[1])
    sizes = numbers(match[1])
    rank = len(sizes) - len(kinds)
    subgroups = tuple(zip(kinds, sizes[rank:], strict=True))
    return Sharding(sizes[:rank], subgroups, Devices.parse(match[2] or match[3]))


def _on_mesh(mesh: Mesh, text: str) -> Sharding:
    dimensions, rest = mesh.split(text)
    special = {kind: mesh.axes(rest.get(kind, "")) for kind in ("manual", "unreduced")}
    if not any(dimensions):
        for kind, axes in special.items():
            # The word alone stands for all axes.
            if rest.get(kind) == "" or (axes and span(axes) == mesh.devices.count):
                return Sharding(kind=kind)
        if not any(special.values()):
            return Sharding(kind="replicated")
    groups = [*dimensions, *special.values()]
    copies = mesh.devices.count // math.prod(map(span, groups))
    subgroups = (*((kind, span(axes)) for kind, axes in special.items()), ("replicated", copies))
    devices = Devices(mesh.devices.count, lambda: mesh.arranged(groups).ravel())
    return Sharding(tuple(map(span, dimensions)), subgroups, devices)


def sharding_fault(text: str, shape: Shape) -> str | None:
    """Why the sharding does not fit the shape, as the rest of a sentence about the instruction."""
    found = shardings(text)
    if found is None or (isinstance(shape, ArrayShape) and shape.is_token):
        return None
    leaves: list[ArrayShape | None] = list(shape.leaves())
    if isinstance(found, Sharding):
        found = (found,) * len(leaves)
    elif not isinstance(shape, TupleShape):
        return f"has a tuple of shardings, but is {_shown(shape)}, which is not a tuple"
    elif len(found) != len(leaves):
        if len(found) != len(slots := _slots(shape)):
            has = f"{len(leaves)} {'leaf' if len(leaves) == 1 else 'leaves'}"
            return f"has {count(len(found), 'sharding')}, but {_shown(shape)} has {has}"
        leaves = slots
    faults = (_leaf_fault(own, leaf) for own, leaf in zip(found, leaves, strict=True) if leaf)
    return next(filter(None, faults), None)


def _shown(shape: Shape) -> str:
    return shorten(shape.text(layout=False), 200)


def _slots(shape: Shape) -> list[ArrayShape | None]:
    """The leaves, if an empty tuple counts as one, as it does in some versions of XLA."""
    if not isinstance(shape, TupleShape):
        return list(shape.leaves())
    return [slot for element in shape.elements for slot in _slots(element)] or [None]


def _leaf_fault(sharding: Sharding, leaf: ArrayShape) -> str | None:
    devices, tiles = sharding.devices, sharding.tiles
    if devices is None or leaf.is_token:
        return None
    places = math.prod(tiles) * math.prod(size for _, size in sharding.subgroups)
    if places != devices.count:
        return f"has a sharding with {count(places, 'place')} for {count(devices.count, 'device')}"
    if repeated := [device for device, times in Counter(devices.written).items() if times > 1]:
        return f"has a sharding that names device {repeated[0]} more than once"
    # XLA's parser drops the tiles of a sharding that cuts nothing.
    if len(tiles) != leaf.rank and sharding.is_split:
        tiled = count(len(tiles), "dimension")
        return f"has a sharding that tiles {tiled}, but {_shown(leaf)} has {leaf.rank}"
    return None
