"""Rules about buffer types such as `b(f32[4])`, which are arrays that are written in place."""

from collections import Counter
from collections.abc import Iterator

from hlo_lab.analysis.uses import Use
from hlo_lab.analysis.verifier.aliases import ALIASING, aliases_of
from hlo_lab.analysis.verifier.subject import Fault, Subject, frontend_attributes
from hlo_lab.ir.attributes import braced
from hlo_lab.ir.diagnostics import Finding
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import (
    ArrayShape,
    BufferShape,
    Shape,
    ShapeIndex,
    TupleShape,
    compatible,
)
from hlo_lab.ir.tuple_tree import subshapes
from hlo_lab.ir.wording import listing
from hlo_lab.ops import traits
from hlo_lab.ops.opcodes.asynchronous import AsyncDone, AsyncStart, AsyncUpdate
from hlo_lab.ops.rules import shown
from hlo_lab.ops.table import definition_of

_BORDERS = ("Pin", "Unpin", "CreateBuffer")
"""The custom-calls at which a buffer's life begins or ends."""
_HANDS_ON = traits.TUPLE_PLUMBING | {"while"}
_WRITERS = traits.CALLS | traits.CONTROL_FLOW | {"custom-call", "dynamic-update-slice"}


def buffer_faults(subject: Subject) -> Iterator[Finding]:
    """Only a few opcodes take a buffer, each hands it on, and each state of it has one writer."""
    shapes = {id(use.sample.shape): use.sample.shape for use in subject.uses.distinct}
    pinned = {key for key, shape in shapes.items() if _has_buffer(shape)}
    calls = subject.of_opcodes(["custom-call"])
    wanted = [use for use in calls if use.sample.custom_call_target in _BORDERS]
    for use in subject.uses.distinct if pinned else ():
        if not pinned.isdisjoint(map(id, (use.sample.shape, *(use.operands or ())))):
            wanted.append(use)
    if not wanted:
        return
    bodies = {dict(use.sample.calls)["body"] for use in subject.of_opcodes(["while"])}
    wrapped = {use.calls[0] for use in subject.of_opcodes(["async-start"])}
    for owner, instruction, use in subject.where(wanted):
        if owner.name in wrapped and instruction.opcode != "custom-call":
            continue
        fault = _misuse(use, is_in_entry=owner.name == subject.module.entry_name)
        if fault := fault or _second_writer(owner, instruction, owner.name in bodies):
            yield subject.error("buffer", owner, instruction, fault)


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
            if len(aliases_of(call)) == 1:
                return None
            return Fault(f"calls {target}, and needs {ALIASING}={{{{}}: (0, {{}})}}")
    wanted = {
        "CreateBuffer": "takes nothing and gives a buffer",
        "Pin": "takes an array and gives a buffer of it",
        "Unpin": "takes a buffer and gives its array",
    }[target]
    found = f"it takes {shown(*operands)} and gives {shown(call.shape)}"
    return Fault(f"calls {target}, which {wanted}, but {found}")


def _alias_fault(call: Instruction, operands: tuple[Shape, ...]) -> Fault | None:
    """A custom-call returns each buffer that it takes, once, and no other."""
    aliases = aliases_of(call)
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
            return Fault(f"needs {part} once in {ALIASING}, but has it {times} times", ALIASING)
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
