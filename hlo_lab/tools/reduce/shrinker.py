"""Shrinks a case: tries candidates, the boldest first, and keeps the smallest that fails.

A candidate changes what the module computes, and may be invalid, so it is checked first.

Where real values would cost too much, some are made up. Those of a whole model would take minutes
to draw, so they repeat one row.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, product
from typing import TypeVar

import numpy as np

from hlo_lab.analysis.verifier import verify
from hlo_lab.backends.callbacks import Recording
from hlo_lab.backends.generate import QUICKLY_GENERATED, generate
from hlo_lab.backends.options import RunOptions
from hlo_lab.backends.protocol import ReferenceBackend, XlaBackend
from hlo_lab.backends.reference.settings import Reference
from hlo_lab.ir import deadlines
from hlo_lab.ir.cloning import FreshNames, clone_computation, with_control_predecessors
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, Shape, TupleShape, compatible
from hlo_lab.ir.traversal import backward_slice, without_dead_computations
from hlo_lab.ir.tuple_tree import map_leaves, unflatten
from hlo_lab.ir.wording import count
from hlo_lab.ops import traits
from hlo_lab.ops.op import data_bytes
from hlo_lab.syntax.printer import to_text
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.pair import Step, run_case
from hlo_lab.tools.reduce.failures import Failure, Found
from hlo_lab.transforms.driver import Emitter, map_instructions
from hlo_lab.transforms.inliner import inline_branch, inline_call, tuple_index
from hlo_lab.transforms.trim import anonymous
from hlo_lab.values.convert import leaves_of, map_inputs
from hlo_lab.values.dtypes import Array, Value

_CHEAP = traits.PLUMBING | {"broadcast"}
_STEPS = (2**10, 2**13, 2**16, 2**19)
_REFERENCE_SECONDS = 60.0
Place = tuple[str, str]
"""The names of a computation and of an instruction in it."""
_T = TypeVar("_T")
_SOURCES = ("parameter", "constant", "broadcast")
"""What a value that was replaced consists of."""
_COPIED_BYTES = 2**16


class Shrinker:
    """The smallest case so far that fails."""

    def __init__(self, case: Case, failure: Failure, step: Step) -> None:
        self.best, self.tries = case, 0
        self.found = Found(case, failure.on(failure.backends))
        """The best case with its failure, which another thread may take at any moment."""
        self._failure, self._step = failure, step
        self._cost, self._most = _cost(case), len(case.module.instructions)
        self._faults = _faults(case)
        self._refused: set[int] = set()
        live = (x for x in failure.backends if isinstance(x, XlaBackend | ReferenceBackend))
        recording = next((backend.options.recording for backend in live), Recording())
        self._options = RunOptions(_REFERENCE_SECONDS, recording=recording)
        self._reference = self._limited_to(_STEPS[0])
        self._ends = False

    def start(self) -> None:
        """Counts the reference's steps, so that it can tell a candidate that was made endless."""
        can_run = _has_loop(self.best) and not _is_too_large(self.best)
        for steps in _STEPS if can_run else ():
            self._reference = self._limited_to(steps)
            if self._runs(self.best):
                self._ends = True
                break
        else:
            self._reference = self._limited_to(_STEPS[2] + len(self.best.module.instructions))
        self._guess()

    def offer(self, candidate: Case | None) -> bool:
        """Whether it is smaller and fails too. It is then the best."""
        if is_better := self._takes(candidate):
            self._guess()
        return is_better

    def values(self, case: Case, names: list[str]) -> Values:
        """What the instructions give, or made-up values where the reference cannot say."""
        if names and not _is_too_large(case):
            with contextlib.suppress(HloLabError):
                return case.read(names, run_case(self._reference, case.cut(names)))
        return _made_up({name: case.by_name[name].shape for name in names})

    def _guess(self) -> None:
        with contextlib.suppress(HloLabError):
            any(map(self._takes, self._failure.guesses(self.best, self.values)))

    def _takes(self, candidate: Case | None) -> bool:
        deadlines.check()
        if candidate is None or (cost := _cost(candidate)) >= self._cost:
            return False
        if len(candidate.module.instructions) > self._most:
            return False
        if (key := _fingerprint(candidate)) in self._refused:
            return False
        self._refused.add(key)
        if not _faults(candidate) <= self._faults:
            return False
        if self._ends and _has_loop(candidate) and not self._runs(candidate):
            return False
        deadlines.check()
        self.tries += 1
        holds = self._failure.holds(candidate)
        if holds:
            self.best, self._cost = candidate, cost
            self.found = Found(candidate, self._failure.on(self._failure.backends))
        deadlines.check()
        self._step(count(len(self.best.module.instructions), "instruction"))
        return holds

    def _limited_to(self, steps: int) -> ReferenceBackend:
        return ReferenceBackend(Reference(max_steps=steps), self._options)

    def _runs(self, case: Case) -> bool:
        try:
            run_case(self._reference, case)
        except HloLabError:
            return False
        return True


