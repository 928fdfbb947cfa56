"""Rules about outputs that share a buffer with an operand or a parameter."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlo_lab.analysis.uses import Use
from hlo_lab.analysis.verifier.subject import Fault, Subject, frontend_attributes
from hlo_lab.ir.attributes import COMMENT, braced
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.shapes import BufferShape, Shape, ShapeIndex, TupleShape, compatible
from hlo_lab.ir.tuple_tree import subshape
from hlo_lab.ir.wording import count
from hlo_lab.ops.numerics import elements_of
from hlo_lab.ops.opcodes.asynchronous import AsyncStart
from hlo_lab.ops.rules import shown

ALIASING = "output_to_operand_aliasing"

_INDEX = r"\{([\d\s,\-]*+)\}"
_ALIAS = re.compile(
    rf"(?:{_INDEX}\s*+:\s*+)?\(\s*+(-?\d{{1,18}})\s*+,\s*+{_INDEX}\s*+(?:,\s*+([\w\-]++)\s*+)?\)"
)


class Alias(NamedTuple):
    """An output that shares an input's buffer.

    `{1}: (0, {2})` says that element 1 of the output is element 2 of input 0.
    """

    output: ShapeIndex
    number: int
    within: ShapeIndex
    is_required: bool


def _read(text: str) -> list[Alias]:
    def index(numbers: str) -> ShapeIndex:
        return tuple(map(int, re.findall(r"-?\d{1,18}", numbers)))

    return [
        Alias(index(output), int(number), index(within), kind == "must-alias")
        for output, number, within, kind in _ALIAS.findall(re.sub(COMMENT, "", text))
    ]


def aliases_of(instruction: Instruction) -> list[Alias]:
    """The aliases in an instruction's `output_to_operand_aliasing`."""
    return _read(instruction.attributes.get(ALIASING, ""))


class _Misplaced(Exception):
    """An alias names a part that is not there. It holds the rest of a sentence."""


def _part(shape: Shape, index: ShapeIndex, what: str) -> Shape:
    if (part := subshape(shape, index)) is None:
        raise _Misplaced(f"names the part {braced(index)} of {what}, which is {shown(shape)}")
    return part


def _input_part(alias: Alias, inputs: Sequence[Shape], noun: str) -> Shape:
    if not 0 <= alias.number < len(inputs):
        raise _Misplaced(f"names {noun} {alias.number}, of {count(len(inputs), noun)} in all")
    return _part(inputs[alias.number], alias.within, f"{noun} {alias.number}")


def instruction_alias_faults(subject: Subject) -> Iterator[Finding]:
    """An output has the shape of the operand that it overwrites."""
    opcodes = ("fusion", "custom-call", "async-start", "async-update")
    wanted = (use for use in subject.with_attribute(ALIASING) if use.sample.opcode in opcodes)
    return subject.errors("alias", wanted, _instruction_fault)


def _instruction_fault(use: Use) -> Fault | None:
    caller, operands, result = use.sample, use.operands or (), use.sample.shape
    if isinstance(use.op, AsyncStart) and (callee := use.op.callee):
        # Its aliases also cover the operands and results that a later step brings.
        operands = callee.parameters
        result = TupleShape((TupleShape(operands), callee.result, *elements_of(result)[2:]))
    is_trusted = "xla_skip_custom_call_alias_shape_check" in frontend_attributes(caller)
    for alias in aliases_of(caller):
        try:
            parts = [_input_part(alias, operands, "operand")]
            parts.append(_part(result, alias.output, "its result"))
        except _Misplaced as fault:
            return Fault(f"has an alias that {fault}", ALIASING)
        if caller.custom_call_target in ("Pin", "Unpin") or caller.opcode.startswith("async-"):
            parts = [part.array if isinstance(part, BufferShape) else part for part in parts]
        if not (is_trusted or compatible(*parts)):
            operand = f"operand {alias.number}'s {shown(parts[0])}"
            return Fault(f"has an alias that puts {shown(parts[1])} in {operand}", ALIASING)
    return None


def header_alias_faults(subject: Subject) -> Iterator[Finding]:
    """`input_output_alias` and `buffer_donor` name arrays of the entry, each at most once."""
    module, entry = subject.module, subject.module.entry
    parameters = [parameter.shape for parameter in entry.parameters]
    given: dict[tuple[int, ShapeIndex], str] = {}
    for key in ("input_output_alias", "buffer_donor"):
        for alias in _read(module.attributes.get(key, "")):
            place = alias.number, alias.within
            try:
                _require_arrays(
                    alias, parameters, None if key == "buffer_donor" else entry.root.shape
                )
                if given.get(place) == "input_output_alias":
                    part = f"the part {braced(alias.within)} of parameter {alias.number}"
                    raise _Misplaced(f"names {part}, which another output already takes")
            except _Misplaced as fault:
                message = f"{key} in the header {fault}"
                yield module.document.finding("verifier.alias", "error", message, entry.line)
            given.setdefault(place, key)


def _require_arrays(alias: Alias, parameters: Sequence[Shape], result: Shape | None) -> None:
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
