"""Removes from a module what running it does not need, and fills in its elided constants."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from hlo_lab.ir.attributes import NO_ATTRIBUTES, Attributes
from hlo_lab.ir.cloning import clone_module, fresh_names, legal_name
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import ELEMENT_TYPES
from hlo_lab.transforms.driver import map_instructions

_RESERVED = re.compile("|".join([*ELEMENT_TYPES, "token", "opaque", "__(?!xla_).*"]))


def anonymous(module: Module) -> Module:
    """The module without metadata, which holds the user's paths and is most of the text."""
    plain = map_instructions(
        module, lambda _, old: replace(old, attributes=old.attributes.without("metadata"))
    )
    return replace(plain, frames=None)


def strip_metadata(module: Module, keeps_meshes: bool = False) -> Module:
    """The module as XLA gets it: with no header, no metadata and no name that XLA refuses.

    The header's layouts, aliases and schedule describe a signature that may since have changed.
    Without metadata, XLA's messages name an instruction by its own name. A name that repeats, or
    that has to change, gets metadata that says which one it is. Shardy's meshes are in the header's
    frontend attributes.
    """
    # XLA refuses a name such as `s1`, which is also that of a type.
    illegal = dict.fromkeys(x.name for x in module.instructions if _RESERVED.fullmatch(x.name))

    def labelled(owner: Computation, old: Instruction) -> Instruction:
        label, attributes = module.label(owner, old.name), old.attributes
        if "origin" in attributes:
            # It goes stale when StableHLO flattens a tuple, and XLA's verifier then objects.
            attributes = attributes.without("origin")
        if label != old.name or old.name in illegal:
            attributes = attributes.updated(metadata=f'{{op_name="{label}"}}')
        elif "metadata" in attributes:
            attributes = attributes.without("metadata")
        return old if attributes is old.attributes else replace(old, attributes=attributes)

    kept = [key for key in module.attributes if keeps_meshes and key == "frontend_attributes"]
    header = Attributes.of({key: module.attributes[key] for key in kept})
    name = "%" + legal_name(module.name)
    stripped = replace(
        map_instructions(module, labelled), name=name, attributes=header, frames=None
    )
    if not illegal:
        return stripped
    fresh = fresh_names(module)
    return clone_module(stripped, {name: fresh(f"x{name}.renamed") for name in illegal})


def fill_elided(module: Module, literals: Mapping[tuple[str, str], str]) -> Module:
    """Puts data where a constant was elided. `literals` has text by (computation, instruction).

    Each elided constant of the entry becomes a further parameter instead, so that large weights
    never pass through text.
    """
    numbers = count(len(module.entry.parameters))

    def filled(owner: Computation, old: Instruction) -> Instruction:
        if not old.is_elided:
            return old
        if owner is not module.entry:
            return replace(old, literal=literals[owner.name, old.name])
        number = str(next(numbers))
        return replace(old, opcode="parameter", literal=number, attributes=NO_ATTRIBUTES)

    return map_instructions(module, filled)
