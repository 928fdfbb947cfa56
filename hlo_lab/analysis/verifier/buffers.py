"""Rules about shared buffers.

An output may alias an operand or a parameter, and a buffer type such as `b(f32[4])` is an array
that is written in place.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlo_lab.analysis.uses import Use, Uses
from hlo_lab.analysis.verifier.faults import Fault, apply_rule, frontend_attributes
from hlo_lab.ir.attributes import COMMENT, braced
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.module import Computation, Instruction
from hlo_lab.ir.shapes import ArrayShape, BufferShape, Shape, ShapeIndex, TupleShape, compatible
from hlo_lab.ir.tuple_tree import subshape, subshapes
from hlo_lab.ir.wording import count, listing
from hlo_lab.ops import traits
from hlo_lab.ops.numerics import elements_of
from hlo_lab.ops.opcodes.asynchronous import AsyncDone, AsyncStart, AsyncUpdate
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import definition_of

_ALIASING = "output_to_operand_aliasing"

_INDEX = r"\{([\d\s,\-]*+)\}"
_ALIAS = re.compile(
    rf"(?:{_INDEX}\s*+:\s*+)?\(\s*+(-?\d{{1,18}})\s*+,\s*+{_INDEX}\s*+(?:,\s*+([\w\-]++)\s*+)?\)"
)
_BORDERS = ("Pin", "Unpin", "CreateBuffer")
"""The custom-calls at which a buffer's life begins or ends."""
_HANDS_ON = traits.TUPLE_PLUMBING | {"while"}
_WRITERS = traits.CALLS | traits.CONTROL_FLOW | {"custom-call", "dynamic-update-slice"}


class _Alias(NamedTuple):
    """An output that shares an input's buffer.

    `{1}: (0, {2})` says that element 1 of the output is element 2 of input 0.
    """

    output: ShapeIndex
    number: int
    within: ShapeIndex
    is_required: bool


def _read_aliases(text: str) -> list[_Alias]:
    def index(numbers: str) -> ShapeIndex:
        return tuple(map(int, re.findall(r"-?\d{1,18}", numbers)))

    return [
        _Alias(index(output), int(number), index(within), kind == "must-alias")
        for output, number, within, kind in _ALIAS.findall(re.sub(COMMENT, "", text))
    ]


def _aliases_of(instruction: Instruction) -> list[_Alias]:
    """The aliases in an instruction's `output_to_operand_aliasing`."""
    return _read_aliases(instruction.attributes.get(_ALIASING, ""))


class _Misplaced(Exception):
    """An alias names a part that is not there. It holds the rest of a sentence."""


def _part(shape: Shape, index: ShapeIndex, what: str) -> Shape:
    if (part := subshape(shape, index)) is None:
        raise _Misplaced(f"names the part {braced(index)} of {what}, which is {shown(shape)}")
    return part


def _input_part(alias: _Alias, inputs: Sequence[Shape], noun: str) -> Shape:
    if not 0 <= alias.number < len(inputs):
        raise _Misplaced(f"names {noun} {alias.number}, of {count(len(inputs), noun)} in all")
    return _part(inputs[alias.number], alias.within, f"{noun} {alias.number}")


def instruction_alias_faults(uses: Uses) -> Iterator[Finding]:
    """An output has the shape of the operand that it overwrites."""
    opcodes = ("fusion", "custom-call", "async-start", "async-update")
    wanted = (use for use in uses.with_attribute(_ALIASING) if use.sample.opcode in opcodes)
    return apply_rule(uses, "alias", wanted, _instruction_fault)


