"""How often a `while` runs its body, where the module says so or its constants decide it."""

import operator
import re
from collections import Counter

from hlo_lab.analysis.dataflow import (
    MIRRORED,
    Budget,
    Exhausted,
    Frame,
    Place,
    next_state,
    small_constant,
    stepped,
)
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import kind_of
from hlo_lab.ops import traits
from hlo_lab.values.dtypes import integer_range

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
            return trips if all(_holds(side.shape.element_type, x) for x in ends) else None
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


def _holds(element_type: str, value: int) -> bool:
    """Whether a counter reaches it without wrapping around or rounding."""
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
