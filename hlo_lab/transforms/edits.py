"""Edits that make a module smaller and change what it computes, for reducing a failure.

Each also removes the code that it leaves dead. The result may be invalid, so check it.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from hlo_lab.ir.cloning import FreshNames, clone_computation, with_control_predecessors
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, TupleShape, kind_of
from hlo_lab.ir.traversal import backward_slice, without_dead_computations
from hlo_lab.ir.tuple_tree import map_leaves
from hlo_lab.ops import traits
from hlo_lab.transforms.driver import Emitter, map_instructions
from hlo_lab.transforms.inliner import tuple_index

Place = tuple[str, str]
"""The names of a computation and of an instruction in it."""


def bypassed(module: Module, stand_ins: Mapping[Place, str]) -> Module:
    """Makes the users of each instruction take its stand-in, which comes before it."""

    def edited(owner: Computation) -> Computation:
        names: dict[str, str] = {}
        for instruction in owner.instructions:
            if other := stand_ins.get((owner.name, instruction.name)):
                names[instruction.name] = names.get(other, other)
        kept = tuple(x for x in owner.instructions if x.name not in names)
        return clone_computation(replace(owner, instructions=kept), names)

    return _with(module, *map(edited, module.definitions))


def zeroed(module: Module, places: Collection[Place]) -> Module:
    """Replaces each of these arrays by zeros."""

    def edited(owner: Computation) -> Computation:
        out = Emitter(FreshNames(owner.by_name))
        for old in owner.instructions:
            if (owner.name, old.name) in places and isinstance(shape := old.shape, ArrayShape):
                literal = "(0, 0)" if kind_of(shape.element_type) == "complex" else "0"
                zero = out.emit(old, "constant", ArrayShape(shape.element_type), literal=literal)
                out.emit(old, "broadcast", shape.static(), zero, dimensions="{}")
                out.instructions[-1] = replace(out.instructions[-1], name=old.name)
            else:
                out.instructions.append(old)
        return replace(owner, instructions=tuple(out.instructions))

    return _with(module, *map(edited, module.definitions))


def without_state(module: Module, name: str, dropped: Collection[int]) -> Module | None:
    """Drops elements from the state of a loop of the entry. None if that is not taken apart."""
    loop = module.entry.by_name[name]
    condition, body = (module.computations[callee] for _, callee in loop.calls)
    if not (isinstance(loop.shape, TupleShape) and body.root.opcode == "tuple"):
        return None
    kept = [n for n in range(len(loop.shape.elements)) if n not in dropped]
    shape = TupleShape(tuple(loop.shape.elements[n] for n in kept))

    def edited(owner: Computation, state: str, packed: str | None) -> Computation:
        instructions = []
        for old in owner.instructions:
            new = old
            if old.name == packed and old.opcode == "tuple":
                new = replace(old, shape=shape, operands=tuple(old.operands[n] for n in kept))
            elif old.name == state:
                new = replace(old, shape=shape)
            elif old.opcode == "get-tuple-element" and old.operands == (state,):
                # An element that is still used gets an index that the check refuses.
                index = kept.index(tuple_index(old)) if tuple_index(old) in kept else len(kept)
                new = replace(old, attributes=old.attributes.updated(index=index))
            instructions.append(new)
        return replace(owner, instructions=tuple(instructions))

    return _with(
        module,
        edited(condition, condition.parameters[0].name, None),
        edited(body, body.parameters[0].name, body.root_name),
        edited(module.entry, name, loop.operands[0]),
    )


def without_idle_operands(module: Module) -> Module:
    """Drops the operands of the entry's calls and fusions that their computations do not use."""
    callees, instructions = [], []
    for instruction in module.entry.instructions:
        if instruction.opcode in traits.CALLS:
            callee = module.computations[instruction.calls[0][1]]
            used = [x for x in callee.parameters if callee.users[x.name] or x is callee.root]
            others = (x for x in callee.instructions if x.opcode != "parameter")
            renumbered = (replace(x, literal=str(n)) for n, x in enumerate(used))
            callees.append(replace(callee, instructions=(*renumbered, *others)))
            operands = tuple(instruction.operands[int(x.literal)] for x in used)
            instruction = replace(instruction, operands=operands)
        instructions.append(instruction)
    return _with(module, *callees, replace(module.entry, instructions=tuple(instructions)))


def resized(module: Module, old: int, new: int) -> Module:
    """Gives every dimension of one size another. Attributes that depend on it are left wrong."""

    def resize(leaf: ArrayShape) -> ArrayShape:
        return replace(leaf, dimensions=tuple(new if n == old else n for n in leaf.dimensions))

    return _with(map_instructions(module, lambda x: replace(x, shape=map_leaves(x.shape, resize))))


def _with(module: Module, *changed: Computation) -> Module:
    """With these computations in place of the old, and without what nothing uses any more."""
    new = {computation.name: computation for computation in changed}
    live = (_without_dead_code(new.get(old.name, old)) for old in module.definitions)
    return without_dead_computations(replace(module, definitions=tuple(live)))


def _without_dead_code(owner: Computation) -> Computation:
    live = backward_slice(owner, [owner.root_name], keep_parameters=True)
    return replace(owner, instructions=tuple(with_control_predecessors(x, ()) for x in live))
