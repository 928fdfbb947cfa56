"""Cuts out the part of a module that one instruction depends on."""

from dataclasses import replace

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.wording import listing
from hlo_lab.transforms.trim import reachable

# The rest of a header describes the old signature.
_STILL_TRUE = ("replica_count", "num_partitions", "frontend_attributes")


def extract(module: Module, name: str) -> Module:
    owner, end = module.find(name)
    needed = {end.name}
    for each in reversed(owner.instructions):
        if each.name in needed:
            needed.update(each.operands)
    if missing := sorted(needed - set(owner.by_name)):
        raise HloLabError(
            f"{end.name} cannot be cut out: it depends on {listing(missing)}, "
            f"which {owner.name} does not define."
        )
    kept = (x for x in owner.instructions if x.name in needed or x.opcode == "parameter")
    entry = Computation(owner.name, tuple(_ordered_within(x, needed) for x in kept), end.name)
    header = Attributes.of({key: x for key, x in module.attributes.items() if key in _STILL_TRUE})
    cut = replace(
        module.with_computation(replace(entry, line=owner.line)),
        entry_name=owner.name,
        attributes=header,
        inputs=module.inputs if owner.name == module.entry_name else None,
    )
    cut = reachable(cut)
    # What could not be read elsewhere in the text is no fault of this part.
    lines = {each.line for each in cut.instructions}
    return replace(cut, findings=tuple(x for x in module.findings if x.line in lines))


def _ordered_within(each: Instruction, kept: set[str]) -> Instruction:
    """Without the control dependencies on what is cut away."""
    if kept.issuperset(before := each.control_predecessors):
        return each
    attributes = each.attributes.without("control-predecessors")
    if names := ", ".join(f"%{name}" for name in before if name in kept):
        attributes = attributes.updated(**{"control-predecessors": f"{{{names}}}"})
    return replace(each, attributes=attributes)