def _cost(case: Case) -> tuple[int, ...]:
    instructions = case.module.instructions
    return (
        sum(instruction.opcode not in _CHEAP for instruction in instructions),
        len(instructions),
        len(instructions) - len(case.values),
        sum(leaf.element_count for x in instructions for leaf in x.shape.leaves()),
        sum(len(instruction.attributes.text) for instruction in instructions),
    )


def _faults(case: Case) -> set[tuple[str, str]]:
    """A candidate may have those of the original, which can be what makes it fail, and no more."""
    errors = verify(case.module).errors
    return {(error.code, (error.instruction or "").rpartition("/")[2]) for error in errors}


def _is_too_large(case: Case) -> bool:
    """Whether to spare the reference a huge case, whose values are made up anyway."""
    shapes = (parameter.shape for parameter in case.module.entry.parameters)
    return _are_large(shapes) and any(map(_is_repeated, case.inputs))


def _has_loop(case: Case) -> bool:
    return any(instruction.opcode == "while" for instruction in case.module.instructions)


def _fingerprint(case: Case) -> int:
    leaves = (leaf for value in case.inputs for leaf in leaves_of(value) if leaf is not None)
    return hash((to_text(case.module), *(hash(_distinct(leaf).tobytes()) for leaf in leaves)))


def cheap_inputs(module: Module, inputs: object) -> Values | None:
    """Made-up values for the parameters, if none are given and proper ones are slow to draw."""
    shapes = {parameter.name: parameter.shape for parameter in module.entry.parameters}
    is_free = inputs is None and module.inputs is None
    return _made_up(shapes) if is_free and _are_large(shapes.values()) else None


def _are_large(shapes: Iterable[Shape]) -> bool:
    """Whether values for them all would be slow to draw."""
    return sum(map(data_bytes, shapes)) > QUICKLY_GENERATED


def _made_up(shapes: Mapping[str, Shape]) -> Values:
    """A value for each name. If they are large, each array is a view that repeats its first row."""
    repeats = _are_large(shapes.values())
    values = {}
    for number, (name, shape) in enumerate(shapes.items()):
        if repeats:
            leaves = [_repeated(leaf, name, (number, n)) for n, leaf in enumerate(shape.leaves())]
        else:
            leaves = generate(shape, name, 0, (number,))
        values[name] = unflatten(shape, leaves)
    return values


def _is_repeated(value: object) -> bool:
    """Whether any array in it is such a view."""
    arrays = (leaf for leaf in leaves_of(value) if isinstance(leaf, np.ndarray))
    return any(_distinct(array).size < array.size for array in arrays)


def _distinct(array: Array) -> Array:
    """The part of an array that is in memory: one index of each axis along which it repeats."""
    return array[*(slice(None) if stride else slice(1) for stride in array.strides), ...]


def _repeated(shape: ArrayShape, name: str, stream: tuple[int, ...]) -> Value:
    if shape.dynamic or shape.rank < 2:
        return generate(shape, name, 0, stream)[0]
    row_shape = replace(shape, dimensions=shape.dimensions[-1:], layout=None)
    (row,) = generate(row_shape, name, 0, stream)
    assert row is not None
    return np.broadcast_to(row, shape.dimensions)


