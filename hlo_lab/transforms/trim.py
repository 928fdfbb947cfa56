"""Removes from a module what running it does not need."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from hlo_lab.ir.attributes import NO_ATTRIBUTES, Attributes
from hlo_lab.ir.cloning import legal_name
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES, TupleShape
from hlo_lab.transforms.driver import Emitter, fresh_names

_RESERVED = re.compile("|".join([*ELEMENT_TYPES, "token", "opaque", "__(?!xla_).*"]))


def reachable(module: Module) -> Module:
    """Only the computations that the entry calls, directly or not."""
    called = {module.entry_name, *module.callers}
    kept = (each for each in module.definitions if each.name in called)
    return replace(module, definitions=tuple(kept))


def entry_up_to(module: Module, length: int) -> Module:
    """The entry's parameters and first instructions, returning every value that nothing uses."""
    entry, out = module.entry, Emitter(fresh_names(module))
    kept = [x for n, x in enumerate(entry.instructions) if n < length or x.opcode == "parameter"]
    used = {name for each in kept for name in each.operands}
    ends = [each for each in kept if each.name not in used]
    shape = TupleShape(tuple(each.shape for each in ends))
    root_name = out.emit(entry.root, "tuple", shape, *(each.name for each in ends))
    cut = replace(entry, instructions=(*kept, *out.instructions), root_name=root_name)
    return reachable(module.with_computation(cut))


def strip_metadata(module: Module, keeps_meshes: bool = False) -> Module:
    """No header and no metadata.

    The header's layouts, aliases and schedule describe a signature that may since have changed.
    Without metadata, XLA's messages name an instruction by its own name. A name that repeats gets
    metadata that says which one it is. Shardy's meshes are in the header's frontend attributes.
    """

    def labelled(owner: Computation, each: Instruction) -> Instruction:
        label = module.label(owner, each.name)
        if "origin" in each.attributes:
            # It goes stale when StableHLO flattens a tuple, and XLA's verifier then objects.
            each = replace(each, attributes=each.attributes.without("origin"))
        if label != each.name:
            return replace(
                each, attributes=each.attributes.updated(metadata=f'{{op_name="{label}"}}')
            )
        if "metadata" in each.attributes:
            return replace(each, attributes=each.attributes.without("metadata"))
        return each

    definitions = tuple(
        replace(owner, instructions=tuple(labelled(owner, each) for each in owner.instructions))
        for owner in module.definitions
    )
    name = "%" + legal_name(module.name)
    kept = [key for key in module.attributes if keeps_meshes and key == "frontend_attributes"]
    header = Attributes.of({key: module.attributes[key] for key in kept})
    return _legally_named(
        replace(module, name=name, definitions=definitions, attributes=header, frames=None)
    )


def _legally_named(module: Module) -> Module:
    """XLA refuses a name such as `s1`, which is also that of a type."""
    illegal = [each.name for each in module.instructions if _RESERVED.fullmatch(each.name)]
    if not illegal:
        return module
    fresh = fresh_names(module)
    names = {name: fresh(f"x{name}.renamed") for name in dict.fromkeys(illegal)}

    def renamed(each: Instruction) -> Instruction:
        attributes = each.attributes.without("control-predecessors")
        if each.name in names and "metadata" not in attributes:
            attributes = attributes.updated(metadata=f'{{op_name="{each.name}"}}')
        operands = tuple(names.get(x, x) for x in each.operands)
        name = names.get(each.name, each.name)
        return replace(each, name=name, operands=operands, attributes=attributes)

    definitions = (
        replace(
            x,
            instructions=tuple(map(renamed, x.instructions)),
            root_name=names.get(x.root_name, x.root_name),
        )
        for x in module.definitions
    )
    return replace(module, definitions=tuple(definitions))


# Puts data where a constant was elided.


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
