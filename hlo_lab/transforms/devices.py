"""Readies a module for several devices.

PJRT takes partitions only together with the partitioner, which must not see a module twice. So
unless it is to run, every device becomes a replica: device d is partition d % p of replica d // p.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from hlo_lab.ir.attributes import braced, split_commas
from hlo_lab.ir.cloning import fresh_names
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, TupleShape
from hlo_lab.ops.collectives import Collective
from hlo_lab.ops.custom_calls import markers, shards
from hlo_lab.ops.faults import Unsupported
from hlo_lab.ops.op import Machine
from hlo_lab.ops.opcodes.collectives import CollectiveBroadcast, DeviceNumber
from hlo_lab.ops.opcodes.exchanges import CollectivePermute
from hlo_lab.transforms.despecializer.expansion import Expansion, expands
from hlo_lab.transforms.despecializer.schedule import unchanged
from hlo_lab.transforms.driver import Emitter, Rule, map_instructions

BORDERS = (shards.FullToShard, shards.ShardToFull, shards.GlobalToLocal, shards.LocalToGlobal)
"""The calls around a region in which the partitioner is to leave each device its own shard."""

_ADDRESSING = ("channel_id", "all_reduce_id", "use_global_device_ids", "device_ids", "barrier")
_PLAIN_GROUPS = re.compile(r"\{[\d\s,{}]*\}|\[.*")


@dataclass(frozen=True)
class _Device:
    """The place of one device among the replicas and partitions."""

    replica: int
    partition: int
    replicas: int
    partitions: int


def as_replicas(replicas: int, partitions: int) -> list[Rule]:
    """The rules that make a replica of every device."""

    def devices() -> Iterator[Machine]:
        for number in range(replicas * partitions):
            yield cast("Machine", _Device(*divmod(number, partitions), replicas, partitions))

    @expands(Collective, CollectivePermute)
    def collective(op: Any, out: Expansion, *operands: str) -> str | None:
        """Each device runs as a replica, so groups and pairs name devices by number."""
        if isinstance(op, CollectiveBroadcast):
            return None
        is_plain = _PLAIN_GROUPS.fullmatch(op.attributes.get("replica_groups", "{}"))
        # StableHLO takes no all-to-all without groups.
        is_plain = is_plain and (op.opcode != "all-to-all" or op.replica_groups.sizes)
        if partitions == 1 and is_plain and not any(key in op.attributes for key in _ADDRESSING):
            return None
        if isinstance(op, CollectivePermute):
            ends = enumerate(op.source_target_pairs.ends(x, op.mode)[1] for x in devices())
            rows, key = [x for x in ends if x[1] is not None], "source_target_pairs"
        else:
            rows, key = _groups(op, devices()), "replica_groups"
        attributes = op.attributes.without(*_ADDRESSING).updated(**{key: _listed(rows)})
        return out.add(op.opcode, op.shape, *operands, **attributes)

    @expands(CollectiveBroadcast, opcodes=["collective-broadcast"])
    def broadcast(op: CollectiveBroadcast, out: Expansion, *operands: str) -> str:
        """XLA on CPU lacks `collective-broadcast`, so each device picks from an `all-gather`."""
        if op.has_dynamic_root:
            raise Unsupported("has a root that is computed, which has no portable form")
        total = replicas * partitions
        roots = braced((*op.group(device), total)[0] for device in devices())
        own = out.add("replica-id", ArrayShape("u32"))
        root = _row(out, out.write("constant", ArrayShape("s32", (total,)), literal=roots), own)
        picked = [_from_root(out, operand, root, total) for operand in operands]
        return out.bundle(*picked) if len(picked) > 1 else picked[0]

    @expands(DeviceNumber, opcodes=["replica-id", "partition-id"])
    def device_number(op: DeviceNumber, out: Expansion) -> str | None:
        """Each device runs as a replica, and works out its own numbers from that."""
        if partitions == 1 and (op.opcode == "replica-id" or replicas == 1):
            return None
        opcode = "divide" if op.opcode == "replica-id" else "remainder"
        return out.apply(opcode, out.add("replica-id", ArrayShape("u32")), partitions)

    return [collective, broadcast, device_number, sharding_marker]


@expands(markers.ShardingConstraint, markers.ShardingGroup, *BORDERS, opcodes=["custom-call"])
def sharding_marker(op: markers.Marker, out: Expansion, *operands: str) -> str:
    """The partitioner does not run, so its marker was removed."""
    is_group = isinstance(op, markers.ShardingGroup)
    return out.zeros(op.shape) if is_group else unchanged(op, out, *operands)


@expands(Collective)
def mesh_groups(op: Collective, out: Expansion, *operands: str) -> str | None:
    """StableHLO loses the order of a mesh's devices, so the groups are listed."""
    is_plain = _PLAIN_GROUPS.fullmatch(op.attributes.get("replica_groups", "{}"))
    if is_plain and "device_ids" not in op.attributes:
        return None
    rows = list(dict.fromkeys(op.replica_groups.by_member.values()))
    attributes = op.attributes.without("device_ids").updated(replica_groups=_listed(rows))
    return out.add(op.opcode, op.shape, *operands, **attributes)


