"""Turns what a user passes into operands: constants of the right type, tuples and broadcasts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlo_lab.builder.arguments import brief, type_from
from hlo_lab.builder.tape import Tape
from hlo_lab.builder.value import Value, require_array
from hlo_lab.ir.attributes import braced
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Instruction
from hlo_lab.ir.shapes import UNBOUNDED, ArrayShape, Shape, TupleShape
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.op import OPCODES, Family
from hlo_lab.ops.rules import array, require_same_type, shown
from hlo_lab.values.convert import convert
from hlo_lab.values.dtypes import Array, dtype_of, element_type_of, widened
from hlo_lab.values.literals import to_literal

# By NumPy's kind, narrowest first. An integer too large for NumPy is of the kind "O".
_DEFAULTS = {"b": "pred", "i": "s32", "u": "s32", "O": "s32", "f": "f32", "c": "c64"}
_OF_ONE_TYPE = (Family.ELEMENTWISE, Family.MOVEMENT, Family.REDUCTION, Family.ALGEBRA)


def holds_values(given: object) -> bool:
    """Whether it is a `Value`, or a nest of lists and tuples with one in it."""
    if isinstance(given, list | tuple):
        return any(map(holds_values, given))
    return isinstance(given, Value)


def own_type(group: Sequence[Any]) -> str:
    """The type for data that has no value to take one from: an array's own, or else JAX's."""
    for data in group:
        if hasattr(data, "dtype"):
            return type_from(data.dtype)
    kinds = {_array(data).dtype.kind for data in group}
    return [name for kind, name in _DEFAULTS.items() if kind in kinds][-1]


def constant(tape: Tape, given: Any, element_type: str | None = None) -> Value:
    """Adds a constant, of the given type or else of the data's own."""
    data = _in_type(given, element_type or own_type([given]))
    return _added(tape, ArrayShape(element_type_of(data.dtype), data.shape), data)


def shaped_constant(tape: Tape, given: Any, shape: Shape) -> Value:
    """Adds a constant of this shape. One number fills all of it."""
    if isinstance(shape, TupleShape):
        if not isinstance(given, list | tuple) or len(given) != len(shape.elements):
            raise Invalid(f"needs a value for each element of {shape}, but has {brief(given)}")
        pairs = zip(given, shape.elements, strict=True)
        return tape.add("tuple", [shaped_constant(tape, *pair) for pair in pairs])
    if not isinstance(shape, ArrayShape) or shape.is_token or shape.dynamic:
        raise Invalid(f"needs the shape of a static array, but has {shape}")
    data = _in_type(given, shape.element_type)
    if data.shape == shape.dimensions:
        return _added(tape, shape, data)
    if data.ndim:
        raise Invalid(f"needs data for {shape}, but has an array of shape {data.shape}")
    scalar = _added(tape, ArrayShape(shape.element_type), data)
    return tape.add("broadcast", [scalar], {"dimensions": "{}"}, shape=shape)


def _added(tape: Tape, shape: ArrayShape, data: Array) -> Value:
    literal = to_literal(shape, iter([_shortest(data)]))
    return tape.append(Instruction("", "constant", shape, literal=literal))


def _array(given: Any) -> Array:
    if holds_values(given):
        raise Invalid(f"needs one array here, but has {brief(given)}")
    try:
        data = np.asarray(given)
    except (TypeError, ValueError):
        raise Invalid(f"needs lists of even lengths, but has {brief(given)}") from None
    is_numeric = data.dtype.kind != "O" or all(isinstance(element, int) for element in data.flat)
    if data.dtype.kind in "SUmM" or not is_numeric:
        raise Invalid(f"needs a value, a number or an array, but has {brief(given)}")
    return data


def _in_type(given: Any, element_type: str) -> Array:
    data = _array(given)
    if data.dtype == dtype_of(element_type):
        return data
    # NumPy makes floats of a list that has both small integers and ones from 2**63.
    exact = data if hasattr(given, "dtype") else np.array(given, object)
    try:
        (flat,) = convert(exact.reshape(-1).tolist(), ArrayShape(element_type, (data.size,)), "")
    except HloLabError as error:
        found = str(error).partition(", but ")[2].removesuffix(".")
        raise Invalid(f"needs data that is {element_type}, but {found}") from None
    return np.reshape(np.asarray(flat), data.shape)


