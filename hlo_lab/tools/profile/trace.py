"""What a reader makes of one host's file, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hlo_lab.inputs.protos.columns import Integers
from hlo_lab.ir.wording import shorten
from hlo_lab.values.memory import require_memory

Stats = Mapping[str, object]
LATEST_PS = 2**61
"""26 days. Times are kept below it, so that their sums cannot overflow."""
_LONGEST_WORDS = 4096
_BYTES_PER_EVENT, _BYTES_PER_LABEL = 300, 3000


def words(value: object) -> str:
    """Of a length that many events can share, and without JSON's lone surrogates."""
    return shorten(str(value), _LONGEST_WORDS).encode(errors="replace").decode()


def require_room(events: int, labels: int) -> None:
    """A few bytes of a file are enough for an event, and its tables take hundreds."""
    require_memory(events * _BYTES_PER_EVENT + labels * _BYTES_PER_LABEL, "the profile's events")


class Lane(NamedTuple):
    plane: str
    name: str
    is_async: bool = False


class Label(NamedTuple):
    """What many events share."""

    name: str
    stats: Stats

    def text(self, stat: str) -> str:
        return str(self.stats.get(stat, ""))


@dataclass(frozen=True, eq=False)
class Trace:
    """Each array has a value for each event. Times are in picoseconds."""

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