def shrink(shrinker: Shrinker) -> None:
    """Offers candidates to the shrinker until no move helps."""
    shrinker.start()
    before = None
    while before is not shrinker.best:
        before = shrinker.best
        _exhaust(shrinker, lambda case: (x.cut([x.root]) for x in _openings(case)))
        size = len(shrinker.best.module.instructions)
        while size > 1:
            size = (min(size, len(shrinker.best.module.instructions)) + 1) // 2
            _in_chunks(shrinker, size, _computed, partial(_removed, shrinker))
            _in_chunks(shrinker, size, _bypassable, _bypassed)
            _in_chunks(shrinker, size, _nested_arrays, _zeroed)
            _in_chunks(shrinker, size, _states, _without_states)
        _exhaust(shrinker, partial(_small_changes, shrinker))
        _exhaust(shrinker, _halvings)
    shrinker.offer(replace(shrinker.best, module=anonymous(shrinker.best.module)))


def _exhaust(shrinker: Shrinker, candidates_of: Callable[[Case], Iterable[Case]]) -> None:
    """Offers candidates, starting afresh after each that is taken, until none is."""
    while any(map(shrinker.offer, candidates_of(shrinker.best))):
        pass


def _in_chunks(
    shrinker: Shrinker,
    size: int,
    items_of: Callable[[Case], Sequence[_T]],
    without: Callable[[Case, Sequence[_T]], Case | None],
) -> None:
    """Offers the best case without each run of `size` items.

    It starts from the end, since cutting that off takes what feeds only it too.
    """
    items, done = items_of(shrinker.best), 0
    while done < len(items):
        end = len(items) - done
        if shrinker.offer(without(shrinker.best, items[max(0, end - size) : end])):
            items = items_of(shrinker.best)
        else:
            done += size


def _edited(case: Case, changed: Iterable[Computation]) -> Case:
    """The case with these computations in place of the old, and without what is now unused."""
    new = {computation.name: computation for computation in changed}
    live = (_without_dead_code(new.get(old.name, old)) for old in case.module.definitions)
    module = without_dead_computations(replace(case.module, definitions=tuple(live)))
    return replace(case, module=module).cut([module.entry.root_name])


def _without_dead_code(owner: Computation) -> Computation:
    live = backward_slice(owner, [owner.root_name], keep_parameters=True)
    return replace(owner, instructions=tuple(with_control_predecessors(x, ()) for x in live))


def _computed(case: Case) -> list[str]:
    return [name for name in case.by_name if name not in case.fixed]


def _removed(shrinker: Shrinker, case: Case, names: Sequence[str]) -> Case | None:
    """What used them takes their values as inputs, and what only they used becomes an output."""
    gone = set(names)
    kept = [name for name in _computed(case) if name not in gone]
    used = {operand for name in kept for operand in case.by_name[name].operands}
    if not kept:
        return None
    with contextlib.suppress(HloLabError):
        given = shrinker.values(case, [name for name in names if name in used])
        return case.cut([name for name in kept if name not in used], given)
    return None


def _stand_ins(owner: Computation, name: str) -> list[str]:
    """The operands of the same shape, those that are computed first."""
    instruction = owner.by_name[name]
    operands = filter(None, map(owner.by_name.get, instruction.operands))
    alike = [operand for operand in operands if compatible(operand.shape, instruction.shape)]
    return [x.name for x in sorted(alike, key=lambda x: x.opcode in _SOURCES)]


def _bypassable(case: Case) -> list[Place]:
    return [(owner.name, x.name) for owner, x in case.module.walk() if _stand_ins(owner, x.name)]


def _bypassed(case: Case, places: Sequence[Place], choice: int = 0) -> Case:
    """Makes the users of each instruction take one of its stand-ins instead."""
    chosen = set(places)

    def edited(owner: Computation) -> Computation:
        names: dict[str, str] = {}
        for instruction in owner.instructions:
            if (owner.name, instruction.name) in chosen:
                other = _stand_ins(owner, instruction.name)[choice]
                names[instruction.name] = names.get(other, other)
        kept = tuple(x for x in owner.instructions if x.name not in names)
        return clone_computation(replace(owner, instructions=kept), names)

    return _edited(case, map(edited, case.module.definitions))


def _nested_arrays(case: Case) -> list[Place]:
    return [
        (owner.name, instruction.name)
        for owner, instruction in case.module.walk()
        if owner.name != case.module.entry_name
        and instruction.opcode not in _SOURCES
        and isinstance(instruction.shape, ArrayShape)
        and not instruction.shape.is_token
    ]