def _instruction_fault(use: Use) -> Fault | None:
    caller, operands, result = use.sample, use.operands or (), use.sample.shape
    if isinstance(use.op, AsyncStart) and (callee := use.op.callee):
        # Its aliases also cover the operands and results that a later step brings.
        operands = callee.parameters
        result = TupleShape((TupleShape(operands), callee.result, *elements_of(result)[2:]))
    is_trusted = "xla_skip_custom_call_alias_shape_check" in frontend_attributes(caller)
    for alias in _aliases_of(caller):
        try:
            parts = [_input_part(alias, operands, "operand")]
            parts.append(_part(result, alias.output, "its result"))
        except _Misplaced as fault:
            return Fault(f"has an alias that {fault}", _ALIASING)
        if caller.custom_call_target in ("Pin", "Unpin") or caller.opcode.startswith("async-"):
            parts = [part.array if isinstance(part, BufferShape) else part for part in parts]
        if not (is_trusted or compatible(*parts)):
            operand = f"operand {alias.number}'s {shown(parts[0])}"
            return Fault(f"has an alias that puts {shown(parts[1])} in {operand}", _ALIASING)
    return None


def header_alias_faults(uses: Uses) -> Iterator[Finding]:
    """`input_output_alias` and `buffer_donor` name arrays of the entry, each at most once."""
    module, entry = uses.module, uses.module.entry
    parameters = [parameter.shape for parameter in entry.parameters]
    given: dict[tuple[int, ShapeIndex], str] = {}
    for key, result in (("input_output_alias", entry.root.shape), ("buffer_donor", None)):
        for alias in _read_aliases(module.attributes.get(key, "")):
            place = alias.number, alias.within
            try:
                _require_arrays(alias, parameters, result)
                if given.get(place) == "input_output_alias":
                    part = f"the part {braced(alias.within)} of parameter {alias.number}"
                    raise _Misplaced(f"names {part}, which another output already takes")
            except _Misplaced as fault:
                message = f"{key} in the header {fault}"
                yield module.document.finding("verifier.alias", "error", message, entry.line)
            given.setdefault(place, key)


def _require_arrays(alias: _Alias, parameters: Sequence[Shape], result: Shape | None) -> None:
    """A donor has no part in the result."""
    parts = [_input_part(alias, parameters, "parameter")]
    if result:
        parts.append(_part(result, alias.output, "the result"))
    for part in parts:
        if isinstance(part, TupleShape):
            raise _Misplaced(f"names {shown(part)}, which is a tuple and not an array")
    if alias.is_required and result and not compatible(*parts):
        parameter = f"parameter {alias.number}'s {shown(parts[0])}"
        raise _Misplaced(f"has a must-alias that puts {shown(parts[1])} in {parameter}")


def buffer_faults(uses: Uses) -> Iterator[Finding]:
    """Only a few opcodes take a buffer, each hands it on, and each state of it has one writer."""
    shapes = {id(use.sample.shape): use.sample.shape for use in uses.distinct}
    pinned = {key for key, shape in shapes.items() if _has_buffer(shape)}
    calls = uses.of_opcodes("custom-call")
    wanted = [use for use in calls if use.sample.custom_call_target in _BORDERS]
    for use in uses.distinct if pinned else ():
        if not pinned.isdisjoint(map(id, (use.sample.shape, *(use.operands or ())))):
            wanted.append(use)
    if not wanted:
        return
    bodies = {dict(use.sample.calls)["body"] for use in uses.of_opcodes("while")}
    wrapped = {use.calls[0] for use in uses.of_opcodes("async-start")}
    for owner, instruction, use in uses.where(wanted):
        if owner.name in wrapped and instruction.opcode != "custom-call":
            continue
        fault = _misuse(use, is_in_entry=owner.name == uses.module.entry_name)
        if fault := fault or _second_writer(owner, instruction, owner.name in bodies):
            yield fault.finding(uses.module, "buffer", owner, instruction)


def _has_buffer(shape: Shape) -> bool:
    if isinstance(shape, TupleShape):
        return any(map(_has_buffer, shape.elements))
    return isinstance(shape, BufferShape)


def _buffers(shape: Shape) -> list[ShapeIndex]:
    return [index for index, part in subshapes(shape) if isinstance(part, BufferShape)]


