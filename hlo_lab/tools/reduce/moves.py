"""The candidates that shrinking tries, from the boldest to the smallest change."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, product
from typing import TypeVar

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation, Module
from hlo_lab.ir.shapes import ArrayShape, TupleShape, compatible
from hlo_lab.ops import traits
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.reduce.shrinker import Shrinker
from hlo_lab.transforms import edits, inliner
from hlo_lab.transforms.edits import Place
from hlo_lab.transforms.trim import anonymous
from hlo_lab.values.convert import map_inputs
from hlo_lab.values.dtypes import Value

_T = TypeVar("_T")
_SOURCES = ("parameter", "constant", "broadcast")
"""What a value that was replaced consists of."""
_COPIED_BYTES = 2**16


def shrink(shrinker: Shrinker) -> None:
    """Offers candidates to the shrinker until no move helps."""
    shrinker.start()
    before = None
    while before is not shrinker.best:
        before = shrinker.best
        _open_all(shrinker)
        size = len(shrinker.best.module.instructions)
        while size > 1:
            size = (min(size, len(shrinker.best.module.instructions)) + 1) // 2
            _in_chunks(shrinker, size, _computed, partial(_removed, shrinker))
            _in_chunks(shrinker, size, _bypassable, _bypassed)
            _in_chunks(shrinker, size, _nested_arrays, _zeroed)
            _in_chunks(shrinker, size, _states, _without_states)
        _singly(shrinker)
        _halve_arrays(shrinker)
    shrinker.offer(replace(shrinker.best, module=anonymous(shrinker.best.module)))


def _in_chunks(
    shrinker: Shrinker,
    size: int,
    items_of: Callable[[Case], Sequence[_T]],
    without: Callable[[Case, Sequence[_T]], Case | None],
) -> None:
    """From the end, since cutting that off takes what feeds only it too."""
    items, done = items_of(shrinker.best), 0
    while done < len(items):
        end = len(items) - done
        if shrinker.offer(without(shrinker.best, items[max(0, end - size) : end])):
            items = items_of(shrinker.best)
        else:
            done += size


def _edited(case: Case, module: Module) -> Case:
    """The case with an edit of its module, and only the inputs that it still needs."""
    return replace(case, module=module).cut([module.entry.root_name])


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
    alike = [
        x
        for x in map(owner.by_name.get, instruction.operands)
        if x and compatible(x.shape, instruction.shape)
    ]
    return [x.name for x in sorted(alike, key=lambda x: x.opcode in _SOURCES)]


def _bypassable(case: Case) -> list[Place]:
    return [
        (x.name, instruction.name)
        for x, instruction in case.module.walk()
        if _stand_ins(x, instruction.name)
    ]


def _bypassed(case: Case, places: Sequence[Place]) -> Case:
    owners = case.module.computations
    stand_ins = {(owner, name): _stand_ins(owners[owner], name)[0] for owner, name in places}
    return _edited(case, edits.bypassed(case.module, stand_ins))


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
    return _edited(case, edits.zeroed(case.module, places))


def _states(case: Case) -> list[tuple[str, int]]:
    return [
        (instruction.name, number)
        for instruction in case.module.entry.instructions
        if instruction.opcode == "while" and isinstance(instruction.shape, TupleShape)
        for number in range(len(instruction.shape.elements))
    ]


def _without_states(case: Case, elements: Sequence[tuple[str, int]]) -> Case | None:
    loop = elements[-1][0]
    dropped = [number for name, number in elements if name == loop]
    module = edits.without_state(case.module, loop, dropped)
    return None if module is None else _edited(case, module)


def _open_all(shrinker: Shrinker) -> None:
    while any(shrinker.offer(opened.cut([opened.root])) for opened in _openings(shrinker.best)):
        pass


def _openings(case: Case) -> Iterator[Case]:
    module, origins = case.module, case.origins
    yield case.flattened()
    for instruction in case.module.entry.instructions:
        if instruction.opcode == "conditional":
            for number in range(len(instruction.calls)):
                branch = inliner.inline_branch(module, origins, instruction.name, number)
                yield case.inlined(branch).flattened()
        elif instruction.opcode == "while":
            yield case.inlined(inliner.inline_call(module, origins, instruction.name)).flattened()


def _singly(shrinker: Shrinker) -> None:
    while any(map(shrinker.offer, _small_changes(shrinker, shrinker.best))):
        pass


def _small_changes(shrinker: Shrinker, case: Case) -> Iterator[Case]:
    yield _edited(case, edits.without_idle_operands(case.module))
    for name in _computed(case):
        yield case.cut([name])
    for owner, instruction in case.module.walk():
        for other in _stand_ins(owner, instruction.name)[1:]:
            yield _edited(
                case, edits.bypassed(case.module, {(owner.name, instruction.name): other})
            )
        if instruction.opcode in traits.CALLS and owner.name == case.module.entry_name:
            opened = case.inlined(inliner.inline_call(case.module, case.origins, instruction.name))
            yield opened.cut([opened.root])
    for name in (x for x in case.by_name if x in case.fixed and x not in case.values):
        with contextlib.suppress(HloLabError):
            yield case.cut([case.root], shrinker.values(case, [name]))


def _halve_arrays(shrinker: Shrinker) -> None:
    def candidates(case: Case) -> Iterator[Case]:
        leaves = (
            leaf for instruction in case.module.instructions for leaf in instruction.shape.leaves()
        )
        for size in sorted({n for leaf in leaves for n in leaf.dimensions if n > 1}, reverse=True):
            yield from (_halved(case, size, ends) for ends in product((False, True), repeat=2))

    while any(map(shrinker.offer, candidates(shrinker.best))):
        pass


def _halved(case: Case, size: int, ends: Sequence[bool]) -> Case:
    """Every dimension of this size is cut to half.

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

    values = {name: map_inputs(value, cut) for name, value in case.values.items()}
    return _edited(replace(case, values=values), edits.resized(case.module, size, half))
