"""Buffers, their assignment to allocations, and their live ranges."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from hlo_lab.ir.frames import Source
from hlo_lab.ir.shapes import Shape

ARGUMENT, OUTPUT, TEMPORARY, CONSTANT = "argument", "output", "temporary", "constant"
THREAD_LOCAL, OTHER = "thread-local", "other"
LIBRARY = "library"
"""Allocated by a library inside a fusion. XLA does not know of it, so it is always our estimate."""
KINDS = (ARGUMENT, CONSTANT, OUTPUT, TEMPORARY, THREAD_LOCAL, OTHER, LIBRARY)
XLA, ESTIMATE = "XLA", "estimate"

Position = tuple[str, tuple[int, ...]]
"""XLA's `HloPosition`: an instruction's name, and a shape index into its result."""


@dataclass(eq=False, slots=True)
class Buffer:
    """One array in memory. It is live from the step `start` to the step `end`."""

    name: str
    index: tuple[int, ...]
    size: int
    shape: Shape | None
    kind: str
    slot: object = None
    """Equal for buffers that reuse one slice of an allocation. None for a slice of its own."""
    start: int | None = None
    end: int = -1
    """The last step at which it is live."""
    padding: int = 0
    opcode: str = ""
    op_name: str = ""
    source: Source | None = None
    instruction: str = ""
    """The name in the user's module, where a compile gave it another."""

    @property
    def position(self) -> Position:
        """Where it is defined."""
        return self.name, self.index

    @property
    def label(self) -> str:
        """The name to show."""
        return self.instruction or self.name

    @property
    def position_text(self) -> str:
        """Its name and shape index as XLA writes them, as in `fusion.5{1}`."""
        return f"{self.name}{{{','.join(map(str, self.index))}}}" if self.index else self.name

    def is_live_at(self, step: int) -> bool:
        """Whether its live range includes this step."""
        return self.start is not None and self.start <= step <= self.end


@dataclass
class BufferAssignment:
    """The buffers and allocations of one program, with its schedule if that is known."""

    totals: dict[str, int] = field(default_factory=dict)
    """The sizes of the allocations, by kind."""
    stated_total: int | None = None
    buffers: list[Buffer] = field(default_factory=list)
    schedule: list[str] = field(default_factory=list)
    peak_step: int | None = None
    """Where XLA says that the peak is."""
    listed_sizes: dict[Position, int] = field(default_factory=dict)
    """As XLA lists them there."""
    notes: list[str] = field(default_factory=list)

    def allocate(self, kind: str, size: int) -> None:
        """Adds an allocation to the totals."""
        self.totals[kind] = self.totals.get(kind, 0) + size


def kind_of(*, parameter: bool, constant: bool, output: bool, thread_local: bool) -> str:
    """The kind of an allocation, from its flags. A donated argument's stays an argument."""
    flags = {ARGUMENT: parameter, CONSTANT: constant, OUTPUT: output, THREAD_LOCAL: thread_local}
    return next((kind for kind, is_set in flags.items() if is_set), TEMPORARY)


def _live_ranges(buffers: Sequence[Buffer]) -> list[tuple[Buffer, int, int]]:
    """Each buffer's first and last step, less those at which the next one has its bytes."""
    slots: dict[object, list[tuple[Buffer, int]]] = {}
    for buffer in buffers:
        if buffer.start is not None:
            slots.setdefault(buffer if buffer.slot is None else buffer.slot, []).append(
                (buffer, buffer.start)
            )
    found = []
    for sharers in slots.values():
        sharers.sort(key=lambda pair: (pair[1], pair[0].end))
        reach = sharers[0][0].end
        for (buffer, start), (later, handover) in pairwise(sharers):
            found.append((buffer, start, min(reach, handover - 1)))
            reach = max(reach, later.end)
        found.append((*sharers[-1], reach))
    return [span for span in found if span[1] <= span[2]]


def live_bytes(buffers: Sequence[Buffer], steps: int) -> dict[str, list[int]]:
    """For each kind, the bytes in use at each step."""
    changes: dict[str, list[int]] = {}
    for buffer, start, end in _live_ranges(buffers):
        if buffer.kind not in changes:
            changes[buffer.kind] = [0] * (steps + 1)
        changes[buffer.kind][min(start, steps)] += buffer.size
        changes[buffer.kind][min(end + 1, steps)] -= buffer.size
    return {kind: list(accumulate(changes[kind][:-1])) for kind in KINDS if kind in changes}


def holding_at(buffers: Sequence[Buffer], step: int) -> list[Buffer]:
    """The buffers that hold memory at a step: one for each slice that is in use."""
    return [buffer for buffer, start, end in _live_ranges(buffers) if start <= step <= end]


def largest_first(buffers: Sequence[Buffer]) -> tuple[Buffer, ...]:
    """The buffers sorted by size."""
    return tuple(sorted(buffers, key=lambda buffer: -buffer.size))
