"""Reads a `BufferAssignmentProto`. It names instructions by id, and has no live ranges."""

from hlo_lab.inputs.protos.wire import Message, signed_varints
from hlo_lab.tools.memory.model import Assignment, Buffer, Key, kind_of

# The numbers of the fields, from hlo.proto.
_IN_HLO_PROTO = 3
_LOGICAL_BUFFERS, _ALLOCATIONS = 1, 3
_ID, _DEFINED_AT = 1, 3
_INSTRUCTION_NAME, _SHAPE_INDEX, _INSTRUCTION_ID = 2, 3, 4
_SIZE, _THREAD_LOCAL, _PARAMETER, _LIVE_OUT, _ASSIGNED, _CONSTANT = 2, 3, 5, 7, 9, 12
_OFFSET, _ASSIGNED_SIZE = 2, 3


def assignment_in(hlo_proto: bytes) -> Assignment | None:
    """Of a dump's `.hlo.pb`, which holds the optimised module too."""
    if b"\x12" not in hlo_proto[:4096]:  # Text, which could be long to split.
        return None
    outer = Message("HloProto", hlo_proto)
    inner = outer.numbered(_IN_HLO_PROTO)
    if len(inner) != 1 or not outer.is_whole:
        return None
    module = outer.message("hlo_module")
    return read_proto(inner[0], module.data) if module.payloads("computations") else None


def read_proto(assignment: bytes | memoryview, module: bytes | memoryview) -> Assignment | None:
    """None if it has no allocation."""
    names = _names(Message("HloModule", module))
    whole, found = Message("", assignment), Assignment()
    keys: dict[int, Key] = {}
    for entry in _parts(whole, _LOGICAL_BUFFERS):
        for place in _parts(entry, _DEFINED_AT):
            name = b"".join(place.numbered(_INSTRUCTION_NAME)).decode(errors="replace")
            name = name or names.get(_number(place, _INSTRUCTION_ID), "")
            keys[_number(entry, _ID)] = name, _numbers(place, _SHAPE_INDEX)
    for number, allocation in enumerate(_parts(whole, _ALLOCATIONS)):
        kind = kind_of(
            parameter=bool(_number(allocation, _PARAMETER)),
            constant=bool(_number(allocation, _CONSTANT)),
            output=bool(_number(allocation, _LIVE_OUT)),
            thread_local=bool(_number(allocation, _THREAD_LOCAL)),
        )
        found.allocate(kind, _number(allocation, _SIZE))
        for entry in _parts(allocation, _ASSIGNED):
            key, slot = keys.get(_number(entry, _ID), ("", ())), (number, _number(entry, _OFFSET))
            found.buffers.append(Buffer(*key, _number(entry, _ASSIGNED_SIZE), None, kind, slot))
    return found if found.totals else None


def _names(module: Message) -> dict[int, str]:
    names = {}
    for computation in module.messages("computations"):
        for instruction in computation.messages("instructions"):
            names[instruction.integer("id")] = instruction.text("name")
    return names


def _parts(message: Message, field: int) -> list[Message]:
    return [Message("", payload) for payload in message.numbered(field)]


def _numbers(message: Message, field: int) -> tuple[int, ...]:
    return tuple(value for payload in message.numbered(field) for value in signed_varints(payload))


def _number(message: Message, field: int) -> int:
    return (_numbers(message, field) or (0,))[-1]
