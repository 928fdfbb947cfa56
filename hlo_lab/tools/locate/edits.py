"""Simplifications that keep every shape right, and change what a module computes."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from hlo_lab.ir.cloning import FreshNames
from hlo_lab.ir.instruction import Instruction
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, kind_of
from hlo_lab.tools.locate.cases import Case
from hlo_lab.transforms.driver import Emitter
from hlo_lab.transforms.inliner import CALLS, index_of
from hlo_lab.transforms.trim import reachable
from hlo_lab.values.convert import PerDevice, leaves_of
from hlo_lab.values.dtypes import Value

Place = tuple[str, str]
"""A computation, and an instruction of it."""

_COPIED_BYTES = 2**16


def bypassed(case: Case, stand_ins: Mapping[Place, str]) -> Case:
    """Users of each instruction take its stand-in, which comes before it, in its place."""

    def edited(owner: Computation) -> Computation:
        names: dict[str, str] = {}
        kept = []
        for each in owner.instructions:
            if other := stand_ins.get((owner.name, each.name)):
                names[each.name] = names.get(other, other)
            else:
                kept.append(replace(each, operands=tuple(names.get(x, x) for x in each.operands)))
        root = names.get(owner.root_name, owner.root_name)
        return replace(owner, instructions=tuple(kept), root_name=root)

    return _with(case, *map(edited, case.module.definitions))


def zeroed(case: Case, places: Collection[Place]) -> Case:
    """Each of these arrays becomes zeros."""

    def edited(owner: Computation) -> Computation:
        out = Emitter(FreshNames(owner.by_name))
        for each in owner.instructions:
            if (owner.name, each.name) in places and isinstance(shape := each.shape, ArrayShape):
                literal = "(0, 0)" if kind_of(shape.element_type) == "complex" else "0"
                zero = out.emit(each, "constant", ArrayShape(shape.element_type), literal=literal)
                out.emit(each, "broadcast", shape.static(), zero, dimensions="{}")
                each = replace(out.instructions.pop(), name=each.name)
            out.instructions.append(each)
        return replace(owner, instructions=tuple(out.instructions))

    return _with(case, *map(edited, case.module.definitions))


def without_state(case: Case, name: str, dropped: Collection[int]) -> Case | None:
    """A loop of the entry, without these elements. None if its state is not taken apart."""
    loop, entry = case.by_name[name], case.module.entry
    condition, body = (case.module.computations[callee] for _, callee in loop.calls)
    if not (isinstance(loop.shape, TupleShape) and body.root.opcode == "tuple"):
        return None
    kept = [n for n in range(len(loop.shape.elements)) if n not in dropped]
    shape = TupleShape(tuple(loop.shape.elements[n] for n in kept))

    def edited(owner: Computation, state: str, packed: str | None) -> Computation:
        instructions = []
        for each in owner.instructions:
            if each.name == packed and each.opcode == "tuple":
                each = replace(each, shape=shape, operands=tuple(each.operands[n] for n in kept))
            elif each.name == state:
                each = replace(each, shape=shape)
            elif each.opcode == "get-tuple-element" and each.operands == (state,):
                # An element that is still used gets an index that the check refuses.
                index = kept.index(index_of(each)) if index_of(each) in kept else len(kept)
                each = replace(each, attributes=each.attributes.updated(index=index))
            instructions.append(each)
        return replace(owner, instructions=tuple(instructions))

    return _with(
        case,
        edited(condition, condition.parameters[0].name, None),
        edited(body, body.parameters[0].name, body.root_name),
        edited(entry, name, loop.operands[0]),
    )


def without_idle_operands(case: Case) -> Case:
    """The entry's calls and fusions lose the operands that their computations do not use."""
    callees, instructions = [], []
    for each in case.module.entry.instructions:
        if each.opcode in CALLS:
            callee = case.module.computations[each.calls[0][1]]
            used = [x for x in callee.parameters if callee.users[x.name] or x is callee.root]
            others = (x for x in callee.instructions if x.opcode != "parameter")
            renumbered = (replace(x, literal=str(n)) for n, x in enumerate(used))
            callees.append(replace(callee, instructions=(*renumbered, *others)))
            each = replace(each, operands=tuple(each.operands[int(x.literal)] for x in used))
        instructions.append(each)
    return _with(case, *callees, replace(case.module.entry, instructions=tuple(instructions)))


def halved(case: Case, size: int, ends: Sequence[bool]) -> Case:
    """Every dimension of this size is cut to half. Attributes that depend on it are left wrong.

    `ends` says, for each such dimension of an input in turn, whether its second half is kept.
    """
    half = (size + 1) // 2
    halves = [slice(size - half, None) if is_end else slice(half) for is_end in ends]

    def shaped(shape: Shape) -> Shape:
        if isinstance(shape, TupleShape):
            return TupleShape(tuple(map(shaped, shape.elements)))
        if isinstance(shape, ArrayShape):
            return replace(
                shape, dimensions=tuple(half if n == size else n for n in shape.dimensions)
            )
        return shape

    def cut(value: object) -> object:
        if isinstance(value, PerDevice):
            return PerDevice(map(cut, value.values))
        if isinstance(value, tuple):
            return tuple(map(cut, value))
        array: Value = next(leaves_of(value))
        if array is None:
            return None
        parts = itertools.cycle(halves)
        part = array[*(next(parts) if n == size else slice(None) for n in array.shape), ...]
        # A view that repeats a row takes no memory until it is copied.
        is_huge_view = 0 in part.strides and part.nbytes > _COPIED_BYTES
        return part if is_huge_view else part.copy()

    definitions = (
        replace(
            owner, instructions=tuple(replace(x, shape=shaped(x.shape)) for x in owner.instructions)
        )
        for owner in case.module.definitions
    )
    values = {name: cut(value) for name, value in case.values.items()}
    return _with(replace(case, values=values), *definitions)


def anonymous(case: Case) -> Case:
    """Without metadata, which holds the user's paths and is most of the text."""

    def plain(each: Instruction) -> Instruction:
        return replace(each, attributes=each.attributes.without("metadata"))

    module = case.module
    owners = (
        replace(x, instructions=tuple(map(plain, x.instructions))) for x in module.definitions
    )
    return replace(case, module=replace(module, definitions=tuple(owners), frames=None))


def _with(case: Case, *changed: Computation) -> Case:
    """With these computations in place of the old, and without what nothing uses any more."""
    new = {each.name: each for each in changed}
    owners = (_pruned(new.get(each.name, each)) for each in case.module.definitions)
    module: Module = reachable(replace(case.module, definitions=tuple(owners)))
    return replace(case, module=module).cut([module.entry.root_name])


def _pruned(owner: Computation) -> Computation:
    needed, kept = {owner.root_name}, []
    for each in reversed(owner.instructions):
        if each.name in needed or each.opcode == "parameter":
            needed.update(each.operands)
            kept.append(replace(each, attributes=each.attributes.without("control-predecessors")))
    return replace(owner, instructions=tuple(reversed(kept)))
