"""The one reader of the `sharding=` attribute, and the check that a sharding fits a shape."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from hlo_lab.ir.attributes import COMMENT, Ints, split_commas
from hlo_lab.ir.meshes import Devices, Mesh, numbers, span
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.wording import count, shorten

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
