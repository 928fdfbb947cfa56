"""Follows a difference down into calls, branches and loops, to one instruction."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ops import traits
from hlo_lab.tools.locate.cases import Case, Values, on_first_device
from hlo_lab.tools.locate.checkpoints import CheckpointSearch, plans
from hlo_lab.tools.locate.cuts import FirstDifference, Search, Stretch
from hlo_lab.tools.locate.loops import Loop, main_loop
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.symptom import Symptom, excess
from hlo_lab.transforms import inliner

_MOST_SUSPECTS = 4
_WIDENINGS = 3


@dataclass
class Descent:
    """The searches that found something, each within the find of the one before."""

    searches: list[Search]
    difference: FirstDifference
    notes: list[str] = field(default_factory=list)
    failure: HloLabError | None = None
    """Why the last stretch that was tried would not run."""

    @property
    def case(self) -> Case:
        """The case of the innermost search."""
        return self.searches[-1].stretch.case

    def follow(self, stretch: Stretch, symptom: Symptom, *, is_guess: bool = False) -> bool:
        """Whether the difference is at one of the user's instructions in this stretch."""
        searches, difference = _search(self.searches[0].pair, stretch, symptom, is_guess=is_guess)
        self.failure = searches[-1].failure if searches else None
        if not difference or difference.step not in stretch.case.origins:
            return False
        self.searches += searches
        self.difference = difference
        return True


def _search(
    pair: Pair, stretch: Stretch, symptom: Symptom, *, is_guess: bool = False
) -> tuple[list[Search], FirstDifference | None]:
    """Searches a long stretch by its checkpoints, and what is left of it by cuts.

    A guess is worth one compile of a long stretch, and none of a short one.
    """
    tried = itertools.islice(plans(stretch), 1 if is_guess else None)
    for names in tried if pair.is_live else ():
        outer = CheckpointSearch(pair, stretch, symptom, names)
        if not (found := outer.first()):
            continue
        opcodes = {stretch.case.by_name[name].opcode for name in found.undecided}
        if opcodes <= traits.TUPLE_PLUMBING:
            return [outer], found._replace(undecided=())
        if near := _search_alone(outer, found.step):
            return near
        for segment in _segments(stretch, found):
            inner, difference = _search(pair, segment, symptom)
            if difference:
                return [outer, *inner], difference
    if is_guess:
        return [], None
    search = Search(pair, stretch, symptom)
    return [search], search.first()


def _search_alone(
    outer: CheckpointSearch, name: str
) -> tuple[list[Search], FirstDifference] | None:
    """Searches a segment by its own result, if that is far out. No long run is then needed."""
    pair, stretch = outer.pair, outer.stretch
    if (common := outer.operands_of_suspect(name)) is None:
        return None
    segment = Stretch(stretch.case, name, stretch.inside, (common, common))
    if len(segment.steps) >= len(stretch.steps):
        return None
    try:
        symptom = Symptom.between(*pair.both(stretch.case.cut([name], common)), pair.tolerance)
        if not symptom.masks:
            return None
        inner, found = _search(pair, segment, replace(symptom, target=name))
        is_cause = found and outer.size(found.values) > outer.symptom.bar
    except HloLabError:
        return None
    return ([outer, *inner], found) if found and is_cause else None


def _segments(stretch: Stretch, found: FirstDifference) -> Iterator[Stretch]:
    """A checkpoint's segment, and then with those that feed it, which XLA may have fused too."""
    first, second = found.before
    for _ in range(_WIDENINGS):
        segment = Stretch(stretch.case, found.step, stretch.inside, (first, second))
        if len(segment.steps) >= len(stretch.steps):
            return
        yield segment
        if not (border := set(stretch.case.border(segment.steps)).difference(stretch.given[0])):
            return
        first, second = ({x: side[x] for x in side if x not in border} for side in (first, second))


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
        stretch = Stretch(whole, whole.root)
        if loop := main_loop(pair, stretch, symptom):
            descent = Descent([Search(pair, stretch, symptom)], loop)
            if _inward(descent):
                return descent
        searches, difference = _search(pair, stretch, symptom)
        if difference:
            return Descent(searches, difference)
    if not case.steps(case.root):
        raise HloLabError(
            f"No instruction of {case.module.name} computes anything: the backends differ in "
            "how they read its inputs or its constants."
        )
    if failure := searches[-1].failure:
        raise HloLabError(f"{case.module.name} would not run once it was cut.\n{failure}")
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
    names = _suspects(search, difference)
    stretches = (Stretch(descent.case, name, given=search.stretch.given) for name in names)
    return any(descent.follow(stretch, search.symptom) for stretch in stretches)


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
    outer, case, (name, _, given, _) = descent.searches[-1], descent.case, descent.difference
    pair, instruction, part = outer.pair, case.by_name[name], "what it calls"
    try:
        if instruction.opcode == "while":
            loop = Loop(pair, case, name, given)
            # Most faults are in every iteration.
            if descent.follow(loop.first, outer.symptom, is_guess=True):
                return True
            stretch, symptom, number, first = loop.culprit(outer.symptom)
            if first < number:
                descent.notes.append(
                    f"The state of {case.origins[name].name} differs from iteration {first:,} on, "
                    "but the outputs owe little or nothing to that."
                )
            is_found, part = descent.follow(stretch, symptom), f"iteration {number:,}"
        elif inlined := _inlined(pair, case, name, given[0]):
            stretch = Stretch(case.inlined(inlined), inlined.result, inlined.inside, given)
            is_found = descent.follow(stretch, outer.symptom)
        else:
            return False
    except HloLabError as error:
        descent.notes.append(f"It could not be opened. {error}")
        return False
    if descent.failure and not is_found:
        descent.notes.append(f"It could not be opened. {descent.failure}")
    elif not is_found:
        descent.notes.append(f"The difference vanishes when {part} is compiled outside it.")
    return is_found


def _inlined(pair: Pair, case: Case, name: str, given: Values) -> inliner.Inlined | None:
    """The module with a call, or the branch that a conditional takes, brought into the entry."""
    instruction = case.by_name[name]
    if instruction.opcode in traits.CALLS:
        return inliner.inline_call(case.module, case.origins, name)
    if instruction.opcode != "conditional":
        return None
    selector = instruction.operands[0]
    index = np.asarray(on_first_device(pair.values(pair.judge, case, [selector], given)[selector]))
    number = int(not index) if index.dtype == bool else int(index)
    return inliner.inline_branch(case.module, case.origins, name, number)
