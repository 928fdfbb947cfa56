"""What the ops that involve several devices have in common."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from hlo_lab.ir.attributes import braced
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.wording import count
from hlo_lab.ops.decoding import decode
from hlo_lab.ops.dynamic_dimensions import Axes, DynamicDimensions, labels
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.groups import Mode, Reach, ReplicaGroups, device_of
from hlo_lab.ops.op import Machine, Op
from hlo_lab.ops.phrases import series

_MOST_NAMED = 16


@dataclass(frozen=True)
class Parcel:
    """What a device brings to `Machine.exchange`."""

    purpose: Hashable
    """Devices rendezvous only if they come for the same one."""
    contents: Any = None
    waits: bool = True
    """If not, the device leaves the parcel and goes on."""
    outcome: list[Any] = field(default_factory=list)


def rendezvous(
    machine: Machine, devices: Sequence[int], parcel: Parcel, join: Callable[[list[Any]], Any]
) -> Any:
    """Waits for these devices, and joins what they brought, once for them all."""
    parcels = machine.exchange(devices, parcel)
    if not parcels[0].outcome:
        parcels[0].outcome.append(join([arrived.contents for arrived in parcels]))
    return parcels[0].outcome[0]


class Distributed(Op):
    """An op whose value depends on which device runs it."""

    is_pure = False

    def reach(self) -> list[Reach]:
        """What the instruction shows about the number of devices."""
        raise NotImplementedError


class Channelled(Distributed):
    """An op that talks to other devices, perhaps on a channel."""

    channel_id: int = 0

    @property
    def mode(self) -> Mode:
        return Mode.PARTITIONS if self.channel_id > 0 else Mode.REPLICAS

    @property
    def output(self) -> Shape:
        """The declared result, without what the start of an asynchronous op adds to it."""
        return self.shape

    def parcel(self, contents: Any) -> Parcel:
        kind = self.opcode.removesuffix("-start")
        shapes = (operand.text(layout=False) for operand in self.operands)
        return Parcel((kind, self.channel_id, *shapes), contents)

    def axes(self, *operands: Any) -> list[Axes]:
        """Labels that carry each operand's real sizes to the result of the same number."""
        return [labels(operand.rank, number) for number, operand in enumerate(operands)]

    def dynamic_dimensions(self, *operands: Any, **_: Any) -> DynamicDimensions:
        return DynamicDimensions(self.axes(*operands), self.axes(*operands))


class Collective(Channelled):
    """An op that each group of devices computes together."""

    replica_groups: ReplicaGroups = ReplicaGroups()
    is_whole: ClassVar[bool] = True
    """Whether every device has to be in a group."""
    is_even: ClassVar[bool] = True

    def __init__(
        self,
        instruction: Instruction,
        operands: Sequence[Shape],
        computations: Mapping[str, Computation],
    ) -> None:
        written, key = instruction.attributes, "replica_groups"
        if "device_ids" not in written:
            super().__init__(instruction, operands, computations)
            return
        # A mesh has a comma before its device_ids, which thus look like an attribute.
        rest = replace(instruction, attributes=written.without(key))
        super().__init__(rest, operands, computations)
        text = f"{written.get(key)}, device_ids={written['device_ids']}"
        self.replica_groups = decode(key, text, ReplicaGroups, computations)

    def checked(self) -> Shape:
        noun = self.mode.noun
        self.replica_groups.require_sound(noun, is_whole=self.is_whole, is_even=self.is_even)
        return super().checked()

    @property
    def stated_size(self) -> int:
        """The length of a group as written, or 1 if there are none."""
        return max(self.replica_groups.sizes, default=1)

    @property
    def implied_size(self) -> int | None:
        """How many devices a group has, if the shapes tell."""
        return None

    def reach(self) -> list[Reach]:
        groups, size = self.replica_groups, self.implied_size
        found = [Reach(self.mode, max(groups.extent, 1), self.is_whole and bool(groups.sizes))]
        if size and self.mode is Mode.WHOLE_REPLICAS:
            found.append(Reach(Mode.PARTITIONS, size // self.stated_size, True))
            return found if groups.sizes else [*found[:1], Reach(Mode.DEVICES, size, True)]
        return [Reach(self.mode, size, True)] if size and not groups.sizes else found

    def group(self, machine: Machine) -> list[int]:
        """The devices of this one's group, in order. Empty if it is in none."""
        (own, total), groups = self.mode.own(machine), self.replica_groups
        members = groups.by_member.get(own, ()) if groups.sizes else tuple(range(total))
        devices = self.mode.devices(machine, members)
        if self.implied_size not in (None, len(devices)):
            wanted = f"groups of {self.implied_size}"
            raise Invalid(f"has shapes for {wanted}, but runs on {count(len(devices), 'device')}")
        return devices

    def together(
        self, machine: Machine, arrays: Sequence[Any], join: Callable[[list[Any]], Any]
    ) -> tuple[list[Any], int]:
        """For each array, what `join` makes of the whole group's. Then this device's place."""
        devices = self.group(machine)

        def join_each(rows: list[Any]) -> list[Any]:
            return [join(_of_one_size(column)) for column in zip(*rows, strict=True)]

        joined = rendezvous(machine, devices, self.parcel(arrays), join_each)
        return joined, devices.index(device_of(machine))

    @property
    def among(self) -> str:
        """The groups, in words."""
        groups, noun = self.replica_groups, self.mode.noun
        if not groups.sizes:
            return f"across all {noun}s"
        total = groups.members.count
        if total > _MOST_NAMED:
            return f"within groups of {self.stated_size:,} of the {total:,} {noun}s"
        rows = list(map(braced, dict.fromkeys(groups.by_member.values())))
        if len(rows) == 1:
            return f"across the {noun}s {rows[0]}"
        return f"within each of the groups of {noun}s {series(rows, 4)}"


class GlobalCollective(Collective):
    """A collective whose groups can span replicas and partitions at once."""

    use_global_device_ids: bool = False

    @property
    def mode(self) -> Mode:
        if self.use_global_device_ids:
            return Mode.DEVICES
        # In early dumps the channel has another name.
        has_channel = self.channel_id > 0 or "all_reduce_id" in self.attributes
        return Mode.WHOLE_REPLICAS if has_channel else Mode.REPLICAS


def _of_one_size(arrays: Sequence[Any]) -> list[Any]:
    if len(sizes := dict.fromkeys(array.shape for array in arrays)) > 1:
        first, second, *_ = map(list, sizes)
        raise Invalid(
            f"needs one real size on all devices of a group, but has {first} and {second}"
        )
    return list(arrays)
