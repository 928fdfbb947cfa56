"""Which devices take part in a collective: `replica_groups=` and `source_target_pairs=`."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Self

from hlo_lab.ir.attributes import Ints, integers, items
from hlo_lab.ir.meshes import Devices, Mesh, numbers, span
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import Machine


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
