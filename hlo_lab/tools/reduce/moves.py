"""The candidates that shrinking tries, from the boldest to the smallest change."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import TypeVar

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Computation
from hlo_lab.ir.shapes import ArrayShape, TupleShape, compatible
from hlo_lab.tools.locate import edits
from hlo_lab.tools.locate.cases import Case
from hlo_lab.tools.locate.edits import Place
from hlo_lab.tools.reduce.shrinker import PLUMBING, Shrinker
from hlo_lab.transforms import inliner

_T = TypeVar("_T")


def shrink(shrinker: Shrinker) -> None:
    """Until no move helps."""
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
            _in_chunks(shrinker, size, _nested_arrays, edits.zeroed)
            _in_chunks(shrinker, size, _states, _without_states)
        _singly(shrinker)
        _halve_arrays(shrinker)
    shrinker.offer(edits.anonymous(shrinker.best))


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
        x for x in map(owner.by_name.get, instruction.operands) if x and compatible(x.shape, instruction.shape)
    ]
    return [x.name for x in sorted(alike, key=lambda x: x.opcode in PLUMBING[:3])]


def _bypassable(case: Case) -> list[Place]:
    return [(x.name, instruction.name) for x, instruction in case.module.walk() if _stand_ins(x, instruction.name)]


def _bypassed(case: Case, places: Sequence[Place]) -> Case:
    owners = case.module.computations
    return edits.bypassed(case, {x: _stand_ins(owners[x[0]], x[1])[0] for x in places})


def _nested_arrays(case: Case) -> list[Place]:
    return [
        (owner.name, instruction.name)
        for owner, instruction in case.module.walk()
        if owner.name != case.module.entry_name
        and instruction.opcode not in PLUMBING[:3]
        and isinstance(instruction.shape, ArrayShape)
        and not instruction.shape.is_token
    ]


def _states(case: Case) -> list[tuple[str, int]]:
    return [
        (instruction.name, number)
        for instruction in case.module.entry.instructions
        if instruction.opcode == "while" and isinstance(instruction.shape, TupleShape)
        for number in range(len(instruction.shape.elements))
    ]


def _without_states(case: Case, elements: Sequence[tuple[str, int]]) -> Case | None:
    loop = elements[-1][0]
    return edits.without_state(case, loop, [number for name, number in elements if name == loop])


def _open_all(shrinker: Shrinker) -> None:
    while any(shrinker.offer(opened.cut([opened.root])) for opened in _openings(shrinker.best)):
        pass


def _openings(case: Case) -> Iterator[Case]:
    yield inliner.flattened(case)
    for instruction in case.module.entry.instructions:
        if instruction.opcode == "conditional":
            for number in range(len(instruction.calls)):
                yield inliner.flattened(inliner.open_branch(case, instruction.name, number).case)
        elif instruction.opcode == "while":
            yield inliner.flattened(inliner.open_call(case, instruction.name).case)


def _singly(shrinker: Shrinker) -> None:
    while any(map(shrinker.offer, _small_changes(shrinker, shrinker.best))):
        pass


def _small_changes(shrinker: Shrinker, case: Case) -> Iterator[Case]:
    yield edits.without_idle_operands(case)
    for name in _computed(case):
        yield case.cut([name])
    for owner, instruction in case.module.walk():
        for other in _stand_ins(owner, instruction.name)[1:]:
            yield edits.bypassed(case, {(owner.name, instruction.name): other})
        if instruction.opcode in inliner.CALLS and owner.name == case.module.entry_name:
            opened = inliner.open_call(case, instruction.name).case
            yield opened.cut([opened.root])
    for name in (x for x in case.by_name if x in case.fixed and x not in case.values):
        with contextlib.suppress(HloLabError):
            yield case.cut([case.root], shrinker.values(case, [name]))


def _halve_arrays(shrinker: Shrinker) -> None:
    def halves(case: Case) -> Iterator[Case]:
        leaves = (leaf for instruction in case.module.instructions for leaf in instruction.shape.leaves())
        for size in sorted({n for leaf in leaves for n in leaf.dimensions if n > 1}, reverse=True):
            yield from (edits.halved(case, size, ends) for ends in product((False, True), repeat=2))

    while any(map(shrinker.offer, halves(shrinker.best))):
        pass
