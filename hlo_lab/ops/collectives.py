"""What collectives have in common, such as `replica_groups=` and `source_target_pairs=`."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from hlo_lab.ir.attributes import Ints, braced, integers, items
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import Shape
from hlo_lab.ir.shardings import Devices, Mesh, numbers, span
from hlo_lab.ir.wording import count
from hlo_lab.ops.decoding import decode
from hlo_lab.ops.dynamic_dimensions import Axes, DynamicDimensions, labels
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import Machine, Op
from hlo_lab.ops.phrases import series


class Mode(Enum):
    """What the numbers in a group stand for."""

    REPLICAS = "replica"
    PARTITIONS = "partition"
    WHOLE_REPLICAS = "replica, with all its partitions"
    DEVICES = "device"

    @property
    def noun(self) -> str:
        return self.value.partition(",")[0]

    def own(self, machine: Machine) -> tuple[int, int]:
        """This device's number, and how many numbers there are."""
        if self is Mode.DEVICES:
            return device_of(machine), machine.replicas * machine.partitions
        if self is Mode.PARTITIONS:
            return machine.partition, machine.partitions
        return machine.replica, machine.replicas

    def devices(self, machine: Machine, group: Ints) -> list[int]:
        width = machine.partitions
        match self:
            case Mode.REPLICAS:
                return [replica * width + machine.partition for replica in group]
            case Mode.PARTITIONS:
                return [machine.replica * width + partition for partition in group]
            case Mode.WHOLE_REPLICAS:
                return [
                    replica * width + partition for replica in group for partition in range(width)
                ]
        return list(group)


def device_of(machine: Machine) -> int:
    """The global number of the device that is running."""
    return machine.replica * machine.partitions + machine.partition


class Reach(NamedTuple):
    """What an instruction shows about the number of devices."""

    mode: Mode
    least: int = 1
    is_exact: bool = False


@dataclass(frozen=True)
class ReplicaGroups:
    """The `replica_groups=` attribute. With no sizes, there is one group of all."""

    sizes: Ints = ()
    """Of each group, or one for all."""
    members: Devices = Devices.of(())  # noqa: RUF009 (it is immutable)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a list of lists, an iota form such as `[2,2]<=[4]`, or a mesh."""
        if text.startswith("mesh"):
            mesh, rest = Mesh.read(text)
            axes = mesh.axes(rest)
            members = Devices(mesh.devices.count, lambda: mesh.arranged([axes]).T.ravel())
            return cls((span(axes),), members)
        try:
            if "<=" not in text:
                return cls.of([integers(group) for group in items(text)])
            sizes, _, iota = text.partition("<=")
            (rows, size), members = numbers(sizes.strip()[1:-1]), Devices.parse(iota)
            if not (size > 0 and 0 < rows * size == members.count):
                raise ValueError
        except ValueError:
            raise ValueError("a list of groups such as {{0,1},{2,3}} or [2,2]<=[4]") from None
        return cls((size,), members)

    @classmethod
    def of(cls, rows: list[Ints]) -> Self:
        """Makes the groups from lists of their members."""
        members = tuple(member for row in rows for member in row)
        return cls(tuple(len(row) for row in rows if row), Devices.of(members))

    @property
    def extent(self) -> int:
        """One more than the highest number."""
        return max(self.members.written, default=self.members.count - 1) + 1

    @cached_property
    def by_member(self) -> dict[int, Ints]:
        """The group of each member."""
        flat, found = self.members.listed().tolist(), dict[int, Ints]()
        start = 0
        for size in self.sizes * (len(flat) // sum(self.sizes)):
            row, start = tuple(flat[start : start + size]), start + size
            found.update(dict.fromkeys(row, row))
        return found

    def require_sound(self, noun: str, *, is_whole: bool, is_even: bool) -> None:
        """Raises `Invalid` for a repeated member and, if asked, a gap or uneven groups."""
        written, key = self.members.written, "replica_groups"
        require_distinct(written, noun, key)
        if is_whole and (missing := set(range(len(written))) - set(written)):
            wanted = f"each {noun} from 0 to {self.extent - 1}"
            raise Invalid(f"needs {wanted} in {key}, but {min(missing)} is missing", at=key)
        if is_even and len(set(self.sizes)) > 1:
            found = f"{min(self.sizes)} and {max(self.sizes)}"
            raise Invalid(f"needs groups of one size, but has groups of {found}", at=key)


@dataclass(frozen=True)
class Pairs:
    """The `source_target_pairs=` attribute."""

    sources: Ints = ()
    targets: Ints = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a list such as `{{0,1},{1,0}}`."""
        try:
            pairs = [(source, target) for source, target in map(integers, items(text))]
        except ValueError:
            raise ValueError("a list of pairs such as {{0,1},{1,0}}") from None
        return cls(*zip(*pairs, strict=True))

    @property
    def extent(self) -> int:
        """One more than the highest number."""
        return max((0, *self.sources, *self.targets)) + 1

    def ends(self, machine: Machine, mode: Mode) -> tuple[int | None, int | None]:
        """The devices that this one receives from and sends to."""
        own, _ = mode.own(machine)
        source, target = (
            mode.devices(machine, (far[near.index(own)],))[0] if own in near else None
            for near, far in ((self.targets, self.sources), (self.sources, self.targets))
        )
        return source, target

    def require_sound(self, key: str, most: int = 1) -> None:
        """Raises `Invalid` if a device sends, or receives, more than `most` times."""
        require_distinct(self.sources, "source", key, most)
        require_distinct(self.targets, "target", key, most)


def require_distinct(members: Ints, noun: str, key: str, most: int = 1) -> None:
    """Raises `Invalid` for a member that is negative, or there more than `most` times."""
    for member, times in Counter(members).items():
        if member < 0:
            raise Invalid(f"needs numbers from 0 in {key}, but has {member}", at=key)
        if times > max(most, 1):
            limit = f"{most} times" if most > 1 else "once"
            raise Invalid(f"names {noun} {member} more than {limit} in {key}", at=key)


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

    carries_taint = False
    """Whether it is a copy that moves taint between the devices, and so joins with `or`."""

    def on_taint(self, machine: Machine, values: Sequence[Any], taints: Sequence[Any]) -> Any:
        """The taint of the result. Every device has to call it, whatever its own taint is."""
        twin = copy.copy(self)
        twin.carries_taint = True
        return twin.evaluate(machine, *taints)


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
