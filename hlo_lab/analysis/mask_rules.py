"""How what is `Known` of an op's operands carries over to its result."""

from collections.abc import Sequence
from dataclasses import replace

from hlo_lab.analysis.linear import Linear, variable
from hlo_lab.analysis.masks import Known, Taint, elementwise
from hlo_lab.ir.shapes import ArrayShape
from hlo_lab.ops.dynamic_dimensions import DynamicDimensions
from hlo_lab.ops.op import Family, Op
from hlo_lab.ops.opcodes.movement import Pad, Slice
from hlo_lab.ops.opcodes.reduction import ReduceWindow
from hlo_lab.ops.opcodes.reshaping import groups

_MOST_CASES = 8
_Positions = dict[int, Linear]
"""For each axis of an operand, the position that an element of the result comes from."""


def transferred(op: Op, rule: DynamicDimensions, leaf: int, operands: Sequence[Known]) -> Known:
    """What holds of one array of the result, apart from its sizes."""
    opcode = op.opcode
    if opcode == "get-dimension-size":
        return Known(value=operands[0].extents(op.operands[0])[_axis(op)])
    if op.pads and leaf:
        return Known(value=operands[0].extents(op.operands[0])[leaf - 1])
    ways = [_positions(op, rule, leaf, number, operands) for number in range(len(operands))]
    pairs = list(zip(operands, op.operands, ways, strict=True))
    moved = [x.moved(cases[0], shape) for x, shape, cases in pairs]
    if op.family is Family.ELEMENTWISE:
        return elementwise(op, operands if opcode == "convert" else moved)
    taint: Taint = frozenset().union(
        *(x.moved(case, shape).taint for x, shape, cases in pairs for case in cases)
    )
    if opcode == "concatenate" and op.result.rank == 1 and len(operands) > 1:
        is_scalars = all(x.dimensions == (1,) and not x.dynamic for x in op.operands)
        entries = (x.value and x.value.moved({}, (1,)) for x in operands if is_scalars)
        return Known(taint=taint, entries=tuple(entries))
    if isinstance(op, Slice) and operands[0].entries and op.result.dimensions == (1,):
        return Known(taint=taint, value=operands[0].entries[op.slice.parts[0][0]])
    is_exact = opcode in ("broadcast", "reshape", "transpose", "slice", "reverse", "concatenate")
    only_cuts = opcode == "set-dimension-size" and not operands[0].sizes[_axis(op)]
    if (is_exact and len(operands) == 1) or only_cuts:
        return replace(moved[0], taint=taint)
    return Known(taint=taint)


def _axis(op: Op) -> int:
    return op.attributes.integer("dimensions") or 0


def _positions(
    op: Op, rule: DynamicDimensions, leaf: int, number: int, operands: Sequence[Known]
) -> list[_Positions]:
    """Where in an operand an element of the result comes from, in each case that there is.

    It may come from anywhere along an axis that is left out.
    """
    shape, result = op.operands[number], list(op.shape.leaves())[leaf]
    sizes = operands[number].extents(shape)
    old, new = rule.operand(number, shape.rank), list(rule.result(leaf, result.rank))
    found = {n: variable(new.index(x)) for n, x in enumerate(old) if x and new.count(x) == 1}
    own = {axis: variable(axis) for axis in range(shape.rank)}
    if op.opcode == "concatenate":
        axis = _axis(op)
        for x, before in zip(operands[:number], op.operands, strict=False):
            own[axis] -= x.extents(before)[axis]
        return [own]
    if isinstance(op, ReduceWindow) and shape.rank:
        return _window_ends(op)
    if number:
        return [found if op.opcode != "dynamic-update-slice" else {}]
    if op.opcode == "set-dimension-size" or op.pads:
        return [own]
    if op.opcode == "reshape":
        return [_reshaped(shape, result)]
    if op.opcode == "reverse":
        axes = op.attributes.integers("dimensions") or ()
        return [own | {n: sizes[n] - 1 - own[n] for n in axes}]
    if isinstance(op, Slice):
        return [{n: own[n] * step + start for n, (start, _, step) in enumerate(op.slice.parts)}]
    if isinstance(op, Pad):
        return [{n: own[n] - x.low for n, x in enumerate(op.padding.edges) if not x.interior}]
    return _sliced_at(op, operands[0], operands[1:]) if op.opcode == "dynamic-slice" else [found]


def _reshaped(shape: ArrayShape, result: ArrayShape) -> _Positions:
    """The axes that a reshape keeps, and the static ones that it splits."""
    found = {}
    for old, new in groups(shape, result):
        if len(old) == 1 and (len(new) == 1 or not (shape.dynamic or result.dynamic)):
            position = Linear()
            for axis in new:
                position = position * result.dimensions[axis] + variable(axis)
            found[old[0]] = position
    return found


def _window_ends(op: ReduceWindow) -> list[_Positions]:
    """The corners of a window, since a linear expression is highest at one of them."""
    corners: list[_Positions] = [{}]
    for axis, span in enumerate(op.window.spans):
        if not span.edge.interior and len(corners) < _MOST_CASES:
            first = variable(axis) * span.stride - span.edge.low
            ends = {first, first + (span.reach - 1)}
            corners = [corner | {axis: end} for corner in corners for end in ends]
    return corners


def _sliced_at(op: Op, x: Known, starts: Sequence[Known]) -> list[_Positions]:
    """The start is clamped, so it is itself or an end of its range."""
    cases: list[_Positions] = [{}]
    for axis, start in enumerate(starts):
        room = op.operands[0].dimensions[axis] - op.result.dimensions[axis]
        # A start that is too high is lowered, which matters only if padding lies at the front.
        is_reversed = any(dict(where.terms).get(axis, 0) < 0 for _, where in x.taint)
        if not room:
            offsets = [Linear()]
        elif start.value and len(cases) < _MOST_CASES:
            # As for a `slice`, the first element alone counts as real.
            is_first = op.result.dimensions[axis] == 1 and all(
                where.axes == {axis} and where.highest([1] * len(starts)) <= 0
                for _, where in x.taint
            )
            below = [Linear()] if start.value.lowest() < 0 and not is_first else []
            above = [Linear(room)] if start.value.highest() > room and is_reversed else []
            offsets = [start.value, *below, *above]
        else:
            continue
        cases = [case | {axis: variable(axis) + at} for case in cases for at in offsets]
    return cases