def unsharded(module: Module, keeps_shardy: bool = False, keeps_gspmd: bool = False) -> Module:
    """The module without its shardings.

    Shardy has its own in frontend attributes. Where PJRT finds a `sharding=` beside them, it may
    fall back on the older partitioner, which cannot read Shardy's calls.
    """

    def plain(_: Computation, instruction: Instruction) -> Instruction:
        attributes = instruction.attributes
        attributes = attributes if keeps_gspmd else attributes.without("sharding")
        drops_shardy = not keeps_shardy and "xla.sdy." in attributes.text
        if drops_shardy and (listed := attributes.get("frontend_attributes")):
            kept = [x for x in split_commas(listed[1:-1]) if not x.startswith("xla.sdy.")]
            attributes = attributes.updated(frontend_attributes=f"{{{','.join(kept)}}}")
        is_same = attributes is instruction.attributes
        return instruction if is_same else replace(instruction, attributes=attributes)

    return map_instructions(module, plain)


def with_inner_root(module: Module) -> Module:
    """The module with a root that only asks for the whole result, if it has no sharding.

    GSPMD leaves a root as it is, so that op alone would not be partitioned as it is under JAX.
    """
    entry, root = module.entry, module.entry.root
    if (
        "sharding" in root.attributes
        or not isinstance(root.shape, ArrayShape)
        or not root.shape.rank
    ):
        return module
    out = Emitter(fresh_names(module))
    held = out.emit(root, "tuple", TupleShape((root.shape,)), root.name)
    name = out.emit(root, "get-tuple-element", root.shape, held, index=0, sharding="{replicated}")
    instructions = (*entry.instructions, *out.instructions)
    return module.with_computation(replace(entry, instructions=instructions, root_name=name))


def _groups(op: Collective, devices: Iterator[Machine]) -> list[Any]:
    groups, seen = [], set()
    for number, device in enumerate(devices):
        if number not in seen and (group := op.group(device)):
            groups.append(group)
            seen.update(group)
    return groups


def _listed(rows: list[Any]) -> str:
    return f"{{{','.join(map(braced, rows))}}}"


def _from_root(out: Expansion, x: str, root: str, total: int) -> str:
    """A dynamic array travels at its bounds, and its sizes beside it. The root `total` is none."""
    shape, whole = out.array(x), x
    for axis in shape.dynamic:
        whole = out.resized(whole, axis, shape.dimensions[axis], is_dynamic=False)
    picked = _row(out, _from_all(out, whole, total), root)
    for axis in shape.dynamic:
        own = out.size(x, axis)
        sent = _row(out, _from_all(out, own, total), root)
        picked = out.resized(picked, axis, out.select(out.compare(root, "EQ", total), own, sent))
    return picked


def _from_all(out: Expansion, x: str, total: int) -> str:
    """A row for each device, and a last one of zeros."""
    shape = out.array(x)
    one = out.reshaped(x, [1, *shape.dimensions])
    rows = ArrayShape(shape.element_type, (total, *shape.dimensions))
    gathered = out.add("all-gather", rows, one, dimensions="{0}", replica_groups="{}")
    return out.concatenated(0, gathered, out.zeros(out.array(one)))


def _row(out: Expansion, x: str, number: str) -> str:
    shape = out.array(x)
    sizes = (1, *shape.dimensions[1:])
    starts = out.typed(number), *[out.typed(0)] * (shape.rank - 1)
    row = ArrayShape(shape.element_type, sizes)
    cut = out.write("dynamic-slice", row, x, *starts, dynamic_slice_sizes=braced(sizes))
    return out.reshaped(cut, sizes[1:])
