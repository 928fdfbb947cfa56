"""The custom-calls around a region in which each device works on its own shard (`shard_map`).

Outside such a region every device holds the whole of each array, whatever its sharding.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import Any, ClassVar

import numpy as np

from hlo_lab.ir.attributes import STRING, unquote
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ir.shardings import Mesh, Sharding, leaf_shardings
from hlo_lab.ops.collectives import Distributed, Mode, Parcel, Reach, rendezvous
from hlo_lab.ops.custom_calls.markers import Marker
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import converted, wide
from hlo_lab.ops.op import Example, Machine, target
from hlo_lab.ops.rules import shown
from hlo_lab.values.dtypes import Array

_NAMED_MESH = re.compile(r"\b([\w.$]++) = #sdy\.(?=mesh<)")
_ENTRY = re.compile(r'<((?:"[^"]*+"|<(?:"[^"]*+"|[^<>"])*+>|[^<>"])*+)>')


@lru_cache(maxsize=8)
def meshes_in(frontend_attributes: str) -> dict[str, Mesh]:
    """The Shardy meshes that a module's frontend attributes define, by name."""
    text, found = frontend_attributes.replace("\\", ""), {}
    for match in _NAMED_MESH.finditer(text):
        try:
            found[match[1]] = Mesh.read(text[match.end() :])[0]
        except ValueError:
            continue  # An instruction that needs it says so.
    return found


def shardy_attribute(attributes: Mapping[str, str], name: str) -> str:
    """The text of the frontend attribute `xla.sdy.<name>`. Empty if there is none."""
    match = re.search(rf"xla\.sdy\.{name}=({STRING})", attributes.get("frontend_attributes", ""))
    return unquote(match[1]).replace("\\", "") if match else ""


def shardy_shardings(
    attributes: Mapping[str, str], name: str, header: Mapping[str, str]
) -> list[tuple[Mesh, str]]:
    """For each value in one of Shardy's attributes, its mesh and the text of its sharding."""
    return [_placed(entry, header) for entry in _entries(attributes, name)]


def _entries(attributes: Mapping[str, str], name: str) -> list[str]:
    text = shardy_attribute(attributes, name)
    return _ENTRY.findall(text.partition("sharding_per_value<[")[2] or text)


def _placed(entry: str, header: Mapping[str, str]) -> tuple[Mesh, str]:
    if not entry.startswith("@"):
        return Mesh.read(entry)
    name, _, rest = entry[1:].partition(",")
    meshes = meshes_in(header.get("frontend_attributes", ""))
    if name not in meshes:
        raise Unsupported(f"needs the mesh {name}, which the HloModule line does not define")
    return meshes[name], rest


