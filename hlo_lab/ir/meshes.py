"""The ways to write an arrangement of devices: a list, an iota, or a mesh with named axes.

A few characters can stand for millions of devices, so each is counted first and listed on demand.
All that reads text here raises ValueError.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from hlo_lab.ir.attributes import Ints, integers, split_commas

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
