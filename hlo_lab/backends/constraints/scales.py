"""Scales for generated weights, so that a deep or a repeated computation stays in range.

With values of size 1, each product grows by the root of its length. A few layers of that overflow
f16, or saturate every softmax, and two runs then agree on nothing but NaNs and zeros.
"""

import math
from collections.abc import Sequence

from hlo_lab.analysis.dataflow import RESHAPES, Place, TripCounts, is_unchanged
from hlo_lab.analysis.uses import Obstacle, checked_op
from hlo_lab.backends.constraints.constraint import InputConstraint, Placed, Use
from hlo_lab.backends.constraints.intervals import is_input
from hlo_lab.ops import traits
from hlo_lab.ops.op import first_elements

_MOVES = (*RESHAPES, "slice", "dynamic-slice", "reverse", "pad", "all-gather")
_SATURATING = ("exponential", "tanh", "logistic", "while")
_LONG_LOOP = 8
_MOST_PARTS = 64


def weight_scales(products: Sequence[Place]) -> Placed:
    """For each input that is a factor of these products, a scale that keeps the result's size.

    The earliest use decides, since the later ones are those of a backward pass. A lone product that
    nothing amplifies is left as it is.
    """
    instructions = products[0].frame.module.instructions if products else ()
    if len(products) < 2 and not any(x.opcode in _SATURATING for x in instructions):
        return
    seen: set[Place] = set()
    for place in products:
        operands = place.operands[:2]
        fixed = [found for x in operands if (found := _inputs_of(x, is_carried=False))]
        carried = [found for x in operands if (found := _inputs_of(x, is_carried=True))]
        sides = fixed or carried
        for factor in (factor for side in sides for factor in side if factor not in seen):
            seen.add(factor)
            scale = 2.0 ** -round(math.log2(_length(place)) / 2 / len(sides))
            if fixed and any(
                x.source(*_MOVES).loop and not _inputs_of(x, is_carried=False) for x in operands
            ):
                scale /= 2  # A loop applies it to its state again and again, so it has to contract.
            yield factor, InputConstraint(Use.SCALE, scale=scale)


def solver_matrices(products: Sequence[Place], trips: TripCounts) -> Placed:
    """A matrix that a loop applies until a test is met is an iterative solver's."""
    for place in products:
        loop = place.frame.caller
        while loop and loop.opcode != "while":
            loop = loop.frame.caller
        if loop and trips.of(loop.frame.computation, loop.instruction) is None:
            for x, other in (place.operands[:2], place.operands[1::-1]):
                if is_input(x) and other.shape.rank == 1:
                    yield x, InputConstraint(Use.SCALE, is_definite=True)


def _inputs_of(operand: Place, *, is_carried: bool) -> list[Place]:
    """The inputs that an operand is made of, if they are only moved.

    With `is_carried`, the first value of a loop's state counts too, as training updates weights.
    """
    found, pending = [], [operand]
    for place in pending:
        place = place.invariant_source(*_MOVES)
        if is_input(place):
            found.append(place)
        elif is_carried and (loop := place.loop):
            pending.append(loop.operands[0].at(place.path))
        elif place.opcode == "concatenate" and len(pending) < _MOST_PARTS:
            pending += place.operands
    return found


def _length(place: Place) -> float:
    """How many terms are summed for one element of a product."""
    frame = place.frame
    try:
        op = checked_op(place.instruction, frame.computation, frame.module.computations)
    except Obstacle:
        return 1
    work = op.work()
    return max(work.flops / 2 / max(first_elements(op.shape), 1), 1) if work else 1


def repeated_factors(loop: Place, trips: TripCounts) -> Placed:
    """Ranges for the inputs by which a long loop multiplies in each iteration.

    A scalar may be a time step or a learning rate, and an array the decay of a recurrence.
    """
    count = trips.of(loop.frame.computation, loop.instruction) or 0
    frames = [loop.callee("body")] if count >= _LONG_LOOP else []
    for frame in frames:
        for instruction in frame.computation.instructions:
            frame.budget.spend()
            place = Place(frame, instruction.name)
            if place.opcode in traits.CALLS:
                frames += place.callees()
            elif place.opcode == "multiply":
                for x, other in (place.operands, place.operands[::-1]):
                    state = other.source(*RESHAPES)
                    if not is_input(x) or is_input(other):
                        continue
                    if not x.invariant_source(*_MOVES).shape.rank:
                        yield x, InputConstraint(Use.SCALE, 0, 1 / count)
                    elif state.loop == loop and not is_unchanged(loop, state.path):
                        yield x, InputConstraint(Use.SCALE, 0, 1)
