"""The extractor: cuts out a part of a module as a module that runs by itself."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from itertools import count

from hlo_lab.ir.attributes import Attributes
from hlo_lab.ir.cloning import FreshNames, fresh_names, with_control_predecessors
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Instruction, Module
from hlo_lab.ir.shapes import Shape, TupleShape
from hlo_lab.ir.traversal import backward_slice, dependencies, without_dead_computations
from hlo_lab.ir.wording import listing

# The rest of a header describes the old signature.
_STILL_TRUE = ("replica_count", "num_partitions", "frontend_attributes")


def extract(module: Module, name: str) -> Module:
    """What one instruction depends on, with all the parameters of its computation."""
    owner, end = module.find(name)
    needed = dependencies(owner, [end.name])
    if missing := sorted(needed - set(owner.by_name)):
        raise HloLabError(
            f"{end.name} cannot be cut out: it depends on {listing(missing)}, "
            f"which {owner.name} does not define."
        )
    kept = tuple(
        with_control_predecessors(x, filter(needed.__contains__, x.control_predecessors))
        for x in owner.instructions
        if x.name in needed or x.opcode == "parameter"
    )
    cut = replace(
        module.with_computation(Computation(owner.name, kept, end.name, line=owner.line)),
        entry_name=owner.name,
        attributes=_header(module),
        inputs=module.inputs if owner.name == module.entry_name else None,
    )
    cut = without_dead_computations(cut)
    # What could not be read elsewhere in the text is no fault of this part.
    lines = {instruction.line for instruction in cut.instructions}
    return replace(cut, findings=tuple(x for x in module.findings if x.line in lines))


def extract_region(
    module: Module,
    outputs: Sequence[str],
    inputs: Container[str] = (),
    shape_of: Callable[[Instruction], Shape] = lambda instruction: instruction.shape,
) -> Module:
    """The part of the entry that computes `outputs`, which are a tuple if there are several.

    Each of the `inputs` that it reaches becomes a parameter of the same name, with the shape that
    `shape_of` gives. Parameters that it does not reach go, and so do control dependencies.
    """
    numbers, kept = count(), []
    for old in backward_slice(module.entry, outputs, inputs):
        if old.opcode == "parameter":
            kept.append(replace(old, literal=str(next(numbers))))
        elif old.name in inputs:
            number = str(next(numbers))
            kept.append(
                Instruction(old.name, "parameter", shape_of(old), literal=number, line=old.line)
            )
        else:
            kept.append(with_control_predecessors(old, ()))
    root = outputs[0]
    if len(outputs) > 1:
        root = FreshNames(module.entry.by_name)("outputs")
        kept.append(_tuple_of(root, [module.entry.by_name[name] for name in outputs]))
    entry = Computation(module.entry_name, tuple(kept), root)
    whole = replace(module.with_computation(entry), inputs=None, findings=())
    return extract(whole, f"{entry.name}/{root}")


def with_outputs(module: Module, names: Iterable[str]) -> Module:
    """The module with a tuple of these instructions of its entry as the result.

    Nothing is removed, so effects such as a `send` stay.
    """
    entry = module.entry
    root = _tuple_of(fresh_names(module)("values"), [entry.by_name[name] for name in names])
    entry = replace(entry, instructions=(*entry.instructions, root), root_name=root.name)
    return replace(module.with_computation(entry), attributes=_header(module))


def entry_up_to(module: Module, length: int) -> Module:
    """The entry's parameters and first instructions, returning every value that nothing uses."""
    entry = module.entry
    kept = [x for n, x in enumerate(entry.instructions) if n < length or x.opcode == "parameter"]
    used = {name for instruction in kept for name in instruction.operands}
    name = fresh_names(module)(f"{entry.root_name}.tuple")
    root = replace(_tuple_of(name, [x for x in kept if x.name not in used]), line=entry.root.line)
    cut = replace(entry, instructions=(*kept, root), root_name=name)
    return without_dead_computations(module.with_computation(cut))


def _tuple_of(name: str, elements: Sequence[Instruction]) -> Instruction:
    shape = TupleShape(tuple(element.shape for element in elements))
    return Instruction(name, "tuple", shape, tuple(element.name for element in elements))


def _header(module: Module) -> Attributes:
    return Attributes.of({key: x for key, x in module.attributes.items() if key in _STILL_TRUE})
