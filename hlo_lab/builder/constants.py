"""Makes constants of Python's and NumPy's values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hlo_lab.builder.call_sites import brief
from hlo_lab.builder.shapes import type_from
from hlo_lab.builder.tape import Tape, reached_from
from hlo_lab.builder.value import Value
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape
from hlo_lab.ops.faults import Invalid
from hlo_lab.ops.opcodes.tuples import Identity
from hlo_lab.ops.table import bind, definition_of
from hlo_lab.values.convert import convert
from hlo_lab.values.dtypes import Array, dtype_of, element_type_of, widened
from hlo_lab.values.literals import to_literal

# By NumPy's kind, narrowest first. An integer too large for NumPy is of the kind "O".
_DEFAULTS = {"b": "pred", "i": "s32", "u": "s32", "O": "s32", "f": "f32", "c": "c64"}


def holds_values(given: object) -> bool:
    if isinstance(given, list | tuple):
        return any(map(holds_values, given))
    return isinstance(given, Value)


def own_type(group: Sequence[Any]) -> str:
    """The type for data that has no value to take one from: an array's own, or else JAX's."""
    for each in group:
        if hasattr(each, "dtype"):
            return type_from(each.dtype)
    kinds = {_array(each).dtype.kind for each in group}
    return [name for kind, name in _DEFAULTS.items() if kind in kinds][-1]


def constant(tape: Tape, given: Any, element_type: str | None = None) -> Value:
    data = _in_type(given, element_type or own_type([given]))
    return _added(tape, ArrayShape(element_type_of(data.dtype), data.shape), data)


def shaped_constant(tape: Tape, given: Any, shape: Shape) -> Value:
    """One number fills the whole shape."""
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
    is_numeric = data.dtype.kind != "O" or all(isinstance(each, int) for each in data.flat)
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


# Whether a value is known before the module runs.


class Cone:
    """What a value truly depends on. It looks through tuples, and past data to sizes."""

    def __init__(
        self, instructions: Sequence[Instruction], root: str, callees: Mapping[str, Computation]
    ) -> None:
        self._callees = callees
        self._by_name: dict[str, Instruction] = {}
        """For each name, the simplest instruction of the same value."""
        for each in instructions:
            operands = tuple(self._by_name[name].name for name in each.operands)
            self._by_name[each.name] = self._simplest(replace(each, operands=operands))
        root = self._by_name[root].name
        needed, kept = {root}, []
        for name, each in reversed(self._by_name.items()):
            if name in needed:
                needed.update(each.operands)
                kept.append(each)
        self.entry = Computation("main", tuple(reversed(kept)), root)

    def obstacle(self) -> str | None:
        """What keeps the value from being constant."""
        for each in self.entry.parameters:
            return f"parameter {each.literal} ({each.name})"
        for each in reached_from(self.entry, self._callees).instructions:
            definition = definition_of(each)
            if each.opcode != "parameter" and not (definition and definition.is_pure):
                return f"{each.name}, and {each.opcode} is not a function of its operands"
        return None

    def _simplest(self, each: Instruction) -> Instruction:
        if each.opcode == "get-tuple-element":
            source = self._by_name[each.operands[0]]
            while issubclass(definition_of(source) or object, Identity):
                source = self._by_name[source.operands[0]]
            if source.opcode == "tuple":
                return self._by_name[source.operands[int(each.attributes["index"])]]
        if each.opcode == "get-dimension-size":
            (axis,) = each.attributes.integers("dimensions") or ()
            return self._size(each, self._by_name[each.operands[0]], axis)
        return each

    def _size(self, asker: Instruction, of: Instruction, axis: int) -> Instruction:
        """Follows a dynamic size back, for as long as ops hand it on unchanged."""
        assert isinstance(of.shape, ArrayShape)
        if axis not in of.shape.dynamic:
            return Instruction(
                asker.name, "constant", asker.shape, literal=str(of.shape.dimensions[axis])
            )
        while True:
            operands = [self._by_name[name] for name in of.operands]
            shapes = [each.shape for each in operands if isinstance(each.shape, ArrayShape)]
            op = bind(of, shapes, self._callees) if len(shapes) == len(operands) else None
            if op is None or op.is_opaque:
                return asker
            flow = op.dynamic_dimensions(*shapes)
            size = flow.result(0, op.result.rank)[axis]
            if size and size.kind == "value":
                return operands[int(size.terms[0])]
            members = flow.members(shapes).get(size, []) if size else []
            sources = [(operands[n], at) for n, at in members if at in shapes[n].dynamic]
            if len(sources) != 1:
                return asker
            ((of, axis),) = sources
