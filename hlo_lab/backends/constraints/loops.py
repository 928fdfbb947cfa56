"""What a loop asks of its start, its step and its limit, if it is to end soon."""

from collections.abc import Iterator, Mapping, Sequence

from hlo_lab.analysis.dataflow import (
    MIRRORED,
    RESHAPES,
    Place,
    is_unchanged,
    known,
    next_state,
    stepped,
)
from hlo_lab.backends.constraints.constraint import InputConstraint, Placed, Use
from hlo_lab.ir.shapes import kind_of

_FEWEST_ITERATIONS, _MOST_ITERATIONS = 2, 4
_SMALL = InputConstraint(Use.LOOP, 1, 3)
_NEGATED = {"LT": "GE", "LE": "GT", "GT": "LE", "GE": "LT", "EQ": "NE", "NE": "EQ"}

_OnState = Mapping[Place, Sequence[InputConstraint]]
"""What the body asks of each part of a loop's state, by the `while` with that path."""


def loop_constraints(loop: Place, on_state: _OnState) -> Placed:
    """The constraints under which a `while` ends after a few iterations."""
    root = loop.callee("condition").root.source(*RESHAPES)
    if root.loop == loop and is_unchanged(loop, root.path):
        yield root, InputConstraint(Use.LOOP, 0, 0)
    for a, direction, b in _comparisons(loop, root):
        if counter := _counter(loop, a):
            yield from _counted(loop, counter, direction, b, on_state)
        elif counter := _counter(loop, b):
            yield from _counted(loop, counter, MIRRORED.get(direction, direction), a, on_state)
        else:
            # Doubling needs a start above 0, and an error shrinks only below a positive tolerance.
            yield from ((a, _SMALL), (b, _SMALL))


def _comparisons(loop: Place, root: Place) -> Iterator[tuple[Place, str, Place]]:
    """The comparisons in a loop's condition, each as it holds while the loop goes on."""
    pending, seen = [(root, False)], set()
    while pending:
        place, is_negated = pending.pop()
        if (place := place.source(*RESHAPES)) in seen:
            continue
        seen.add(place)
        if place.opcode == "compare":
            (a, b), direction = place.operands, place.instruction.attributes["direction"]
            yield a, _NEGATED[direction] if is_negated else direction, b
        elif place.opcode in ("and", "or", "not", "reduce"):
            pending += [
                (operand, is_negated != (place.opcode == "not")) for operand in place.operands
            ]
        elif place.loop == loop:
            pending.append((next_state(loop, place.path), is_negated))


def _counter(loop: Place, side: Place) -> tuple[Place, Place, int] | None:
    side = side.source(*RESHAPES)
    state = shifted[0] if (shifted := stepped(loop, side)) else side
    if state.loop != loop:
        return None
    found = stepped(loop, next_state(loop, state.path).source(*RESHAPES))
    return found if found and found[0].path == state.path else None


def _counted(
    loop: Place, counter: tuple[Place, Place, int], direction: str, limit: Place, on_state: _OnState
) -> Placed:
    state, step, sign = counter
    if (size := known(step)) is None:
        size = 1 if direction == "NE" else sign * (-1 if direction in ("GT", "GE") else 1)
        yield step, InputConstraint(Use.LOOP, size, size)
    stride, start = sign * size, loop.operands[0].at(state.path)
    first, last = known(start), known(limit)
    if first is None and last is None:
        yield start if stride > 0 else limit, InputConstraint(Use.LOOP, 0, 0)
        first, last = (0, None) if stride > 0 else (None, 0)
    is_whole = kind_of(state.shape.element_type) != "float" and abs(stride) == 1
    # Only a whole number of steps ever meets the limit.
    most = _MOST_ITERATIONS if is_whole or direction != "NE" else _FEWEST_ITERATIONS
    if first is not None and last is None:
        low, high = sorted(first + stride * n for n in (_FEWEST_ITERATIONS, most))
        for asked in on_state.get(loop.at(state.path), ()) if is_whole and stride > 0 else ():
            high = max(min(high, asked.high + (direction != "LE")), first)
        yield limit, InputConstraint(Use.LOOP, min(low, high), high)
    elif first is None and last is not None:
        low, high = sorted(last - stride * n for n in (_FEWEST_ITERATIONS, most))
        yield start, InputConstraint(Use.LOOP, low, high)
