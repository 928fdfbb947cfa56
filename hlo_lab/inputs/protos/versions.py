"""Fields of an instruction that the installed jaxlib passes over: older ones, and newer ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from hlo_lab.inputs.protos.columns import Buffer
from hlo_lab.inputs.protos.outline import read_shape
from hlo_lab.inputs.protos.schema import MESSAGES
from hlo_lab.inputs.protos.wire import Message, delimited, with_changed, without
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import kind_of

_FIELDS = MESSAGES["HloInstruction"]
_COMPUTATIONS = MESSAGES["HloModule"]["computations"].number
_INSTRUCTIONS = MESSAGES["HloComputation"]["instructions"].number
_FIRST_RECENT = _FIELDS["has_dynamic_root"].number
"""The first field that jaxlib 0.10 lacks."""
_LAST_KNOWN = max(field.number for field in _FIELDS.values())
_PRINTED_BY_NAME = ("has_dynamic_root", "block_scaling_config")
_NOT_DATA = {MESSAGES["Literal"][name].number for name in ("shape", "tuple_literals")}


class Instructions:
    """All the instructions of a module's proto. Few of them need a closer look."""

    def __init__(self, module: Message) -> None:
        self._data = module.data
        self._computations = Buffer(bytes(module.data)).whole().repeated(_COMPUTATIONS)[1]
        self._owners, self._all = self._computations.repeated(_INSTRUCTIONS)

    def upgraded(self) -> bytes:
        """The module's bytes, with what XLA once wrote in other fields moved to today's."""
        groups = self._all.message(_FIELDS["collective_device_list"].number)
        iota = groups.repeated(MESSAGES["CollectiveDeviceList"]["iota_replica_group_list"].number)
        opaque = self._all.repeated(_FIELDS["custom_call_opaque"].number)
        last_fields = self._all.message(_FIELDS["literal"].number).highest_numbers()
        may_lack_data = any((last_fields == number).any() for number in _NOT_DATA)
        if not (len(iota[1]) or len(opaque[1]) or may_lack_data):
            return bytes(self._data)
        in_computation = partial(with_changed, number=_INSTRUCTIONS, change=_upgraded_instruction)
        return with_changed(self._data, _COMPUTATIONS, in_computation)

    def completed(self, module: Module) -> tuple[Module, list[tuple[str, str]]]:
        """Gives the module that jaxlib printed the comparison orders that it could not read.

        Also returns the other fields that were lost, each after the name of its instruction.
        """
        is_recent = self._all.highest_numbers() >= _FIRST_RECENT
        names = self._computations.message(MESSAGES["HloComputation"]["name"].number).texts()
        lost: list[tuple[str, str]] = []
        changed: dict[str, dict[str, Instruction]] = {}
        for row, data in zip(self._owners[is_recent], self._all[is_recent].payloads(), strict=True):
            message, owner = Message("HloInstruction", data), module.computations.get(names[row])
            name = message.text("name")
            printed = owner.by_name.get(name) if owner else None
            lost += ((name, field) for field in _lost(message, printed))
            if owner and printed and (order := _unread_order(message, printed, owner)):
                ordered = replace(printed, attributes=printed.attributes.updated(order=order))
                changed.setdefault(owner.name, {})[name] = ordered
        for name, new in changed.items():
            owner = module.computations[name]
            instructions = tuple(new.get(old.name, old) for old in owner.instructions)
            module = module.with_computation(replace(owner, instructions=instructions))
        return module, lost


def _upgraded_instruction(data: memoryview) -> bytes:
    instruction, moved = Message("HloInstruction", data), {}
    if instruction.payloads("collective_device_list"):
        groups = instruction.message("collective_device_list")
        if not groups.payloads("replica_groups"):
            moved["iota_collective_device_list"] = groups.payloads("iota_replica_group_list")
    if not instruction.payloads("backend_config"):
        moved["backend_config"] = instruction.payloads("custom_call_opaque")
    if instruction.text("opcode") == "constant" and _lacks_data(instruction.message("literal")):
        data = memoryview(without(data, _FIELDS["literal"].number))
    added = (delimited(_FIELDS[name].number, x) for name, found in moved.items() for x in found)
    return b"".join([data, *added])


def _lacks_data(literal: Message) -> bool:
    """XLA refuses a literal that has only its shape. With no literal, a constant is elided."""
    leaves = read_shape(literal.message("shape")).leaves()
    pending = [literal]
    for part in pending:
        if not _NOT_DATA.issuperset(part.numbers):
            return False
        pending += part.messages("tuple_literals")
    return any(not leaf.is_token and leaf.element_count for leaf in leaves)


def _lost(message: Message, printed: Instruction | None) -> Iterator[str]:
    yield from (f"field {number}" for number in message.numbers if number > _LAST_KNOWN)
    for field in _PRINTED_BY_NAME:
        if printed and any(map(any, message.payloads(field))) and field not in printed.attributes:
            yield field


def _unread_order(message: Message, printed: Instruction, owner: Computation) -> str | None:
    order = message.text("comparison_order")
    if order not in ("TOTAL", "WEAK") or {"order", "type"} & set(printed.attributes):
        return None
    leaves = [leaf for name in printed.operands for leaf in owner.by_name[name].shape.leaves()]
    return order if leaves and kind_of(leaves[0].element_type) == "float" else None
