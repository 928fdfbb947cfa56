"""Rules that compare collectives and shardings with the header, and with one another.

As in XLA, a count of 1 in the header says no more than an absent one.
"""

import re
from collections.abc import Iterator
from functools import partial

from hlo_lab.analysis.uses import Use, Uses
from hlo_lab.analysis.verifier.faults import Fault, apply_rule, is_set
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.shardings import leaf_shardings, shardings_differ
from hlo_lab.ir.wording import count
from hlo_lab.ops.collectives import Collective, Mode
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.opcodes.asynchronous import AsyncStart
from hlo_lab.ops.opcodes.collectives import require_divisible
from hlo_lab.ops.opcodes.exchanges import AllToAll, CollectivePermute

_EMPTY_GROUP = re.compile(r"[{,]\s*+\{\s*+\}")
_GROUPS = "replica_groups"


class _Header:
    """The numbers of replicas and partitions that a module states."""

    def __init__(self, module: Module) -> None:
        self._given = {
            key: max(module.attributes.integer(key) or 1, 1)
            for key in ("replica_count", "num_partitions")
        }
        self.replicas, self.partitions = self._given.values()

    def total(self, mode: Mode) -> int:
        """How many numbers there are for the groups or pairs of this mode."""
        if mode is Mode.DEVICES:
            return self.replicas * self.partitions
        return self.partitions if mode is Mode.PARTITIONS else self.replicas

    def __str__(self) -> str:
        stated = (f"{key}={number}" for key, number in self._given.items() if number > 1)
        return f"the header has {' and '.join(stated)}"


def group_faults(uses: Uses) -> Iterator[Finding]:
    """Groups and pairs name the devices that the header has."""
    kinds = (Collective, CollectivePermute, AsyncStart)
    opcodes = [x for x, (use, *_) in uses.by_opcode.items() if isinstance(use.op, kinds)]
    fault_of = partial(_collective_fault, _Header(uses.module))
    return apply_rule(uses, "groups", uses.of_opcodes(*opcodes), fault_of)


def _collective_fault(header: _Header, use: Use) -> Fault | None:
    if use.fault:  # Its operands are buffers, or of a TPU's mixed types.
        return None
    op = use.op.wrapped if isinstance(use.op, AsyncStart) and not use.op.callee else use.op
    if isinstance(op, CollectivePermute):
        total, extent = header.total(op.mode), op.source_target_pairs.extent
        if 1 < total < extent:
            return Fault(f"names {op.mode.noun} {extent - 1}, but {header}", "source_target_pairs")
    # XLA does not look at the groups of the collectives that may leave devices out.
    if isinstance(op, Collective) and op.is_whole:
        return _mode_fault(op) or _count_fault(header, op)
    return None


def _mode_fault(op: Collective) -> Fault | None:
    if _EMPTY_GROUP.search(op.attributes.get(_GROUPS, "")):
        return Fault(f"has an empty group in {_GROUPS}", _GROUPS)
    has_channel = "channel_id" in op.attributes
    if op.opcode == "all-reduce" and has_channel and op.channel_id < 1:
        return Fault(f"needs a channel_id from 1, but has {op.channel_id}", "channel_id")
    if op.mode is Mode.DEVICES and not (has_channel and op.replica_groups.sizes):
        missing = f"groups in {_GROUPS}" if has_channel else "a channel_id"
        return Fault(f"needs {missing} to use global device ids", "use_global_device_ids")
    return None


def _count_fault(header: _Header, op: Collective) -> Fault | None:
    groups, total = op.replica_groups, header.total(op.mode)
    if groups.sizes and total not in (1, groups.members.count):
        named = count(groups.members.count, op.mode.noun)
        return Fault(f"has {named} in {_GROUPS}, but {header}", _GROUPS)
    size = op.stated_size if groups.sizes else total
    if op.mode is Mode.WHOLE_REPLICAS:
        size *= header.partitions
        if header.partitions == 1:
            return None  # Older dumps never state the number of partitions.
    if size > 1 and op.implied_size not in (None, size):
        why = "" if groups.sizes and op.mode is not Mode.WHOLE_REPLICAS else f", since {header}"
        return Fault(f"has shapes for groups of {op.implied_size}, but its groups have {size}{why}")
    if isinstance(op, AllToAll) and op.dimensions:
        try:
            require_divisible(op.operands[0], op.dimensions[0], size)
        except Invalid as fault:
            return Fault(f"{fault}, as {header}", fault.at)
    return None


def layout_constraint_faults(uses: Uses) -> Iterator[Finding]:
    """Every all-reduce of a module has `constrain_layout=true`, or none has."""
    key, all_reduces = "constrain_layout", uses.of_opcodes("all-reduce", "all-reduce-start")
    if free := next((use.sample for use in all_reduces if not is_set(use.sample, key)), None):
        fault = Fault(f"has {key}=true, which {free.name} then needs as well", key)
        constrained = (use for use in all_reduces if is_set(use.sample, key))
        yield from apply_rule(uses, "all-reduce", constrained, lambda _: fault)


def sharding_faults(uses: Uses) -> Iterator[Finding]:
    """A sharding names only partitions that the header has, and a tiled one names them all."""
    partitions = _Header(uses.module).partitions

    def fault_of(use: Use) -> Fault | None:
        if all(leaf.is_token for leaf in use.sample.shape.leaves()):
            return None
        stated = f"the header has num_partitions={partitions}"
        for sharding in leaf_shardings(use.sample.attributes["sharding"]):
            devices = sharding.devices
            highest = max(devices.written, default=0) if devices else sharding.device or 0
            if devices and sharding.is_split and devices.count != partitions:
                spread = count(devices.count, "device")
                return Fault(f"is sharded over {spread}, but {stated}", "sharding")
            if highest >= partitions:
                return Fault(f"is sharded onto device {highest}, but {stated}", "sharding")
        return None

    if partitions > 1:
        yield from apply_rule(uses, "sharding", uses.with_attribute("sharding"), fault_of)


def control_flow_sharding_faults(uses: Uses) -> Iterator[Finding]:
    """A loop's state has one sharding wherever it is given, and so has a conditional's result."""
    computations = uses.module.computations
    for owner, caller, _ in uses.where(uses.of_opcodes("while", "conditional")):
        places: list[Instruction] = [caller]
        for key, name in caller.calls:
            if key != "condition":
                places.append(computations[name].root)
            if caller.opcode == "while":
                places += computations[name].parameters
        sharded = [place for place in places if "sharding" in place.attributes]
        for other in sharded[1:]:
            if shardings_differ(sharded[0].attributes["sharding"], other.attributes["sharding"]):
                what = "state" if caller.opcode == "while" else "result"
                found = f"{sharded[0].name} and {other.name} have different ones"
                fault = Fault(f"needs one sharding for its {what}, but {found}", "sharding")
                yield fault.finding(uses.module, "sharding", owner, caller)
                break
