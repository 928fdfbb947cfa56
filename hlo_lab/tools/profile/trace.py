"""One host's trace, whatever its format: its lanes, what each is for, and each event's op."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from hlo_lab.inputs.protos.columns import Integers
from hlo_lab.ir.wording import shorten
from hlo_lab.values.memory import require_memory

Stats = Mapping[str, object]
LATEST_PS = 2**61
"""26 days. Times are kept below it, so that their sums cannot overflow."""
_LONGEST_WORDS = 4096
_BYTES_PER_EVENT, _BYTES_PER_LABEL = 300, 3000
_DEVICE = re.compile(r"/device:(?!CPU|CUSTOM)")
_OP_TEXT = re.compile(r"(?:ROOT )?%?([\w.\-]+)(?: = |$)")
_NUMBERED = re.compile(r"(.*)\((-?\d{1,20})\)")
_AROUND_DEVICE = re.compile(r"/device:|/host:(?=.)(?!CPU)| \(pid \d+\)$")


def words(value: object) -> str:
    """A value as text that is short enough to share, and has none of JSON's lone surrogates."""
    return shorten(str(value), _LONGEST_WORDS).encode(errors="replace").decode()


def require_room(events: int, labels: int) -> None:
    """Raises if the tables would not fit in memory. A few bytes of a file can ask for hundreds."""
    require_memory(events * _BYTES_PER_EVENT + labels * _BYTES_PER_LABEL, "the profile's events")


class Lane(NamedTuple):
    """A stream or a thread: an `XLine`. Its plane is the device or the host."""

    plane: str
    name: str
    is_async: bool = False


class Label(NamedTuple):
    """The name and the stats that many events share."""

    name: str
    stats: Stats

    def text(self, stat: str) -> str:
        """A stat as text, which is empty if it is absent."""
        return str(self.stats.get(stat, ""))


@dataclass(frozen=True, eq=False)
class Trace:
    """One host's events, as columns with a value for each. Times are in picoseconds."""

    host: str
    lanes: list[Lane]
    labels: list[Label]
    lane: Integers
    label: Integers
    start: Integers
    duration: Integers
    origin_ns: int = 0
    """When the times count from, on a clock that hosts share."""
    protos: Mapping[str, bytes] = field(default_factory=dict)
    """The embedded modules, by `name(id)`."""
    planes: Mapping[str, Stats] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class Role(IntEnum):
    """What the events of a lane are."""

    HOST = 0
    STREAM = 1
    """A GPU's kernels and copies. They never nest, though they may overlap."""
    OPS = 2
    """A TPU's ops, named by their text."""
    ASYNC_OPS = 3
    MODULES = 4
    ASYNC = 5
    OTHER = 6
    """Steps, scopes and the like: other views of the time that the ops took."""


class Program(NamedTuple):
    """A compiled module, by its name and its program id."""

    name: str
    number: int | None

    @classmethod
    def of(cls, name: str, number: object = None) -> "Program":
        """Reads a name, which may be `jit_f(12)`, and an id, which may have been read as signed."""
        if match := _NUMBERED.fullmatch(name):
            name, number = match.groups()
        is_number = re.fullmatch(r"-?\d{1,20}", str(number))
        return cls(name, int(str(number)) % 2**64 if is_number else None)


class Kind(NamedTuple):
    """What the events of one label have in common, on one device and in one program."""

    label: Label
    role: Role
    device: str
    op: str
    program: Program

    @property
    def is_in_program(self) -> bool:
        return bool(self.op) or self.role == Role.MODULES


def roles_of(lanes: list[Lane]) -> list[Role]:
    """The role of each lane."""
    # XProf derives lines of ops from a GPU's streams, which would count their time again.
    with_streams = {lane.plane for lane in lanes if lane.name.startswith("Stream")}
    return [_role(lane, lane.plane in with_streams) for lane in lanes]


def _role(lane: Lane, has_streams: bool) -> Role:
    if lane.is_async:
        return Role.ASYNC
    if not _DEVICE.search(lane.plane):
        return Role.HOST
    if lane.name.endswith(("XLA Modules", "Sparse Core Modules")):
        return Role.MODULES
    if lane.name.endswith("Async XLA Ops"):
        return Role.ASYNC if has_streams else Role.ASYNC_OPS
    if lane.name.endswith(("XLA Ops", "Sparse Core Ops")):
        return Role.OTHER if has_streams else Role.OPS
    is_stream = lane.name.startswith("Stream") if has_streams else "GPU" in lane.plane
    return Role.STREAM if is_stream else Role.OTHER


def device_of(lane: Lane) -> str:
    """A short name for a lane's device, such as "GPU:0" or "host"."""
    return _AROUND_DEVICE.sub("", lane.plane).replace("/host:CPU", "host") or "host"


def op_of(label: Label, role: Role) -> str:
    """The name of the instruction that an event ran, which is empty if it is no op."""
    if role in (Role.OPS, Role.ASYNC_OPS):
        match = _OP_TEXT.match(label.name)
        return match[1] if match else label.text("hlo_op")
    op = label.text("hlo_op")
    # On a host, the call that launches a kernel carries its op too, under a name of its own.
    return op if role == Role.STREAM or (role == Role.HOST and op == label.name) else ""
