"""What each op asks of its operands."""

import math
from collections.abc import Callable

from hlo_lab.analysis.dataflow import RESHAPES, Place, known
from hlo_lab.backends.constraints.constraint import InputConstraint, Placed, Use
from hlo_lab.backends.constraints.intervals import TINY, Intervals, combiner, is_input
from hlo_lab.ir.shapes import kind_of

_IDENTITIES = {"add": 0, "xor": 0, "multiply": 1}
_COMMUTATIVE = (*_IDENTITIES, "maximum", "minimum", "and", "or")
_LONG_PRODUCT = 8
_FUNCTIONS = {
    "sqrt": (0, math.inf),
    **dict.fromkeys(("rsqrt", "log", "log2"), (TINY, math.inf)),
    "log-plus-one": (-1, math.inf),
    **dict.fromkeys(("acos", "asin", "atanh"), (-1, 1)),
    "acosh": (1, math.inf),
}
_SOLVERS = ("potrf", "cholesky", "trsm", "triangularSolve")


def _starts(place: Place) -> Placed:
    x, *rest = place.operands
    sizes = (place if place.opcode == "dynamic-slice" else rest.pop(0)).shape.dimensions
    for start, room, size in zip(rest, x.shape.dimensions, sizes, strict=True):
        yield start, InputConstraint(Use.INDEX, 0, room - size)


def _vectors(place: Place, indices: Place, highs: list[int], spacing: int = 0) -> Placed:
    """With a `spacing`, the windows that start at the indices are kept apart."""
    attributes = place.instruction.attributes
    is_last = attributes.integer("index_vector_dim") == indices.shape.rank - 1
    columns = tuple(highs) if is_last and len(highs) > 1 else ()
    is_sorted = attributes.get("indices_are_sorted") == "true"
    high = min(highs, default=0)
    yield (
        indices,
        InputConstraint(
            Use.INDEX,
            0,
            high,
            columns,
            is_sorted=is_sorted,
            is_distinct=spacing > 0,
            spacing=max(spacing, 1),
        ),
    )


def _axes(place: Place, key: str) -> tuple[int, ...]:
    return place.instruction.attributes.integers(key) or ()


def _gather(place: Place) -> Placed:
    x, indices = place.operands
    room, sizes = x.shape.dimensions, _axes(place, "slice_sizes")
    yield from _vectors(
        place, indices, [room[n] - sizes[n] for n in _axes(place, "start_index_map")]
    )