def _shortest(data: Array) -> Array:
    """Doubles that round to these floats and have few digits: 0.1, not 0.10000000149011612."""
    if data.dtype not in (np.float16, np.float32):
        return data
    short = data.astype(str).astype(np.float64)
    # The short form of the largest float may lie above it, where XLA's parser refuses it.
    with np.errstate(all="ignore"):
        is_safe = (short.astype(data.dtype) == data) & (np.abs(data) < np.finfo(data.dtype).max)
        return np.where(is_safe, short, widened(data))


def operand(tape: Tape, given: Any, like: Shape | None = None) -> Value:
    """Makes a value of what the user passed.

    A Python tuple becomes a tuple. Data takes its type from `like`.
    """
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
    """Makes a value, which has to be an array, of what the user passed."""
    value = tape.require_own(given) if isinstance(given, Value) else constant(tape, given)
    require_array(value)
    return value


def listed(given: Any) -> list[Any]:
    """A list of the operands in an argument that is one operand, or a list of values."""
    return list(given) if isinstance(given, list | tuple) and holds_values(given) else [given]


def operands_of(
    tape: Tape, opcode: str, given: Sequence[Any], result: Shape | None = None
) -> list[Value]:
    """Makes an op's operands. Data takes the type of the values that the op pairs it with."""
    roles = _roles(opcode, len(given))
    if roles is None:
        return [operand(tape, element) for element in given]
    types: dict[object, str] = {}
    for role, argument in zip(roles, given, strict=True):
        if isinstance(argument, Value) and isinstance(argument.shape, ArrayShape):
            types.setdefault(role, argument.shape.element_type)
    if isinstance(result, ArrayShape):
        types.setdefault("result", result.element_type)

    def typed(role: object, argument: Any) -> Value:
        if holds_values(argument):
            return operand(tape, argument)
        if role not in types:
            peers = [x for r, x in zip(roles, given, strict=True) if r == role]
            data = [x for x in peers if not holds_values(x)]
            types[role] = str(role) if role in ("s32", "pred") else own_type(data)
        return constant(tape, argument, types[role])

    return list(map(typed, roles, given))


def require_unmixed(opcode: str, operands: Sequence[Value]) -> None:
    """Requires one element type in the operands that the op pairs."""
    first: dict[object, Value] = {}
    for role, value in zip(_roles(opcode, len(operands)) or (), operands, strict=False):
        require_same_type(require_array(first.setdefault(role, value)), require_array(value))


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
    """Broadcasts arrays to common dimensions, as NumPy does."""
    sizes = common_sizes([require_array(value) for value in values])
    return [stretched(tape, value, sizes) for value in values]


def common_sizes(shapes: Sequence[ArrayShape], spared: int = 0) -> list[int]:
    """The dimensions that these shapes broadcast to.

    NumPy's rule, for all but the last `spared` dimensions. A dynamic one is never stretched.
    """
    sizes = []
    for back in range(max(shape.rank for shape in shapes), spared, -1):
        found = {
            x.dimensions[-back] for x in shapes if x.rank >= back and not _is_one(x, x.rank - back)
        }
        if len(found - {UNBOUNDED}) > 1:
            raise Invalid(
                "needs dimensions that are equal or 1, counting from the last, but has "
                + " and ".join(shown(shape) for shape in shapes)
            )
        sizes.append(max(found, default=1))
    return sizes


def stretched(tape: Tape, x: Value, sizes: Sequence[int]) -> Value:
    """Broadcasts an array to these sizes, aligned at the last, unless it has them already."""
    shape = require_array(x)
    result = array(shape.element_type, sizes)
    pairs = zip(shape.dimensions, sizes, strict=False)
    if shape.rank == result.rank and all(a in (b, UNBOUNDED) for a, b in pairs):
        return x
    if UNBOUNDED in sizes:
        raise Invalid(f"needs a bound (<=N) in place of ? to broadcast to {shown(result)}")
    return broadcast(tape, x, result, range(result.rank - shape.rank, result.rank))


def broadcast(tape: Tape, x: Value, result: ArrayShape, places: Sequence[int]) -> Value:
    """Adds a broadcast that puts the dimensions of `x` at these places.

    HLO's broadcast only adds dimensions, so one of size 1 that has to grow is dropped first.
    """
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