class _Border(Marker, Distributed):
    """The entry to a manual region, or the exit from it.

    Each array has a grid of partitions: a dimension for each of its own, one across which the
    shards add up to the value, and one for the copies.
    """

    is_entry: ClassVar[bool]
    is_pure = False

    def grid(self, machine: Machine, number: int, rank: int) -> Array:
        raise NotImplementedError

    def reach(self) -> list[Reach]:
        return [Reach(Mode.PARTITIONS)]

    def evaluate(self, machine: Machine, *values: Any) -> Any:
        is_tuple = isinstance(self.shape, TupleShape)
        values = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
        leaves = list(self.shape.leaves())
        if len(leaves) != len(values):
            raise Invalid(f"is declared {shown(self.shape)}, but has {shown(*self.operands)}")
        results = tuple(
            x if x is None else self._crossed(machine, number, x, leaf)
            for number, (x, leaf) in enumerate(zip(values, leaves, strict=True))
        )
        return results if is_tuple else results[0]

    def _crossed(self, machine: Machine, number: int, value: Any, leaf: ArrayShape) -> Any:
        x = np.asarray(value)
        grid = np.zeros([1] * (x.ndim + 2), int)
        if machine.partitions > 1:
            grid = self.grid(machine, number, x.ndim)
        if grid.shape[-1] == grid.size and x.shape == leaf.dimensions:
            return value
        whole, shard = (x.shape, leaf.dimensions)[:: 1 if self.is_entry else -1]
        pieces = grid.shape[:-2]
        if shard != tuple(-(-size // n) for size, n in zip(whole, pieces, strict=False)):
            cut = f"cuts {list(whole)} into {list(pieces)} pieces"
            raise Invalid(f"has a sharding that {cut}, but its shards are {list(shard)}")
        if sorted(grid.flat) != list(range(machine.partitions)):
            wanted = f"each of the {machine.partitions} partitions once"
            raise Invalid(f"needs a sharding that names {wanted}, but it has {grid.size} devices")
        *place, term, copy = np.argwhere(grid == machine.partition)[0].tolist()
        if self.is_entry:
            return _cut(x, place, shard) if term == 0 else np.zeros(shard, x.dtype)
        peers = grid[..., copy]
        devices = Mode.PARTITIONS.devices(machine, tuple(peers.ravel().tolist()))
        parcel = Parcel(("shards", leaf), x)
        add = np.bitwise_or if self.carries_taint else np.add
        return rendezvous(machine, devices, parcel, lambda xs: _joined(xs, peers.shape, whole, add))


def _cut(x: Array, place: Sequence[int], sizes: Sequence[int]) -> Array:
    """A shard that sticks out is filled up with zeros."""
    block = tuple(slice(n * size, (n + 1) * size) for n, size in zip(place, sizes, strict=True))
    shard = np.zeros(sizes, x.dtype)
    shard[tuple(map(slice, x[block].shape))] = x[block]
    return shard


def _joined(shards: list[Array], grid: Sequence[int], sizes: Sequence[int], add: np.ufunc) -> Array:
    *pieces, terms = grid
    dtype, rank = shards[0].dtype, len(pieces)
    if terms > 1:
        starts = range(0, len(shards), terms)
        sums = (reduce(add, map(wide, shards[n : n + terms])) for n in starts)
        shards = [converted(np.asarray(total), dtype) for total in sums]
    blocks = np.stack(shards).reshape((*pieces, *shards[0].shape))
    woven = blocks.transpose([axis for n in range(rank) for axis in (n, rank + n)])
    whole = woven.reshape([n * size for n, size in zip(pieces, shards[0].shape, strict=True)])
    return np.asarray(whole[tuple(map(slice, sizes))])


class _XlaBorder(_Border):
    """A border with HLO shardings: one side's is its own, and the other's is its operand's."""

    def __init__(
        self,
        instruction: Instruction,
        operands: Sequence[Shape],
        computations: Mapping[str, Computation],
    ) -> None:
        super().__init__(instruction, operands, computations)
        self._instruction = instruction

    @cached_property
    def _operand_sharding(self) -> str:
        own = self._instruction
        owner = next(x for x in self.computations.values() if x.by_name.get(own.name) is own)
        return owner.by_name[own.operands[0]].attributes.get("sharding", "")

    def grid(self, machine: Machine, number: int, rank: int) -> Array:
        sides = self._operand_sharding, self.attributes.get("sharding", "")
        outer, inner = (
            (*leaf_shardings(text)[number : number + 1], Sharding())[0]
            for text in sides[:: 1 if self.is_entry else -1]
        )
        if outer.devices is None or len(outer.tiles) != rank:
            return np.zeros([1] * (rank + 2), int)
        # Tiles that remain inside the region are the partitioner's business, and count as copies.
        kept = inner.tiles if len(inner.tiles) == rank else (1,) * rank
        split = [size for n, k in zip(outer.tiles, kept, strict=True) for size in (n // k, k)]
        devices = outer.devices.listed().reshape([*split, *(size for _, size in outer.subgroups)])
        summed = [2 * rank + n for n, (x, _) in enumerate(outer.subgroups) if x == "unreduced"]
        if any(kind == "unreduced" and size > 1 for kind, size in inner.subgroups):
            summed = []
        first = [*range(0, 2 * rank, 2), *summed]
        terms = math.prod(devices.shape[axis] for axis in summed)
        return np.moveaxis(devices, first, range(len(first))).reshape([*split[::2], terms, -1])


class _ShardyBorder(_Border):
    """A border with Shardy's shardings, which are in its frontend attributes."""

    def grid(self, machine: Machine, number: int, rank: int) -> Array:
        try:
            name = "in_shardings" if self.is_entry else "out_shardings"
            mesh, rest = _placed(_entries(self.attributes, name)[number], machine.header)
            dimensions, others = mesh.split(rest)
            manual = {x.name for x in mesh.axes(shardy_attribute(self.attributes, "manual_axes"))}
            if not (unreduced := others.get("unreduced", "{")).startswith(("{", "sum")):
                raise Unsupported(f"has unreduced={unreduced}, where only sums are known")
            groups = [*(dimensions or [[]] * rank), mesh.axes(unreduced)]
            return mesh.arranged([[x for x in axes if x.name in manual] for axes in groups])
        except (ValueError, IndexError):
            raise Unsupported("has Shardy attributes of a form that is not known") from None


def _round_trip(enter: str, leave: str, before: str, not_on_xla: str = "") -> tuple[Example]:
    text = f"""whole = f32[2] {before}
        shard = f32[2] custom-call(whole), custom_call_target={enter}
        f32[2] custom-call(shard), custom_call_target={leave}"""
    return (Example(text, x=[1, 2], gives=[1, 2], not_on_xla=not_on_xla),)


_XLA = _round_trip(
    '"SPMDFullToShardShape", sharding={manual}',
    '"SPMDShardToFullShape", sharding={replicated}',
    'custom-call(x), custom_call_target="Sharding", sharding={replicated}',
)
_SHARDY = _round_trip(
    '"xla.sdy.GlobalToLocalShape"',
    '"xla.sdy.LocalToGlobalShape"',
    "copy(x)",
    "Only the partitioner reads these. The tests compare whole programs with JAX's results.",
)


@target("SPMDFullToShardShape")
class FullToShard(_XlaBorder):
    """This device's shard of an array, by the sharding of the operand."""

    is_entry = True
    examples = _XLA


@target("SPMDShardToFullShape")
class ShardToFull(_XlaBorder):
    """The array that the shards of all devices make up, by this instruction's sharding."""

    is_entry = False
    examples = _XLA


@target("xla.sdy.GlobalToLocalShape")
class GlobalToLocal(_ShardyBorder):
    """This device's shard of each operand, along the manual axes of a Shardy mesh."""

    is_entry = True
    examples = _SHARDY


@target("xla.sdy.LocalToGlobalShape")
class LocalToGlobal(_ShardyBorder):
    """The arrays that the shards of all devices make up, along the manual axes of a Shardy mesh."""

    is_entry = False
    examples = _SHARDY