def _misuse(use: Use, *, is_in_entry: bool) -> Fault | None:
    instruction, operands = use.sample, use.operands or ()
    opcode, shape = instruction.opcode, instruction.shape
    if instruction.custom_call_target in _BORDERS:
        return _border_fault(instruction, operands)
    if opcode == "custom-call":
        return _alias_fault(instruction, operands)
    if opcode == "parameter":
        return Fault("is a buffer, which the entry cannot take", "shape") if is_in_entry else None
    if opcode in _HANDS_ON:
        # The check of shapes takes a buffer for its array.
        if use.shape and not compatible(shape, use.shape):
            return Fault(f"is declared {shown(shape)}, but its operands give {shown(use.shape)}")
        return Fault(str(use.fault), use.fault.at) if use.fault else None
    is_update = opcode == "dynamic-update-slice" and compatible(shape, operands[0])
    if is_update and not any(map(_has_buffer, operands[1:])):
        return None
    if definition_of(instruction) in (AsyncStart, AsyncUpdate, AsyncDone, None):
        return None
    if opcode == "call" and "_xla_stream_annotation" in frontend_attributes(instruction):
        return None
    return Fault(f"has a buffer type, which {opcode} cannot take or give; Unpin makes it an array")


def _border_fault(call: Instruction, operands: tuple[Shape, ...]) -> Fault | None:
    target = call.custom_call_target
    match target, operands, call.shape:
        case "CreateBuffer", [], BufferShape():
            return None
        case ("Pin", [ArrayShape() as array], BufferShape(held)) | (
            "Unpin",
            [BufferShape(held)],
            ArrayShape() as array,
        ) if compatible(array, held):
            if len(_aliases_of(call)) == 1:
                return None
            return Fault(f"calls {target}, and needs {_ALIASING}={{{{}}: (0, {{}})}}")
    wanted = {
        "CreateBuffer": "takes nothing and gives a buffer",
        "Pin": "takes an array and gives a buffer of it",
        "Unpin": "takes a buffer and gives its array",
    }[target]
    found = f"it takes {shown(*operands)} and gives {shown(call.shape)}"
    return Fault(f"calls {target}, which {wanted}, but {found}")


def _alias_fault(call: Instruction, operands: tuple[Shape, ...]) -> Fault | None:
    """A custom-call returns each buffer that it takes, once, and no other."""
    aliases = _aliases_of(call)
    taken = Counter((alias.number, alias.within) for alias in aliases)
    given = Counter(alias.output for alias in aliases)
    places = [
        (f"operand {number}", index, taken[number, index])
        for number, operand in enumerate(operands)
        for index in _buffers(operand)
    ]
    places += [("its result", index, given[index]) for index in _buffers(call.shape)]
    for what, index, times in places:
        if times != 1:
            part = f"the buffer at {braced(index)} of {what}"
            return Fault(f"needs {part} once in {_ALIASING}, but has it {times} times", _ALIASING)
    return None


def _second_writer(owner: Computation, source: Instruction, is_loop_body: bool) -> Fault | None:
    if source.opcode not in ("parameter", *_WRITERS):
        return None
    for index in _buffers(source.shape):
        if len(writers := _writers(owner, source, index, is_loop_body)) > 1:
            return Fault(f"gives a buffer that may have one writer, but has {listing(writers)}")
    return None


def _writers(
    owner: Computation, source: Instruction, index: ShapeIndex, is_loop_body: bool
) -> list[str]:
    """What may write to the buffer at this index. The root of a loop's body counts as a writer."""
    writers: list[str] = []
    pending = [(source.name, index)]
    while pending and len(writers) < 2:
        name, index = pending.pop()
        for user in (owner.by_name[user_name] for user_name in owner.users[name]):
            if user.opcode in _WRITERS:
                writers.append(user.name)
            elif user.opcode == "get-tuple-element":
                if index[:1] == (user.attributes.integer("index"),):
                    pending.append((user.name, index[1:]))
            elif user.opcode == "tuple" and user is not owner.root:
                pending.append((user.name, (user.operands.index(name), *index)))
            elif user.opcode == "tuple" and is_loop_body:
                writers.append(user.name)
    return writers
