"""Turns what a user passes into operands: constants of the right type, tuples and broadcasts."""

from collections.abc import Sequence
from typing import Any

from hlo_lab.builder.constants import constant, holds_values, own_type
from hlo_lab.builder.shapes import require_array
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value
from hlo_lab.ir.attributes import braced
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape, TupleShape
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import OPCODES, Family
from hlo_lab.ops.rules import array, require_same_type, shown

_OF_ONE_TYPE = (Family.ELEMENTWISE, Family.MOVEMENT, Family.REDUCTION, Family.ALGEBRA)


def operand(tape: Tape, given: Any, like: Shape | None = None) -> Value:
    """A Python tuple becomes a tuple. Data takes its type from `like`."""
    if isinstance(given, Value):
        return tape.require_own(given)
    is_wanted = isinstance(like, TupleShape) and isinstance(given, list)
    if isinstance(given, tuple) or holds_values(given) or is_wanted:
        shapes = like.elements if isinstance(like, TupleShape) else ()
        hints = shapes if len(shapes) == len(given) else [None] * len(given)
        pairs = zip(given, hints, strict=True)
        return tape.add("tuple", [operand(tape, *pair) for pair in pairs])
    return constant(tape, given, like.element_type if isinstance(like, ArrayShape) else None)


def array_operand(tape: Tape, given: Any) -> Value:
    value = tape.require_own(given) if isinstance(given, Value) else constant(tape, given)
    require_array(value)
    return value


def listed(given: Any) -> list[Any]:
    """From one operand, or a list of values."""
    return list(given) if isinstance(given, list | tuple) and holds_values(given) else [given]


def operands_of(
    tape: Tape, opcode: str, given: Sequence[Any], result: Shape | None = None
) -> list[Value]:
    """Data takes the type of the values that the op pairs it with."""
    roles = _roles(opcode, len(given))
    if roles is None:
        return [operand(tape, each) for each in given]
    types: dict[object, str] = {}
    for role, each in zip(roles, given, strict=True):
        if isinstance(each, Value) and isinstance(each.shape, ArrayShape):
            types.setdefault(role, each.shape.element_type)
    if isinstance(result, ArrayShape):
        types.setdefault("result", result.element_type)

    def typed(role: object, each: Any) -> Value:
        if holds_values(each):
            return operand(tape, each)
        if role not in types:
            peers = [x for r, x in zip(roles, given, strict=True) if r == role]
            data = [x for x in peers if not holds_values(x)]
            types[role] = str(role) if role in ("s32", "pred") else own_type(data)
        return constant(tape, each, types[role])

    return list(map(typed, roles, given))


def require_unmixed(opcode: str, operands: Sequence[Value]) -> None:
    first: dict[object, Value] = {}
    for role, each in zip(_roles(opcode, len(operands)) or (), operands, strict=False):
        require_same_type(require_array(first.setdefault(role, each)), require_array(each))


def _roles(opcode: str, count: int) -> list[object] | None:
    """Operands of one role have one type. A role that names a type gives it to lone data."""
    half, apart = count // 2, list[object](range(count))
    leading: dict[str, list[object]] = {
        **dict.fromkeys(("sort", "stochastic-convert"), apart),
        **{key: [*apart[:half], *apart[:half], 0] for key in ("reduce", "reduce-window")},
        **{key: [0, "s32"] for key in ("gather", "dynamic-slice", "dynamic-reshape")},
        **{key: [0, 0, "s32"] for key in ("dynamic-update-slice", "ragged-dot")},
        "set-dimension-size": [0, "s32"],
        "scatter": [*apart[:half], "s32", *apart[:half]],
        "select": ["pred", 0],
        "rng": ["result"],
    }
    definition = OPCODES[opcode]
    if opcode not in leading and (definition.family not in _OF_ONE_TYPE or definition.is_opaque):
        return None
    roles = leading.get(opcode, [0])
    return (roles + roles[-1:] * count)[:count]


def broadcast_together(tape: Tape, values: Sequence[Value]) -> list[Value]:
    sizes = common_sizes([require_array(each) for each in values])
    return [stretched(tape, each, sizes) for each in values]


def common_sizes(shapes: Sequence[ArrayShape], spared: int = 0) -> list[int]:
    """NumPy's rule, for all but the last `spared` dimensions. A dynamic one is never stretched."""
    sizes = []
    for back in range(max(each.rank for each in shapes), spared, -1):
        found = {
            x.dimensions[-back] for x in shapes if x.rank >= back and not _is_one(x, x.rank - back)
        }
        if len(found - {UNBOUNDED}) > 1:
            raise Invalid(
                "needs dimensions that are equal or 1, counting from the last, but has "
                + " and ".join(shown(each) for each in shapes)
            )
        sizes.append(max(found, default=1))
    return sizes


def stretched(tape: Tape, x: Value, sizes: Sequence[int]) -> Value:
    shape = require_array(x)
    result = array(shape.element_type, sizes)
    pairs = zip(shape.dimensions, sizes, strict=False)
    if shape.rank == result.rank and all(a in (b, UNBOUNDED) for a, b in pairs):
        return x
    if UNBOUNDED in sizes:
        raise Invalid(f"needs a bound (<=N) in place of ? to broadcast to {shown(result)}")
    return broadcast(tape, x, result, range(result.rank - shape.rank, result.rank))


def broadcast(tape: Tape, x: Value, result: ArrayShape, places: Sequence[int]) -> Value:
    """HLO's broadcast only adds dimensions, so one of size 1 that has to grow is dropped first."""
    shape = require_array(x)
    if len(places) == shape.rank and all(0 <= to < result.rank for to in places):
        kept = [
            axis
            for axis, to in enumerate(places)
            if not _is_one(shape, axis) or result.dimensions[to] == 1
        ]
        if len(kept) < shape.rank:
            x, places = with_axes(tape, x, kept), [places[axis] for axis in kept]
    return tape.add("broadcast", [x], {"dimensions": braced(places)}, shape=result)


def with_axes(tape: Tape, x: Value, axes: Sequence[int | None]) -> Value:
    """Drops the dimensions of size 1 that are not listed, and adds one for each None."""
    shape = require_array(x)
    sizes = tuple(1 if axis is None else shape.dimensions[axis] for axis in axes)
    dynamic = tuple(to for to, axis in enumerate(axes) if axis in shape.dynamic)
    return tape.add("reshape", [x], shape=ArrayShape(shape.element_type, sizes, dynamic))


def _is_one(x: ArrayShape, axis: int) -> bool:
    return x.dimensions[axis] == 1 and axis not in x.dynamic