def _zeroed(case: Case, places: Sequence[Place]) -> Case:
    """Replaces each of these arrays by zeros."""

    def edited(owner: Computation) -> Computation:
        out = Emitter(FreshNames(owner.by_name))
        for old in owner.instructions:
            if (owner.name, old.name) in places and isinstance(shape := old.shape, ArrayShape):
                out.filled(old, shape)
                out.instructions[-1] = replace(out.instructions[-1], name=old.name)
            else:
                out.instructions.append(old)
        return replace(owner, instructions=tuple(out.instructions))

    return _edited(case, map(edited, case.module.definitions))


def _states(case: Case) -> list[tuple[str, int]]:
    return [
        (instruction.name, number)
        for instruction in case.module.entry.instructions
        if instruction.opcode == "while" and isinstance(instruction.shape, TupleShape)
        for number in range(len(instruction.shape.elements))
    ]


def _without_states(case: Case, elements: Sequence[tuple[str, int]]) -> Case | None:
    """Drops elements from the state of the last of these loops. None if it is not taken apart."""
    module, loop = case.module, case.by_name[elements[-1][0]]
    dropped = [number for name, number in elements if name == loop.name]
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

    condition = edited(condition, condition.parameters[0].name, None)
    body = edited(body, body.parameters[0].name, body.root_name)
    return _edited(case, [condition, body, edited(module.entry, loop.name, loop.operands[0])])


def _openings(case: Case) -> Iterator[Case]:
    module, origins = case.module, case.origins
    yield case.flattened()
    for instruction in case.module.entry.instructions:
        if instruction.opcode == "conditional":
            for number in range(len(instruction.calls)):
                branch = inline_branch(module, origins, instruction.name, number)
                yield case.inlined(branch).flattened()
        elif instruction.opcode == "while":
            yield case.inlined(inline_call(module, origins, instruction.name)).flattened()


def _small_changes(shrinker: Shrinker, case: Case) -> Iterator[Case]:
    yield _without_idle_operands(case)
    for name in _computed(case):
        yield case.cut([name])
    for owner, instruction in case.module.walk():
        for choice in range(1, len(_stand_ins(owner, instruction.name))):
            yield _bypassed(case, [(owner.name, instruction.name)], choice)
        if instruction.opcode in traits.CALLS and owner.name == case.module.entry_name:
            opened = case.inlined(inline_call(case.module, case.origins, instruction.name))
            yield opened.cut([opened.root])
    for name in (x for x in case.by_name if x in case.fixed and x not in case.values):
        with contextlib.suppress(HloLabError):
            yield case.cut([case.root], shrinker.values(case, [name]))


def _without_idle_operands(case: Case) -> Case:
    """Drops the operands of the entry's calls and fusions that their computations do not use."""
    module, callees, instructions = case.module, [], []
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
    return _edited(case, [*callees, replace(module.entry, instructions=tuple(instructions))])


def _halvings(case: Case) -> Iterator[Case]:
    leaves = (leaf for x in case.module.instructions for leaf in x.shape.leaves())
    for size in sorted({n for leaf in leaves for n in leaf.dimensions if n > 1}, reverse=True):
        yield from (_halved(case, size, ends) for ends in product((False, True), repeat=2))


def _halved(case: Case, size: int, ends: Sequence[bool]) -> Case:
    """Every dimension of this size is cut to half. Attributes that depend on it are left wrong.

    `ends` says, for each such dimension of an input in order, whether its second half is kept.
    """
    half = (size + 1) // 2
    kept = [slice(size - half, None) if is_end else slice(half) for is_end in ends]

    def cut(array: Value) -> Value:
        if array is None:
            return None
        parts = cycle(kept)
        part = array[*(next(parts) if n == size else slice(None) for n in array.shape), ...]
        # A view that repeats a row takes no memory until it is copied.
        is_huge_view = 0 in part.strides and part.nbytes > _COPIED_BYTES
        return part if is_huge_view else part.copy()

    def resize(leaf: ArrayShape) -> ArrayShape:
        return replace(leaf, dimensions=tuple(half if n == size else n for n in leaf.dimensions))

    module = map_instructions(
        case.module, lambda _, x: replace(x, shape=map_leaves(x.shape, resize))
    )
    values = {name: map_inputs(value, cut) for name, value in case.values.items()}
    return _edited(replace(case, values=values), module.definitions)
