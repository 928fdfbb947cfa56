"""Puts data where a constant was elided."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from hlo_lab.ir.attributes import NO_ATTRIBUTES
from hlo_lab.ir.module import Module


def fill_elided(module: Module, literals: Mapping[tuple[str, str], str]) -> Module:
    """`literals` has text by (computation, instruction). Each elided constant of the entry becomes
    a further parameter instead, so that large weights never pass through text."""
    numbers = count(len(module.entry.parameters))
    definitions = []
    for computation in module.definitions:
        instructions = []
        for each in computation.instructions:
            if each.is_elided and computation is module.entry:
                number = str(next(numbers))
                each = replace(each, opcode="parameter", literal=number, attributes=NO_ATTRIBUTES)
            elif each.is_elided:
                each = replace(each, literal=literals[computation.name, each.name])
            instructions.append(each)
        definitions.append(replace(computation, instructions=tuple(instructions)))
    return replace(module, definitions=tuple(definitions))
