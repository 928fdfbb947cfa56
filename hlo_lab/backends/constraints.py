"""Input constraints: what a module asks of its inputs, so that generated ones suit their use.

An op such as `gather` or `sqrt` constrains an operand, and a loop constrains its start, its step
and its limit. Each constraint is propagated back to a parameter or an elided constant.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from hlo_lab.analysis.dataflow import (
    MIRRORED,
    RESHAPES,
    Budget,
    Exhausted,
    Frame,
    Place,
    is_unchanged,
    known,
    known_range,
    next_state,
    stepped,
)
from hlo_lab.ir.module import Module
from hlo_lab.ir.shapes import ShapeIndex, kind_of
from hlo_lab.ops import traits
from hlo_lab.values.dtypes import integer_range


class Use(IntEnum):
    """Why a value is constrained. Where two constraints cannot both be met, the earlier wins."""

    LOOP = 0
    SIZE = 1
    INDEX = 2
    DOMAIN = 3


@dataclass(frozen=True)
class InputConstraint:
    """The range, and the form, that one use of a value needs it to have."""

    use: Use
    low: float
    high: float = math.inf
    """Like `low`, it is included."""
    columns: tuple[int, ...] = ()
    """For index vectors along the last axis, the highest value of each entry."""
    bound: int | None = None
    """For the size of a dynamic dimension, its bound."""
    is_sorted: bool = False
    is_definite: bool = False

    def within(self, low: float, high: float) -> "InputConstraint":
        """The same use, of a value from which this one is computed."""
        return replace(self, low=low, high=high, columns=(), bound=None)


def _combined(constraints: Iterable[InputConstraint]) -> InputConstraint:
    total, *others = sorted(constraints, key=lambda one: (one.use, -one.high, one.low))
    for other in others:
        low, high = max(total.low, other.low), min(total.high, other.high)
        if low <= high:
            bounds = [x.bound for x in (total, other) if x.bound is not None]
            total = InputConstraint(
                total.use,
                low,
                high,
                total.columns if total.columns == other.columns else (),
                min(bounds, default=None),
                total.is_sorted or other.is_sorted,
                total.is_definite or other.is_definite,
            )
    return total


_Placed = Iterator[tuple[Place, InputConstraint]]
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
# The module may be wrong, and unchecked.
_MISFITS = (LookupError, ValueError, StopIteration)


def input_constraints(module: Module) -> dict[tuple[str, str], dict[ShapeIndex, InputConstraint]]:
    """The constraints on parameters and elided constants: by computation and name, then by leaf."""
    propagation, loops = _Propagation(), []
    with contextlib.suppress(Exhausted):
        for place in _notable_places(module):
            if place.opcode == "while":
                loops.append(place)
            elif place.opcode in _RULES:
                with contextlib.suppress(*_MISFITS):
                    propagation.propagate(_RULES[place.opcode](place))
        for loop in loops:
            with contextlib.suppress(*_MISFITS):
                propagation.propagate(_loop(loop, propagation.on_state))
    found: dict[tuple[str, str], dict[ShapeIndex, InputConstraint]] = {}
    for (owner, name, path), constraints in propagation.arrived.items():
        found.setdefault((owner, name), {})[path] = _combined(constraints)
    return found


def _notable_places(module: Module) -> Iterator[Place]:
    notable = {
        owner.name: [
            x.name for x in owner.instructions if x.opcode in _RULES or x.opcode in _ENTERED
        ]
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


class _Propagation:
    """Takes constraints back to the parameters and elided constants that values come from."""

    def __init__(self) -> None:
        self.arrived: dict[_Key, list[InputConstraint]] = defaultdict(list)
        self.on_state: dict[Place, list[InputConstraint]] = defaultdict(list)
        self._seen: set[tuple[Place, InputConstraint]] = set()

    def propagate(self, placed: _Placed) -> None:
        pending = list(placed)
        while pending:
            place, constraint = pending.pop()
            place = place.source()
            if constraint.low > constraint.high or (place, constraint) in self._seen:
                continue
            place.frame.budget.spend()
            self._seen.add((place, constraint))
            if loop := place.loop:
                self.on_state[loop.at(place.path)].append(constraint)
                pending.append((loop.operands[0].at(place.path), constraint))
            elif place.opcode == "parameter" or place.instruction.is_elided:
                owner = place.frame.computation.name
                self.arrived[owner, place.name, place.path].append(constraint)
            else:
                pending += _before(place, constraint)


def _before(place: Place, constraint: InputConstraint) -> _Placed:
    opcode, operands = place.opcode, place.operands
    if opcode == "while":
        yield next_state(place.at(()), place.path), constraint
    elif opcode == "conditional":
        yield from ((frame.root.at(place.path), constraint) for frame in place.callees())
    elif opcode in _FROM:
        yield from _moved(place, operands[_FROM[opcode]], constraint)
    elif opcode in ("add", "subtract", "multiply", "divide"):
        for operand, low, high in _inverted(opcode, *operands, constraint=constraint):
            # An index below 0 is only the other half of Python's rule for negative ones.
            yield operand, constraint.within(max(low, 0), high)
    elif opcode == "reduce" and len(operands) == 2:
        share = operands[0].shape.element_count // max(place.shape.element_count, 1)
        if constraint.high == math.inf or constraint.high >= share > 0:
            term = constraint.within(0, constraint.high / max(share, 1))
            yield operands[0], replace(term, is_definite=False)


def _moved(place: Place, sources: list[Place], constraint: InputConstraint) -> _Placed:
    shape = place.shape
    if kind_of(shape.element_type) in ("signed", "unsigned") and constraint.high < math.inf:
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


# What each op asks of its operands.


def _starts(place: Place) -> _Placed:
    x, *rest = place.operands
    sizes = (place if place.opcode == "dynamic-slice" else rest.pop(0)).shape.dimensions
    for start, room, size in zip(rest, x.shape.dimensions, sizes, strict=True):
        yield start, InputConstraint(Use.INDEX, 0, room - size)


def _vectors(place: Place, indices: Place, highs: list[int]) -> _Placed:
    attributes = place.instruction.attributes
    is_last = attributes.integer("index_vector_dim") == indices.shape.rank - 1
    columns = tuple(highs) if is_last and len(highs) > 1 else ()
    is_sorted = attributes.get("indices_are_sorted") == "true"
    high = min(highs, default=0)
    yield indices, InputConstraint(Use.INDEX, 0, high, columns, is_sorted=is_sorted)


def _axes(place: Place, key: str) -> tuple[int, ...]:
    return place.instruction.attributes.integers(key) or ()


def _gather(place: Place) -> _Placed:
    x, indices = place.operands
    room, sizes = x.shape.dimensions, _axes(place, "slice_sizes")
    return _vectors(place, indices, [room[n] - sizes[n] for n in _axes(place, "start_index_map")])


def _scatter(place: Place) -> _Placed:
    operands = place.operands
    room, updates = operands[0].shape.dimensions, operands[-1].shape.dimensions
    absent = _axes(place, "inserted_window_dims") + _axes(place, "input_batching_dims")
    kept = [axis for axis in range(len(room)) if axis not in absent]
    sizes = dict(zip(kept, (updates[n] for n in _axes(place, "update_window_dims")), strict=True))
    highs = [room[n] - sizes.get(n, 1) for n in _axes(place, "scatter_dims_to_operand_dims")]
    return _vectors(place, operands[len(operands) // 2], highs)


def _size(bound: int) -> InputConstraint:
    return InputConstraint(Use.SIZE, min(1, bound), bound, bound=bound)


def _set_size(place: Place) -> _Placed:
    yield place.operands[1], _size(place.shape.dimensions[_axes(place, "dimensions")[0]])


def _all_sizes(place: Place) -> _Placed:
    shape = place.shape
    for axis, (size, bound) in enumerate(zip(place.operands[1:], shape.dimensions, strict=True)):
        is_dynamic = axis in shape.dynamic
        yield size, _size(bound) if is_dynamic else InputConstraint(Use.SIZE, bound, bound)


def _groups(place: Place) -> _Placed:
    x, _, sizes = place.operands
    rows = x.shape.dimensions[_axes(place, "lhs_ragged_dims")[0]]
    yield sizes, InputConstraint(Use.SIZE, 0, rows // max(sizes.shape.dimensions[-1], 1))


def _branch(place: Place) -> _Placed:
    yield place.operands[0], InputConstraint(Use.INDEX, 0, len(place.operands) - 2)


def _one_hot(place: Place) -> _Placed:
    if place.instruction.attributes.get("direction") == "EQ":
        for label, other in (place.operands, place.operands[::-1]):
            if (classes := other.source(*RESHAPES)).opcode == "iota":
                width = classes.shape.dimensions[_axes(classes, "iota_dimension")[0]]
                yield label, InputConstraint(Use.INDEX, 0, width - 1)


def _divisor(place: Place) -> _Placed:
    if kind_of(place.shape.element_type) in ("signed", "unsigned"):
        yield place.operands[1], InputConstraint(Use.DOMAIN, 1)


def _positive(place: Place) -> _Placed:
    if kind_of(place.shape.element_type) == "float":
        yield place.operands[0], InputConstraint(Use.DOMAIN, 0)


def _definite(place: Place) -> _Placed:
    for matrix in [operand for operand in place.operands if operand.shape.rank][:1]:
        yield matrix, InputConstraint(Use.DOMAIN, 0, is_definite=True)


def _call(place: Place) -> _Placed:
    target = place.instruction.custom_call_target
    if "potrf" in target or target == "__cusolver$cholesky":
        return _definite(place)
    return _all_sizes(place) if target == "SliceToDynamic" else iter(())


_RULES: dict[str, Callable[[Place], _Placed]] = {
    "dynamic-slice": _starts,
    "dynamic-update-slice": _starts,
    "gather": _gather,
    "scatter": _scatter,
    "set-dimension-size": _set_size,
    "dynamic-reshape": _all_sizes,
    "ragged-dot": _groups,
    "conditional": _branch,
    "compare": _one_hot,
    "divide": _divisor,
    "remainder": _divisor,
    "cholesky": _definite,
    "custom-call": _call,
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log-plus-one"), _positive),
}


# What a loop asks of its start, its step and its limit, if it is to end soon.

_FEWEST_ITERATIONS, _MOST_ITERATIONS = 2, 4
_SMALL = InputConstraint(Use.LOOP, 1, 3)
_NEGATED = {"LT": "GE", "LE": "GT", "GT": "LE", "GE": "LT", "EQ": "NE", "NE": "EQ"}

_OnState = Mapping[Place, Sequence[InputConstraint]]
"""What the body asks of each part of a loop's state, by the `while` with that path."""


def _loop(loop: Place, on_state: _OnState) -> _Placed:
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
) -> _Placed:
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
