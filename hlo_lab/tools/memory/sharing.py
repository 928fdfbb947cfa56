"""Where XLA can be expected to need no new bytes for a result."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ops.op import Family
from hlo_lab.ops.table import definition_of
from hlo_lab.tools.memory.model import ARGUMENT, OUTPUT, TEMPORARY, Buffer

_UPDATES = ("dynamic-update-slice", "scatter", "all-reduce", "all-reduce-start", "sort")
_MARKERS = ("Sharding", "xla.sdy.FuncResultSharding", "annotate_device_placement")
_T = TypeVar("_T")


def needs_no_buffer(owner: Computation, instruction: Instruction) -> bool:
    """A reshape becomes a bitcast, and a broadcast is fused into elementwise users."""
    if instruction.opcode == "reshape" or instruction.custom_call_target in _MARKERS:
        return True
    if instruction.opcode != "broadcast" or instruction.name == owner.root_name:
        return False
    return all(is_elementwise(owner.by_name[name]) for name in owner.users[instruction.name])


def overwritable(module: Module, instruction: Instruction, operands: Sequence[_T]) -> Sequence[_T]:
    """The operands whose bytes the result may take, if nothing else needs them."""
    if instruction.opcode == "fusion":
        bodies = filter(None, (module.computations.get(name) for _, name in instruction.calls))
        is_update = any(body.root.opcode in _UPDATES for body in bodies)
        return operands if is_update or instruction.attributes.get("kind") == "kLoop" else ()
    return operands[:1] if instruction.opcode in _UPDATES else operands if is_elementwise(instruction) else ()


def overwrite(candidates: Iterable[tuple[Buffer, list[Buffer]]]) -> None:
    """Each result takes the slot of an operand of its size that dies as it is made."""
    for result, operands in candidates:
        for operand in operands if result.kind in (TEMPORARY, OUTPUT) else ():
            if (operand.kind, operand.end, operand.size) == (TEMPORARY, result.start, result.size):
                _share(operand, result)
                break


def donate(donors: list[Buffer], outputs: list[Buffer]) -> set[Buffer]:
    """Puts outputs in the place of arguments of their size, and returns those arguments."""
    waiting: dict[int, list[Buffer]] = {}
    for result in sorted(outputs, key=lambda buffer: -(buffer.start or 0)):
        waiting.setdefault(result.size, []).append(result)
    replaced = set()
    for donor in sorted(donors, key=lambda buffer: buffer.end):
        if waiting.get(donor.size):
            output = waiting[donor.size].pop()
            replaced.add(donor)
            if donor.end <= (output.start or 0):
                donor.end, output.kind = output.start or 0, ARGUMENT
                _share(donor, output)
    return replaced


def _share(first: Buffer, second: Buffer) -> None:
    second.slot = first.slot = first.slot or id(first)


def is_elementwise(instruction: Instruction) -> bool:
    definition = definition_of(instruction)
    return definition is not None and definition.family is Family.ELEMENTWISE
