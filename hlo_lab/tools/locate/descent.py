"""Follows a difference down into calls, branches and loops, to one instruction."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ops import traits
from hlo_lab.tools.locate.cases import Case, Values, on_first_device
from hlo_lab.tools.locate.cuts import FirstDifference, Search, Stretch, boundary
from hlo_lab.tools.locate.pair import HIGHEST_BAR, Pair, Reading, Symptom, excess, reading
from hlo_lab.transforms import inliner
from hlo_lab.values.convert import leaves_of

_ENDLESS = 2**31 - 1
_NEAREST, _PRUNED_UP_TO = 3, 6
_MOST_SUSPECTS = 4


def _with_limit(case: Case, loop: inliner.SplitLoop, iterations: int) -> Case:
    values = {**case.values, loop.limit: np.array(iterations, "i4")}
    return replace(case, values=values).inlined(loop.inlined)


def _first_iteration(
    pair: Pair, case: Case, name: str, symptom: Symptom
) -> tuple[int, int, Symptom]:
    """The first iteration, from 1, whose difference reaches the outputs.

    With it come the first after which the states differ, which a loop may forget again, and the
    symptom by which to search it.
    """
    loop = inliner.split_loop(case.module, case.origins, name)
    after = partial(_with_limit, case, loop)

    def heads(iterations: int) -> list[Values]:
        return [pair.values(backend, after(iterations), [loop.head]) for backend in pair.backends]

    @cache
    def size(iterations: int) -> float:
        return pair.size(after(iterations), symptom, heads(iterations))

    def is_unlike(iterations: int) -> bool:
        direct = replace(symptom, is_direct=True)
        return pair.size(after(iterations), direct, heads(iterations)) > symptom.bar

    last = max(1, *(int(np.asarray(next(leaves_of(x[loop.head])))) for x in heads(_ENDLESS)))
    # A fault in every iteration adds only its share in each.
    share = size(0) + max(1.0, (symptom.bar - size(0)) / last)
    bar = symptom.bar if symptom.is_direct else min(symptom.bar, share)
    before, iteration = (
        (0, 1) if size(1) > bar else boundary(range(last + 1), lambda n: size(n) > bar)
    )
    is_late = before and is_unlike(before) and not is_unlike(0)
    first = boundary(range(iteration), is_unlike)[1] if is_late else iteration
    added = size(iteration) - size(before)
    if 0 < added < math.inf and not symptom.is_direct:
        symptom = replace(symptom, bar=size(before) + min(symptom.bar, added / 2))
    return iteration, first, symptom


class Window(NamedTuple):
    """The few instructions that make a difference by themselves, from equal values."""

    members: list[str]
    """In order. The last is the one whose result differs."""
    case: Case
    reading: Reading


def smallest_window(pair: Pair, case: Case, name: str, own: Reading) -> Window | None:
    """The instruction, with as few of those that feed it as give an error like its `own`."""
    # That may include some that it inherited, such as from earlier iterations of a loop.
    least = own.size if math.isinf(own.size) else min(own.size / 2, HIGHEST_BAR)
    found = None
    for depth, members in enumerate(_neighbourhoods(case, name)):
        if found and depth >= _NEAREST:
            break
        window = window_of(pair, case, members)
        if window and window.reading.size >= least > 0:
            # A few elements can differ for a reason of their own, such as a subnormal number.
            if _has_most(window, own):
                return _pruned(pair, case, window, least)
            found = found or window
    return found and _pruned(pair, case, found, least)


def neighbourhood(case: Case, name: str, depth: int) -> list[str]:
    """The steps that are fewer than `depth` operands away."""
    members, rim = {name}, [name]
    for _ in range(depth - 1):
        rim = [operand for operand in case.border(rim) if operand not in members]
        members.update(rim)
    return [step for step in case.by_name if step in members]


def window_of(pair: Pair, case: Case, members: list[str]) -> Window | None:
    """Runs these instructions alone on both sides. None if they cannot run."""
    try:
        part = case.cut(members[-1:], pair.values(pair.judge, case, case.border(members)))
        results = (part.read(members[-1:], run)[members[-1]] for run in pair.both(part))
        return Window(members, part, reading(next(results), next(results), pair.tolerance))
    except HloLabError:
        return None


def _neighbourhoods(case: Case, name: str) -> Iterator[list[str]]:
    size = 0
    for depth in itertools.chain(range(1, _NEAREST + 1), (4**n for n in itertools.count(1))):
        members = neighbourhood(case, name, depth)
        if len(members) == size:
            return
        size = len(members)
        yield members


def _has_most(window: Window, whole: Reading) -> bool:
    return 2 * window.reading.error.mismatches >= whole.error.mismatches


def _pruned(pair: Pair, case: Case, window: Window, least: float) -> Window:
    *others, name = window.members
    for member in others if len(others) < _PRUNED_UP_TO else ():
        outside = {member, *case.border(window.members)}
        kept = {step.name for step in case.feeding([name], outside)} - outside
        members = [step for step in window.members if step in kept]
        if 1 < len(members) < len(window.members) and (smaller := window_of(pair, case, members)):
            is_alike = smaller.reading.size >= least and _has_most(smaller, window.reading)
            window = smaller if is_alike else window
    return window


@dataclass
class Descent:
    """The searches that found something, each within the find of the one before."""

    searches: list[Search]
    difference: FirstDifference
    notes: list[str] = field(default_factory=list)

    @property
    def case(self) -> Case:
        """The case of the innermost search."""
        return self.searches[-1].stretch.case

    def follow(self, search: Search) -> bool:
        """Whether the difference is at one of the user's instructions in this search's stretch."""
        difference = search.first()
        if not difference or difference.step not in search.stretch.case.origins:
            return False
        self.searches.append(search)
        self.difference = difference
        return True


def descend(pair: Pair, case: Case, symptom: Symptom) -> Descent:
    """Finds the first difference, and follows it inward for as long as it shows."""
    descent = _start(pair, case, symptom)
    while pair.is_live and (_to_operand(descent) or _inward(descent)):
        pass
    return descent


def _start(pair: Pair, case: Case, symptom: Symptom) -> Descent:
    """Inlining first makes one search of many. A saved run knows only the entry as it was."""
    has_calls = any(x.opcode in traits.CALLS for x in case.module.entry.instructions)
    for whole in [case.flattened(), case] if pair.is_live and has_calls else [case]:
        search = Search(pair, Stretch(whole, whole.root), symptom)
        if difference := search.first():
            return Descent([search], difference)
    if not case.steps(case.root):
        raise HloLabError(
            f"No instruction of {case.module.name} computes anything: the backends differ in "
            "how they read its inputs or its constants."
        )
    if search.failure:
        raise HloLabError(f"{case.module.name} would not run once it was cut.\n{search.failure}")
    raise HloLabError(
        f"The difference did not come back when {case.module.name} was run again without its "
        "header and its dead code. If it comes and goes, compare one backend with itself."
    )


def _to_operand(descent: Descent) -> bool:
    """A cut hides a fault too, if a value that it exposes must be fused for the fault to occur.

    The search then stops late, at the last user of that value. Exposing one suspect alone tells.
    """
    search, difference = descent.searches[-1], descent.difference
    if not search.used_cuts:
        return False
    stretches = (Stretch(descent.case, name) for name in _suspects(search, difference))
    return any(descent.follow(Search(search.pair, x, search.symptom)) for x in stretches)


def _suspects(search: Search, difference: FirstDifference) -> Iterator[str]:
    first, second = difference.values
    steps = search.stretch.steps
    crossing = search.stretch.crossing(steps.index(difference.step) + 1)
    sizes = {x: excess(first[x], second[x], search.pair.tolerance) for x in crossing}
    sizes.pop(difference.step, None)
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_SUSPECTS]:
        if sizes[name] and search.size((first, {**first, name: second[name]})) > search.symptom.bar:
            yield name
    yield from search.stretch.case.border([difference.step])[:_MOST_SUSPECTS]


def _inward(descent: Descent) -> bool:
    outer, case, name = descent.searches[-1], descent.case, descent.difference.step
    pair, symptom, instruction = outer.pair, outer.symptom, case.by_name[name]
    try:
        if instruction.opcode in traits.CALLS:
            inlined = inliner.inline_call(case.module, case.origins, name)
            opened = case.inlined(inlined)
        elif instruction.opcode == "conditional":
            number = _branch_taken(pair, case, instruction.operands[0])
            inlined = inliner.inline_branch(case.module, case.origins, name, number)
            opened = case.inlined(inlined)
        elif instruction.opcode == "while":
            iteration, first, symptom = _first_iteration(pair, case, name, symptom)
            if first < iteration:
                descent.notes.append(
                    f"The state of {case.origins[name].name} differs from iteration {first:,} on, "
                    "but that does not yet reach the outputs."
                )
            loop = inliner.split_loop(case.module, case.origins, name, iteration)
            inlined, opened = loop.inlined, _with_limit(case, loop, iteration - 1)
        else:
            return False
    except HloLabError as error:
        descent.notes.append(f"It could not be opened. {error}")
        return False
    search = Search(pair, Stretch(opened, inlined.result, inlined.inside), symptom)
    if descent.follow(search):
        return True
    part = f"iteration {iteration:,}" if instruction.opcode == "while" else "what it calls"
    gone = f"The difference vanishes when {part} is compiled outside it."
    descent.notes.append(f"It could not be opened. {search.failure}" if search.failure else gone)
    return False


def _branch_taken(pair: Pair, case: Case, selector: str) -> int:
    index = np.asarray(on_first_device(pair.values(pair.judge, case, [selector])[selector]))
    return int(not index) if index.dtype == bool else int(index)
