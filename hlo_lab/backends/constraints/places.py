"""Follows a value back through tuples, calls and fusions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, TupleShape

CALLS = ("call", "fusion")
RESHAPES = ("convert", "reshape", "bitcast", "broadcast", "transpose")
_SAME = ("copy", "opt-barrier", "domain")
_STEPS = 200_000


class Exhausted(Exception):
    """Calls that share computations can make more places than there is time for."""


class Budget:
    def __init__(self) -> None:
        self._left = _STEPS

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise Exhausted


class Frame:
    """One call of a computation."""

    def __init__(
        self, module: Module, computation: Computation, caller: Place | None, budget: Budget
    ) -> None:
        self.module, self.computation = module, computation
        self.caller, self.budget = caller, budget
        self._inner: dict[tuple[str, str], Frame] = {}

    @property
    def root(self) -> Place:
        return Place(self, self.computation.root_name)

    def inner(self, call: str, callee: str) -> Frame:
        if (call, callee) not in self._inner:
            self.budget.spend()
            computation = self.module.computations[callee]
            self._inner[call, callee] = Frame(
                self.module, computation, Place(self, call), self.budget
            )
        return self._inner[call, callee]


class Place(NamedTuple):
    """An instruction's value in one frame, or the part of it at `path`."""

    frame: Frame
    name: str
    path: tuple[int, ...] = ()

    @property
    def instruction(self) -> Instruction:
        return self.frame.computation.by_name[self.name]

    @property
    def opcode(self) -> str:
        return self.instruction.opcode

    @property
    def shape(self) -> ArrayShape:
        shape = self.instruction.shape
        for index in self.path:
            shape = shape.elements[index] if isinstance(shape, TupleShape) else shape
        (leaf,) = shape.leaves()
        return leaf

    @property
    def operands(self) -> list[Place]:
        return [Place(self.frame, name) for name in self.instruction.operands]

    @property
    def loop(self) -> Place | None:
        """If this is the state of a loop, as its body or condition gets it: that `while`."""
        caller = self.frame.caller
        return (
            caller if self.opcode == "parameter" and caller and caller.opcode == "while" else None
        )

    def at(self, path: tuple[int, ...]) -> Place:
        return self._replace(path=path)

    def callees(self) -> Iterator[Frame]:
        return (self.frame.inner(self.name, name) for _, name in self.instruction.calls)

    def callee(self, key: str) -> Frame:
        return self.frame.inner(self.name, dict(self.instruction.calls)[key])

    def source(self, *also: str) -> Place:
        """Where the value is computed. `also` has further opcodes to pass through."""
        place = self
        while before := place._before(also):
            self.frame.budget.spend()
            place = before
        return place

    def _before(self, also: tuple[str, ...]) -> Place | None:
        each, caller, path = self.instruction, self.frame.caller, self.path
        if each.opcode in _SAME or each.opcode in also or _is_marker(each):
            return self.operands[0].at(path)
        if each.opcode == "get-tuple-element":
            return self.operands[0].at((int(each.attributes["index"]), *path))
        if each.opcode == "tuple" and path:
            return Place(self.frame, each.operands[path[0]], path[1:])
        if each.opcode in CALLS:
            return next(self.callees()).root.at(path)
        if each.opcode == "copy-done":
            return self.operands[0].operands[0].at(path)
        if each.opcode != "parameter" or not caller or caller.opcode == "while":
            return None
        number = int(each.literal)
        if caller.opcode == "conditional":
            number = 1 + list(caller.callees()).index(self.frame)
        return Place(caller.frame, caller.instruction.operands[number], path)


def next_state(loop: Place, path: tuple[int, ...]) -> Place:
    return loop.callee("body").root.at(path).source()


def is_unchanged(loop: Place, path: tuple[int, ...]) -> bool:
    after = next_state(loop, path)
    return after.loop == loop and after.path == path


def known_range(place: Place) -> tuple[float, float] | None:
    """The least and the greatest element, of a scalar constant or an `iota`."""
    place = place.source(*RESHAPES)
    while (loop := place.loop) and is_unchanged(loop, place.path):
        place = loop.operands[0].at(place.path).source(*RESHAPES)
    if place.opcode == "iota":
        return 0, place.shape.dimensions[int(place.instruction.attributes["iota_dimension"])] - 1
    try:
        number = float(place.instruction.literal.strip("{ }") if place.opcode == "constant" else "")
    except ValueError:
        return None
    return (number, number) if abs(number) < 2**62 else None


def known(place: Place) -> float | None:
    found = known_range(place)
    return found[0] if found and found[0] == found[1] else None


def _is_marker(each: Instruction) -> bool:
    target = each.custom_call_target if each.opcode == "custom-call" else ""
    return target in ("Sharding", "AssumeGatherIndicesInBound", "annotate_device_placement")
