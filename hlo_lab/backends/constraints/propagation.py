"""Carries each need back to the parameters and elided constants that its value comes from."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from hlo_lab.backends.constraints.loops import loop_asks
from hlo_lab.backends.constraints.places import (
    CALLS,
    RESHAPES,
    Budget,
    Exhausted,
    Frame,
    Place,
    known,
    known_range,
    next_state,
)
from hlo_lab.backends.constraints.uses import ASKS, Asks, Need, combined
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import kind_of
from hlo_lab.values.dtypes import integer_range

Key = tuple[str, str, tuple[int, ...]]
"""A computation, an instruction, and the path to a leaf of it."""

_ENTERED = (*CALLS, "while", "conditional")
_FROM_FIRST = (*RESHAPES, "slice", "dynamic-slice", "gather", "reverse", "pad", "all-gather")
_FROM = {
    **dict.fromkeys(_FROM_FIRST, slice(1)),
    **dict.fromkeys(("concatenate", "minimum", "maximum"), slice(None)),
    "dynamic-update-slice": slice(2),
    "select": slice(1, 3),
    "clamp": slice(1, 2),
}
"""For each op that only moves or chooses elements, the operands that they come from."""
# The module may be wrong, and unchecked.
_MISFITS = (LookupError, ValueError, StopIteration)


def needs_of(module: Module) -> dict[Key, Need]:
    flow, loops = _Flow(), []
    with contextlib.suppress(Exhausted):
        for place in _uses(module):
            if place.opcode == "while":
                loops.append(place)
            elif place.opcode in ASKS:
                with contextlib.suppress(*_MISFITS):
                    flow.carry(ASKS[place.opcode](place))
        for loop in loops:
            with contextlib.suppress(*_MISFITS):
                flow.carry(loop_asks(loop, flow.on_state))
    return {key: combined(needs) for key, needs in flow.arrived.items()}


def _uses(module: Module) -> Iterator[Place]:
    notable = {
        owner.name: [x.name for x in owner.instructions if x.opcode in ASKS or x.opcode in _ENTERED]
        for owner in module.definitions
    }
    frames = [Frame(module, module.entry, None, Budget())]
    while frames:
        frame = frames.pop()
        for place in (Place(frame, name) for name in notable[frame.computation.name]):
            frame.budget.spend()
            yield place
            with contextlib.suppress(*_MISFITS):
                frames += place.callees() if place.opcode in _ENTERED else ()


class _Flow:
    def __init__(self) -> None:
        self.arrived: dict[Key, list[Need]] = defaultdict(list)
        self.on_state: dict[Place, list[Need]] = defaultdict(list)
        self._seen: set[tuple[Place, Need]] = set()

    def carry(self, asks: Asks) -> None:
        pending = list(asks)
        while pending:
            place, need = pending.pop()
            place = place.source()
            if need.low > need.high or (place, need) in self._seen:
                continue
            place.frame.budget.spend()
            self._seen.add((place, need))
            if loop := place.loop:
                self.on_state[loop.at(place.path)].append(need)
                pending.append((loop.operands[0].at(place.path), need))
            elif place.opcode == "parameter" or place.instruction.is_elided:
                self.arrived[place.frame.computation.name, place.name, place.path].append(need)
            else:
                pending += _before(place, need)


def _before(place: Place, need: Need) -> Asks:
    opcode, operands = place.opcode, place.operands
    if opcode == "while":
        yield next_state(place.at(()), place.path), need
    elif opcode == "conditional":
        yield from ((frame.root.at(place.path), need) for frame in place.callees())
    elif opcode in _FROM:
        yield from _moved(place, operands[_FROM[opcode]], need)
    elif opcode in ("add", "subtract", "multiply", "divide"):
        for operand, low, high in _inverted(opcode, *operands, need=need):
            # An index below 0 is only the other half of Python's rule for negative ones.
            yield operand, need.within(max(low, 0), high)
    elif opcode == "reduce" and len(operands) == 2:
        share = operands[0].shape.element_count // max(place.shape.element_count, 1)
        if need.high == math.inf or need.high >= share > 0:
            yield operands[0], replace(need.within(0, need.high / max(share, 1)), is_definite=False)


def _moved(place: Place, sources: list[Place], need: Need) -> Asks:
    shape = place.shape
    if kind_of(shape.element_type) in ("signed", "unsigned") and need.high < math.inf:
        need = replace(need, high=min(need.high, integer_range(shape.element_type)[1]))
    widths = [each.shape.dimensions[-1:] for each in sources]
    if need.columns and place.opcode == "concatenate" and widths == [(1,)] * len(need.columns):
        yield from zip(sources, (need.within(0, high) for high in need.columns), strict=True)
        return
    for each, width in zip(sources, widths, strict=True):
        is_kept = width == shape.dimensions[-1:] and place.opcode not in ("transpose", "reverse")
        yield each, need if is_kept else replace(need, columns=())


def _inverted(
    opcode: str, a: Place, b: Place, *, need: Need
) -> Iterator[tuple[Place, float, float]]:
    """Ranges for the operands that put the result in its own."""
    low, high = need.low, need.high
    if opcode == "subtract":
        if fixed := known_range(b):
            yield a, low + fixed[1], high + fixed[0]
        elif (fixed := known_range(a)) and high < math.inf:
            yield b, fixed[1] - high, fixed[0] - low
    elif opcode == "divide":
        if (divisor := known(b) or 0) > 0:
            yield a, low * divisor, high * divisor
    else:
        for x, other in ((a, b), (b, a)):
            fixed = known_range(other)
            if opcode == "add" and fixed:
                yield x, low - fixed[0], high - fixed[1]
            elif opcode == "add":
                yield x, low / 2, high / 2
            elif fixed and fixed[0] == fixed[1] > 0:
                yield x, low / fixed[0], high / fixed[0]
