"""Where a run is, and the way back from the upgraded module that ran to the user's own."""

from dataclasses import dataclass
from typing import NamedTuple

from hlo_lab.backends.reference.plan import Place
from hlo_lab.ir.diagnostics import Finding, Severity
from hlo_lab.ir.module import Instruction, Module
from hlo_lab.ir.origins import Origin
from hlo_lab.transforms.driver import users_own

Calls = tuple[Place, ...]
"""The calls that led to an instruction, the outermost first."""


@dataclass(eq=False)
class Loop:
    """One run of a `while` or a `scan`."""

    place: Place
    calls: Calls
    """Those around it."""
    begun: int = 0
    """How many runs of its computations. A `while` takes turns, starting with its condition."""

    @property
    def iterations(self) -> int:
        """How many have begun."""
        return self.begun // 2 if self.place[1].opcode == "while" else self.begun


class Iteration(NamedTuple):
    """One iteration of a loop, from 1. A loop's condition counts with the iteration before it."""

    loop: Loop
    number: int


class Position:
    """How far one device has come. A watcher tells it of each call and each value."""

    def __init__(self) -> None:
        self.calls: Calls = ()
        self.loops: tuple[Iteration, ...] = ()
        self.step = 0
        self.runs: dict[int, int] = {}
        """By the id of the instruction."""
        self._open: dict[int, Loop] = {}

    def enter(self, calls: Calls) -> None:
        """Takes note that what follows runs inside these calls."""
        is_deeper, self.calls = len(calls) > len(self.calls), calls
        if is_deeper and (caller := calls[-1][1]).opcode in ("while", "scan"):
            if (loop := self._open.get(id(caller))) is None:
                loop = self._open[id(caller)] = Loop(calls[-1], calls[:-1])
            loop.begun += 1
            self.loops += (Iteration(loop, loop.iterations),)
        elif self.loops and len(self.loops[-1].loop.calls) >= len(calls):
            self.loops = self.loops[:-1]

    def advance(self, instruction: Instruction) -> None:
        """Counts one value."""
        key = id(instruction)
        self.step += 1
        self.runs[key] = self.runs.get(key, 0) + 1
        if self._open:
            self._open.pop(key, None)


def own_place(original: Module, place: Place) -> Place:
    """The user's own instruction for a place in the upgraded module."""
    return users_own(original, f"{place[0].name}/{place[1].name}") or place


def origin_at(original: Module, place: Place, calls: Calls) -> Origin:
    """The line and the pass of the user's own instruction for a place."""
    owner, instruction = own_place(original, place)
    return original.origins.of(owner, instruction, [own_place(original, call) for call in calls])


def finding_at(
    original: Module,
    place: Place,
    code: str,
    message: str,
    severity: Severity = "error",
    calls: Calls = (),
) -> Finding:
    """A finding about the user's own instruction for `place`. `message` goes after its name."""
    owner, instruction = own_place(original, place)
    route = [own_place(original, call) for call in calls]
    message = f"{instruction.name} {message}"
    return original.finding(owner, instruction, code, message, severity, calls=route)
