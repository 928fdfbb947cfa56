"""Dataflow analyses: where a value is defined, constant folding and trip counts.

Values are followed through tuples, calls and loops. A trip count is known where the module states
it or its constants decide it.
"""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from hlo_lab.analysis.uses import is_known
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ArrayShape, TupleShape, compatible, kind_of
from hlo_lab.ops import traits
from hlo_lab.ops.faults import Invalid, Unsupported
from hlo_lab.ops.numerics import converted_to
from hlo_lab.ops.op import signature_of
from hlo_lab.ops.table import bind
from hlo_lab.values.dtypes import Array, integer_range, why_unholdable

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


_STATED = re.compile(r'known_trip_count\\?"?\s*:\s*\{\s*(?:\\?"?n\\?"?\s*:\s*\\?"?(\d{1,18})|\})')
_DEEPEST = 100
_TESTS = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}
_EXACT_BITS = {"f64": 53, "f32": 24, "f16": 11, "bf16": 8}


class TripCounts:
    """Finds the trip counts of a module's loops."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._calls = Counter(name for caller in module.instructions for _, name in caller.calls)

    def of(self, owner: Computation, loop: Instruction) -> int | None:
        """The trip count of a `while`, or None if it is not the same in every run or not known."""
        if stated := _STATED.search(loop.attributes.get("backend_config", "")):
            return int(stated[1] or 0)
        try:
            place = Place(self._frame(owner), loop.name)
            return _until_false(place, place.callee("condition").root, _DEEPEST)
        except (Exhausted, LookupError, ValueError, StopIteration):
            return None  # The module is broken or cut, which its check reports.

    def _frame(self, owner: Computation) -> Frame:
        """Arguments are followed outward for as long as a computation has a single caller."""
        module, chain = self._module, list[tuple[str, str]]()
        while self._calls[owner.name] == 1 and owner.name in module.callers:
            outer, call = module.callers[owner.name]
            if call.opcode not in traits.CONTROL_FLOW or len(chain) == _DEEPEST:
                break
            chain.append((call.name, owner.name))
            owner = outer
        frame = Frame(module, owner, None, Budget())
        for call_name, callee in reversed(chain):
            frame = frame.inner(call_name, callee)
        return frame


def _until_false(loop: Place, test: Place, depth: int) -> int | None:
    test = test.source(*traits.RESHAPES)
    if test.opcode == "and" and depth:
        test.frame.budget.spend()
        first, second = (_until_false(loop, side, depth - 1) for side in test.operands)
        return None if first is None or second is None else min(first, second)
    if test.opcode != "compare":
        return 0 if _number(test) == 0 else None
    (a, b), direction = test.operands, test.instruction.attributes["direction"]
    for side, way, other in ((a, direction, b), (b, MIRRORED.get(direction, direction), a)):
        if (counter := _counter(loop, side)) and (limit := _number(other)) is not None:
            trips = _trips(*counter, way, limit)
            ends = () if trips is None else (counter[0], counter[0] + trips * counter[1])
            kind = side.shape.element_type
            return trips if all(holds_exactly(kind, x) for x in ends) else None
    return None


def _counter(loop: Place, side: Place) -> tuple[int, int] | None:
    """What the condition sees at first, and what each trip adds to that."""
    state, offset = side.source(*traits.RESHAPES), 0
    if shifted := stepped(loop, state, traits.RESHAPES):
        if (amount := _number(shifted[1])) is None:
            return None
        state, offset = shifted[0], shifted[2] * amount
    if state.loop != loop:
        return None
    found = stepped(loop, next_state(loop, state.path).source(*traits.RESHAPES), traits.RESHAPES)
    if not found or found[0].path != state.path:
        return None
    start, step = _number(loop.operands[0].at(state.path)), _number(found[1])
    return None if start is None or step is None else (start + offset, found[2] * step)


def _trips(start: int, step: int, direction: str, limit: int) -> int | None:
    if not _TESTS[direction](start, limit):
        return 0
    if direction == "EQ":
        return 1 if step else None
    distance = limit - start + {"LE": 1, "GE": -1}.get(direction, 0)
    if distance * step <= 0 or (direction == "NE" and distance % step):
        return None
    return -(-distance // step)


def holds_exactly(element_type: str, value: int) -> bool:
    """Whether a type can count up to an integer without wrapping around or rounding."""
    if kind_of(element_type) in ("signed", "unsigned"):
        low, high = integer_range(element_type)
        return low <= value <= high
    return abs(value) <= 1 << _EXACT_BITS.get(element_type, 0)


def _number(place: Place) -> int | None:
    """The value of a whole scalar that is the same in every run."""
    place = place.invariant_source(*traits.RESHAPES)
    value = None if place.path else small_constant(place.frame.computation, place.name)
    if value is None or value.size != 1 or value.dtype.kind == "c":
        return None
    return int(value.item()) if float(value.item()).is_integer() else None
