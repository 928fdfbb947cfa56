"""Finds the constraints on a module's inputs.

An op such as `gather` or `sqrt` constrains an operand, and a loop constrains its start, its step
and its limit. Each constraint is propagated back to a parameter or an elided constant.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace

from hlo_lab.analysis.dataflow import (
    RESHAPES,
    Budget,
    Exhausted,
    Frame,
    Place,
    TripCounts,
    known,
    known_range,
    next_state,
)
from hlo_lab.backends.constraints.constraint import InputConstraint, Placed, Use, combined
from hlo_lab.backends.constraints.intervals import Intervals
from hlo_lab.backends.constraints.loops import loop_constraints
from hlo_lab.backends.constraints.rules import DOMAINS, RULES
from hlo_lab.backends.constraints.scales import repeated_factors, solver_matrices, weight_scales
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ShapeIndex, kind_of
from hlo_lab.ops import traits
from hlo_lab.values.dtypes import integer_range

_Key = tuple[str, str, ShapeIndex]
"""A computation, an instruction, and the path to a leaf of it."""

_ENTERED = traits.CALLS | traits.CONTROL_FLOW
_FROM = {
    **{opcode: traits.moved_operands(opcode) for opcode in traits.DATA_MOVEMENT},
    **dict.fromkeys((*RESHAPES, "all-gather"), slice(1)),
    **dict.fromkeys(("minimum", "maximum"), slice(None)),
    "select": slice(1, 3),
    "clamp": slice(1, 2),
}
"""For each op that only moves or chooses elements, the operands that they come from."""
_LINEAR = ("add", "subtract", "multiply", "divide")
# The module may be wrong, and unchecked.
_MISFITS = (LookupError, ValueError, StopIteration, OverflowError)


def input_constraints(module: Module) -> dict[tuple[str, str], dict[ShapeIndex, InputConstraint]]:
    """The constraints on parameters and elided constants: by computation and name, then by leaf."""
    propagation = _Propagation()
    # Each has a budget of its own, so that a huge module's indices do not wait for its weights.
    for find in (_of_indices, _of_domains, _of_scales):
        with contextlib.suppress(Exhausted):
            for placed in find(module, propagation):
                with contextlib.suppress(*_MISFITS):
                    propagation.propagate(placed)
    found: dict[tuple[str, str], dict[ShapeIndex, InputConstraint]] = {}
    for (owner, name, path), constraints in propagation.arrived.items():
        found.setdefault((owner, name), {})[path] = combined(constraints)
    return found


def _of_indices(module: Module, propagation: "_Propagation") -> Iterator[Placed]:
    loops = []
    for place in _places(module, RULES):
        if place.opcode == "while":
            loops.append(place)
        elif place.opcode in RULES:
            yield RULES[place.opcode](place)
    yield from (loop_constraints(loop, propagation.on_state) for loop in loops)


def _of_domains(module: Module, propagation: "_Propagation") -> Iterator[Placed]:
    places = [place for place in _places(module, DOMAINS) if place.opcode in DOMAINS]
    # Where domains conflict the first wins, and a divisor of either sign is seldom 0.
    for place in sorted(places, key=lambda place: place.opcode == "divide"):
        yield DOMAINS[place.opcode](place, propagation.intervals)


def _of_scales(module: Module, _: "_Propagation") -> Iterator[Placed]:
    places, trips = list(_places(module, traits.PRODUCTS | {"custom-call"})), TripCounts(module)
    products = [place for place in places if traits.traits_of(place.instruction).is_product]
    yield from (weight_scales(products), solver_matrices(products, trips))
    yield from (repeated_factors(place, trips) for place in places if place.opcode == "while")


def _places(module: Module, opcodes: Container[str]) -> Iterator[Place]:
    """Each run of these opcodes and of those that call, in the order of the program."""
    notable = {
        owner.name: [
            x.name for x in owner.instructions if x.opcode in opcodes or x.opcode in _ENTERED
        ]
        for owner in module.definitions
    }

    def inside(frame: Frame) -> list[Place]:
        return [Place(frame, name) for name in reversed(notable[frame.computation.name])]

    pending = inside(Frame(module, module.entry, None, Budget()))
    while pending:
        place = pending.pop()
        place.frame.budget.spend()
        yield place
        with contextlib.suppress(*_MISFITS):
            for frame in place.callees() if place.opcode in _ENTERED else ():
                pending += inside(frame)


class _Propagation:
    """Takes constraints back to the parameters and elided constants that values come from."""

    def __init__(self) -> None:
        self.arrived: dict[_Key, list[InputConstraint]] = defaultdict(list)
        self.on_state: dict[Place, list[InputConstraint]] = defaultdict(list)
        self.intervals = Intervals()
        self._seen: set[tuple[Place, InputConstraint]] = set()

    def propagate(self, placed: Placed) -> None:
        pending = list(placed)
        while pending:
            place, constraint = pending.pop()
            place = place.source()
            if constraint.low > constraint.high or (place, constraint) in self._seen:
                continue
            place.frame.budget.spend()
            self._seen.add((place, constraint))
            if self._is_met(place, constraint):
                continue
            if loop := place.loop:
                self.on_state[loop.at(place.path)].append(constraint)
                pending.append((loop.operands[0].at(place.path), constraint))
            elif place.opcode == "parameter" or place.instruction.is_elided:
                owner = place.frame.computation.name
                self.arrived[owner, place.name, place.path].append(constraint)
            else:
                pending += _before(place, constraint, self.intervals)

    def _is_met(self, place: Place, constraint: InputConstraint) -> bool:
        is_range = constraint.use == Use.DOMAIN and not constraint.is_definite
        return is_range and self.intervals.fits(place, constraint.low, constraint.high)


def _before(place: Place, constraint: InputConstraint, intervals: Intervals) -> Placed:
    opcode, operands = place.opcode, place.operands
    if opcode == "while":
        yield next_state(place.at(()), place.path), constraint
    elif opcode == "conditional":
        yield from ((frame.root.at(place.path), constraint) for frame in place.callees())
    elif constraint.use == Use.IDENTITY and opcode not in RESHAPES:
        return  # A whole array of zeros would test nothing.
    elif opcode in _FROM:
        yield from _moved(place, operands[_FROM[opcode]], constraint)
    elif constraint.use == Use.DOMAIN:
        is_definite = constraint.is_definite and opcode in _LINEAR
        for operand, low, high in intervals.demands(place, constraint.low, constraint.high):
            yield operand, InputConstraint(Use.DOMAIN, low, high, is_definite=is_definite)
    elif constraint.use > Use.DOMAIN:
        if constraint.is_distinct and opcode in (*_LINEAR, "negate"):
            yield from ((operand, constraint) for operand in operands)
    elif opcode in _LINEAR:
        for operand, low, high in _inverted(opcode, *operands, constraint=constraint):
            # An index below 0 is only the other half of Python's rule for negative ones.
            yield operand, constraint.within(max(low, 0), high)
    elif opcode == "reduce" and len(operands) == 2:
        share = operands[0].shape.element_count // max(place.shape.element_count, 1)
        if constraint.high == math.inf or constraint.high >= share > 0:
            term = constraint.within(0, constraint.high / max(share, 1))
            yield operands[0], term


def _moved(place: Place, sources: list[Place], constraint: InputConstraint) -> Placed:
    shape = place.shape
    is_whole = kind_of(shape.element_type) in ("signed", "unsigned")
    if is_whole and constraint.high < math.inf:
        constraint = replace(
            constraint, high=min(constraint.high, integer_range(shape.element_type)[1])
        )
    widths = [source.shape.dimensions[-1:] for source in sources]
    if (
        constraint.columns
        and place.opcode == "concatenate"
        and widths == [(1,)] * len(constraint.columns)
    ):
        yield from zip(
            sources, (constraint.within(0, high) for high in constraint.columns), strict=True
        )
        return
    for source, width in zip(sources, widths, strict=True):
        is_kept = width == shape.dimensions[-1:] and place.opcode not in ("transpose", "reverse")
        yield source, constraint if is_kept else replace(constraint, columns=())


def _inverted(
    opcode: str, a: Place, b: Place, *, constraint: InputConstraint
) -> Iterator[tuple[Place, float, float]]:
    """Ranges for the operands that put the result in its own."""
    low, high = constraint.low, constraint.high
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
