"""Follows a value to its definition, through tuples, calls and loops, and folds constants."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.analysis.uses import is_known
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, TupleShape, compatible
from hlo_lab.ops import traits
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import converted_to
from hlo_lab.ops.op import signature_of
from hlo_lab.ops.table import bind
from hlo_lab.values.dtypes import Array, why_unholdable

RESHAPES = (*sorted(traits.RESHAPES), "convert", "transpose")
"""The opcodes whose result has the same numbers as their operand, in another shape or type."""
MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}
"""The direction of a comparison once its operands are swapped."""
_STEPS = 200_000
_MOST_ELEMENTS = 4096


class Exhausted(Exception):
    """The budget is spent. Calls that share computations can make exponentially many places."""


class Budget:
    """Bounds the number of steps that one analysis takes."""

    def __init__(self) -> None:
        self._left = _STEPS

    def spend(self) -> None:
        """Counts one step, and raises `Exhausted` if it is one too many."""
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
        """The result of this call."""
        return Place(self, self.computation.root_name)

    def inner(self, call: str, callee: str) -> Frame:
        """The frame in which the instruction `call` runs `callee`."""
        if (call, callee) not in self._inner:
            self.budget.spend()
            computation, caller = self.module.computations[callee], Place(self, call)
            self._inner[call, callee] = Frame(self.module, computation, caller, self.budget)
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
        is_state = self.opcode == "parameter" and caller and caller.opcode == "while"
        return caller if is_state else None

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

    def invariant_source(self, *also: str) -> Place:
        """As `source`, but goes on out of each loop that leaves the value unchanged."""
        place = self.source(*also)
        while (loop := place.loop) and is_unchanged(loop, place.path):
            place = loop.operands[0].at(place.path).source(*also)
        return place

    def _before(self, also: tuple[str, ...]) -> Place | None:
        instruction, caller, path = self.instruction, self.frame.caller, self.path
        opcode = instruction.opcode
        if opcode in traits.IDENTITIES or opcode in also or traits.is_annotation(instruction):
            return self.operands[0].at(path)
        if opcode == "get-tuple-element":
            return self.operands[0].at((int(instruction.attributes["index"]), *path))
        if opcode == "tuple" and path:
            return Place(self.frame, instruction.operands[path[0]], path[1:])
        if opcode in traits.CALLS:
            return next(self.callees()).root.at(path)
        if opcode == "copy-done":
            return self.operands[0].operands[0].at(path)
        if opcode != "parameter" or not caller or caller.opcode == "while":
            return None
        number = int(instruction.literal)
        if caller.opcode == "conditional":
            number = 1 + list(caller.callees()).index(self.frame)
        return Place(caller.frame, caller.instruction.operands[number], path)


def next_state(loop: Place, path: tuple[int, ...]) -> Place:
    """The definition of what a loop's body returns for this part of the state."""
    return loop.callee("body").root.at(path).source()


def is_unchanged(loop: Place, path: tuple[int, ...]) -> bool:
    """Whether this part of a loop's state is invariant."""
    after = next_state(loop, path)
    return after.loop == loop and after.path == path


def stepped(
    loop: Place, place: Place, through: Collection[str] = RESHAPES
) -> tuple[Place, Place, int] | None:
    """Matches a part of the loop's state plus or minus a step. Gives those two, and the sign."""
    if place.opcode not in ("add", "subtract"):
        return None
    a, b = (operand.source(*through) for operand in place.operands)
    for state, step in ((a, b), (b, a))[: 2 if place.opcode == "add" else 1]:
        if state.loop == loop and not is_unchanged(loop, state.path):
            return state, step, 1 if place.opcode == "add" else -1
    return None


def known_range(place: Place) -> tuple[float, float] | None:
    """The least and the greatest element, of a scalar constant or an `iota`."""
    place = place.invariant_source(*RESHAPES)
    if place.opcode == "iota":
        return 0, place.shape.dimensions[int(place.instruction.attributes["iota_dimension"])] - 1
    try:
        number = float(place.instruction.literal.strip("{ }") if place.opcode == "constant" else "")
    except ValueError:
        return None
    return (number, number) if abs(number) < 2**62 else None


def known(place: Place) -> float | None:
    """The one number that all elements have, if `known_range` shows that."""
    found = known_range(place)
    return found[0] if found and found[0] == found[1] else None


def small_constant(owner: Computation, name: str, depth: int = 5) -> Array | None:
    """Constant folding: the value of a small array that is at most `depth` steps from constants."""
    if (instruction := owner.by_name.get(name)) is None:
        return None
    shape = instruction.shape
    if not depth or not isinstance(shape, ArrayShape) or shape.dynamic or shape.is_token:
        return None
    if not is_known(shape) or why_unholdable(shape) or shape.element_count > _MOST_ELEMENTS:
        return None
    if instruction.is_elided or len(instruction.operands) > 4:
        return None
    operands: list[Any] = []
    for operand in instruction.operands:
        if (value := small_constant(owner, operand, depth - 1)) is None:
            return None
        operands.append(value)
    try:
        op = bind(instruction, [owner.by_name[name].shape for name in instruction.operands], {})
        if op is None or not op.is_pure or signature_of(type(op)).needs_machine:
            return None
        if not compatible(op.checked(), shape):
            return None
        with np.errstate(all="ignore"):
            return converted_to(op.evaluate(*operands), shape.element_type)
    except (Invalid, Unsupported, HloLabError):
        return None