def _scatter(place: Place) -> Placed:
    operands = place.operands
    room, updates = operands[0].shape.dimensions, operands[-1].shape.dimensions
    absent = _axes(place, "inserted_window_dims") + _axes(place, "input_batching_dims")
    kept = [axis for axis in range(len(room)) if axis not in absent]
    sizes = dict(zip(kept, (updates[n] for n in _axes(place, "update_window_dims")), strict=True))
    axes = _axes(place, "scatter_dims_to_operand_dims")
    highs = [room[n] - sizes.get(n, 1) for n in axes]
    may_collide = (
        combiner(place) in _COMMUTATIVE
        and place.instruction.attributes.get("unique_indices") != "true"
    )
    spacing = (
        0
        if may_collide
        else max((sizes.get(n, 1) for n in axes if sizes.get(n) != room[n]), default=1)
    )
    yield from _vectors(place, operands[len(operands) // 2], highs, spacing)


def _size(bound: int) -> InputConstraint:
    return InputConstraint(Use.SIZE, min(1, bound), bound, bound=bound)


def _set_size(place: Place) -> Placed:
    yield place.operands[1], _size(place.shape.dimensions[_axes(place, "dimensions")[0]])


def _all_sizes(place: Place) -> Placed:
    shape = place.shape
    for axis, (size, bound) in enumerate(zip(place.operands[1:], shape.dimensions, strict=True)):
        is_dynamic = axis in shape.dynamic
        yield size, _size(bound) if is_dynamic else InputConstraint(Use.SIZE, bound, bound)


def _groups(place: Place) -> Placed:
    x, _, sizes = place.operands
    rows = x.shape.dimensions[_axes(place, "lhs_ragged_dims")[0]]
    yield sizes, InputConstraint(Use.SIZE, 0, rows // max(sizes.shape.dimensions[-1], 1))


def _branch(place: Place) -> Placed:
    yield place.operands[0], InputConstraint(Use.INDEX, 0, len(place.operands) - 2)


def _one_hot(place: Place) -> Placed:
    if place.instruction.attributes.get("direction") == "EQ":
        for label, other in (place.operands, place.operands[::-1]):
            if (classes := other.source(*RESHAPES)).opcode == "iota":
                width = classes.shape.dimensions[_axes(classes, "iota_dimension")[0]]
                yield label, InputConstraint(Use.INDEX, 0, width - 1)


def _ragged_exchange(place: Place) -> Placed:
    """Every device gets the same inputs, and each has to expect as many rows as it is sent."""
    x, output, starts, sent, places, received = place.operands
    for offsets, array in ((starts, x), (places, output)):
        yield offsets, InputConstraint(Use.INDEX, 0, array.shape.dimensions[0] - 1)
    yield from ((sizes, InputConstraint(Use.SIZE, 1, 1)) for sizes in (sent, received))


def _initial_values(place: Place) -> Placed:
    """Folding in a second time changes nothing for `maximum`, `minimum`, `and` and `or`."""
    operands = place.operands
    first = 2 if place.opcode == "select-and-scatter" else len(operands) // 2
    for number, start in enumerate(operands[first:]):
        if (identity := _IDENTITIES.get(combiner(place, number))) is not None:
            yield start, InputConstraint(Use.IDENTITY, identity, identity)
    if place.opcode == "reduce" and combiner(place) == "multiply":
        length = operands[0].shape.element_count // max(place.at((0,)).shape.element_count, 1)
        if length > _LONG_PRODUCT and kind_of(operands[0].shape.element_type) == "float":
            spread = 1 / math.sqrt(length)
            yield operands[0], InputConstraint(Use.SCALE, 1 - spread, 1 + spread)


def _sort(place: Place) -> Placed:
    if len(place.operands) > 1 and place.instruction.attributes.get("is_stable") != "true":
        comparator = place.callee("to_apply").computation
        for number, parameter in enumerate(comparator.parameters):
            if comparator.users[parameter.name]:
                yield place.operands[number // 2], InputConstraint(Use.ORDER, is_distinct=True)


def _library_sizes(place: Place) -> Placed:
    if place.instruction.custom_call_target == "SliceToDynamic":
        yield from _all_sizes(place)


RULES: dict[str, Callable[[Place], Placed]] = {
    "dynamic-slice": _starts,
    "dynamic-update-slice": _starts,
    "gather": _gather,
    "scatter": _scatter,
    "set-dimension-size": _set_size,
    "dynamic-reshape": _all_sizes,
    "ragged-dot": _groups,
    "ragged-all-to-all": _ragged_exchange,
    "conditional": _branch,
    "compare": _one_hot,
    "sort": _sort,
    "custom-call": _library_sizes,
    **dict.fromkeys(("reduce", "reduce-window", "select-and-scatter"), _initial_values),
}
"""By opcode, the constraints without which a result is not defined, or tests little."""


def _function(place: Place, _: Intervals) -> Placed:
    if kind_of(place.shape.element_type) == "float":
        yield place.operands[0], InputConstraint(Use.DOMAIN, *_FUNCTIONS[place.opcode])


def _divisor(place: Place, intervals: Intervals) -> Placed:
    divisor, kind = place.operands[1], kind_of(place.shape.element_type)
    if kind != "complex" and intervals.of(divisor)[1] > 0:
        # A square is positive anyway, but that of an input comes too close to 0.
        source = divisor.source(*RESHAPES)
        least = (
            1 / 16 if source.opcode == "multiply" and all(map(is_input, source.operands)) else TINY
        )
        yield divisor, InputConstraint(Use.DOMAIN, least if kind == "float" else 1)


def _exponential(place: Place, _: Intervals) -> Placed:
    kind = place.shape.element_type
    if kind_of(kind) == "float" and not is_input(place.operands[0]):
        yield place.operands[0], InputConstraint(Use.DOMAIN, high=8 if kind == "f16" else 64)


def _power(place: Place, _: Intervals) -> Placed:
    base, exponent = place.operands
    number = known(exponent)
    if kind_of(place.shape.element_type) == "float" and (
        number is None or number % 1 or number < 0
    ):
        yield base, InputConstraint(Use.DOMAIN, TINY)


def _limits(place: Place, _: Intervals) -> Placed:
    """XLA's simplifier takes it that the limits of a `clamp` are in order."""
    low, high = place.operands[::2]
    middle = next((x for x in map(known, (low, high)) if x is not None), 0)
    if is_input(low):
        yield low, InputConstraint(Use.DOMAIN, high=middle)
    if is_input(high):
        yield high, InputConstraint(Use.DOMAIN, middle)


def _solver(place: Place, _: Intervals) -> Placed:
    target = place.instruction.custom_call_target
    if place.opcode != "custom-call" or any(name in target for name in _SOLVERS):
        for matrix in [operand for operand in place.operands if operand.shape.rank][:1]:
            yield matrix, InputConstraint(Use.DOMAIN, 0, is_definite=True)
    elif "gtsv" in target:  # The main diagonal has to outweigh the two beside it.
        for diagonal, ends in zip(place.operands, ((-1, 1), (3, 4), (-1, 1)), strict=False):
            yield diagonal, InputConstraint(Use.DOMAIN, *ends)


DOMAINS: dict[str, Callable[[Place, Intervals], Placed]] = {
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(("divide", "remainder"), _divisor),
    **dict.fromkeys(("cholesky", "triangular-solve", "custom-call"), _solver),
    "exponential": _exponential,
    "power": _power,
    "clamp": _limits,
}
"""By opcode, the constraints that keep an op from making a NaN or an infinity."""
