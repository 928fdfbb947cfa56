"""Fresh names, and copies of instructions, computations and modules under other names.

A mapping from old names to new ones may be partial: a name that it lacks stays as it is.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType

from hlo_lab.ir.module import CONTROL_PREDECESSORS, NAME, Computation, Instruction, Module

_REFERENCE = re.compile(rf"%?({NAME.pattern})")
_UNCHANGED: Mapping[str, str] = MappingProxyType({})


class FreshNames:
    """Gives out names that are not yet taken: the wanted one, or else that with a number."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def __call__(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._tries[wanted] += 1
            name = f"{wanted}.{self._tries[wanted]}"
        self._taken.add(name)
        return name


def fresh_names(module: Module) -> FreshNames:
    """A source of names that no computation or instruction of the module has."""
    return FreshNames([*module.computations, *(x.name for x in module.instructions)])


def legal_name(name: str) -> str:
    """The name with `_` for each character that XLA's parser does not take in a name."""
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_.\-]", "_", name)


def clone_instruction(
    instruction: Instruction,
    names: Mapping[str, str] = _UNCHANGED,
    callees: Mapping[str, str] = _UNCHANGED,
) -> Instruction:
    """A copy with its name, operands and control predecessors from `names`, and its callees from
    `callees`."""
    changed = {}
    if callees:
        for key, callee in instruction.calls:
            if callee in callees and key not in changed:
                changed[key] = _renamed_in(instruction.attributes[key], callees)
    if CONTROL_PREDECESSORS in (attributes := instruction.attributes):
        changed[CONTROL_PREDECESSORS] = _renamed_in(attributes[CONTROL_PREDECESSORS], names)
    return replace(
        instruction,
        name=names.get(instruction.name, instruction.name),
        operands=tuple(names.get(operand, operand) for operand in instruction.operands),
        attributes=attributes.updated(**changed) if changed else attributes,
    )


def clone_computation(
    computation: Computation,
    names: Mapping[str, str] = _UNCHANGED,
    callees: Mapping[str, str] = _UNCHANGED,
) -> Computation:
    """A copy with each instruction cloned. Its own new name is in `callees` too."""
    return replace(
        computation,
        name=callees.get(computation.name, computation.name),
        instructions=tuple(clone_instruction(x, names, callees) for x in computation.instructions),
        root_name=names.get(computation.root_name, computation.root_name),
    )


def clone_module(
    module: Module, names: Mapping[str, str] = _UNCHANGED, callees: Mapping[str, str] = _UNCHANGED
) -> Module:
    """A copy with each computation cloned. `names` holds in all of them."""
    return replace(
        module,
        definitions=tuple(clone_computation(x, names, callees) for x in module.definitions),
        entry_name=callees.get(module.entry_name, module.entry_name),
    )


def with_control_predecessors(instruction: Instruction, names: Iterable[str]) -> Instruction:
    """The instruction with exactly these control predecessors, which may be none."""
    if (names := list(names)) == instruction.control_predecessors:
        return instruction
    attributes = instruction.attributes.without(CONTROL_PREDECESSORS)
    if references := ", ".join(f"%{name}" for name in names):
        attributes = attributes.updated(**{CONTROL_PREDECESSORS: f"{{{references}}}"})
    return replace(instruction, attributes=attributes)


def _renamed_in(text: str, names: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda old: f"%{names[old[1]]}" if old[1] in names else old[0], text)
