"""Finds the iteration of a loop in which a difference is made, and takes it out of the loop."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.protocol import Backend
from hlo_lab.ir.errors import HloLabError
from hlo_lab.ir.module import Module
from hlo_lab.ops import traits
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.checkpoints import plans
from hlo_lab.tools.locate.cuts import FirstDifference, Stretch, boundary
from hlo_lab.tools.locate.pair import QUICKLY_COMPILED, Pair
from hlo_lab.tools.locate.symptom import UNEQUAL, Symptom, excess
from hlo_lab.transforms.inliner import SplitLoop, split_loop
from hlo_lab.values.convert import PerDevice, leaves_of

_ENDLESS = 2**31 - 1
_KEPT_HEADS = 6
_MOST_STEPPED = 32
"""The iterations that take about as long, run one by one, as a compile of their loop."""

Heads = tuple[object, object]
"""Each side's value of a loop's first iterations: their number, the limit and the state."""
Head = Callable[[int, int], object]
"""Gives that for a side and a number of iterations."""


class Iteration(NamedTuple):
    """An iteration of a loop, and the symptom by which to search it."""

    stretch: Stretch
    symptom: Symptom
    number: int
    """From 1."""
    first_unlike: int
    """The first iteration after which the states differ, which a loop may forget again."""


class Loop:
    """A loop of a case's entry, with each side's values before it."""

    def __init__(self, pair: Pair, case: Case, name: str, given: tuple[Values, Values]) -> None:
        self._pair, self._case, self._name, self._given = pair, case, name, given
        self._split = split_loop(case.module, case.origins, name)
        self._head = self._split.head
        self._opened: Module | None = None

    @cached_property
    def first(self) -> Stretch:
        """The first iteration, which needs no compile of the loop."""
        return self._stretch(1, self._start)

    def culprit(self, symptom: Symptom) -> Iteration:
        """The first iteration whose difference reaches the outputs."""
        if stepped := self._stepped():
            head, last = stepped
            if found := self._search(symptom, head, last, must_show=True):
                return found
        last = max(1, *(_count(self._looped(side, _ENDLESS)) for side in (0, 1)))
        found = self._search(symptom, self._looped, last)
        assert found
        return found

    def _search(
        self, symptom: Symptom, head: Head, last: int, *, must_show: bool = False
    ) -> Iteration | None:
        pair, head = self._pair, lru_cache(_KEPT_HEADS)(head)

        def heads(iterations: int) -> Heads:
            return head(0, iterations), head(1, iterations)

        @cache
        def size(iterations: int) -> float:
            both = (None, head(1, iterations)) if pair.baseline(symptom) else heads(iterations)
            return pair.size(self._limited(self._split, iterations), symptom, self._with(both))

        def is_unlike(iterations: int) -> bool:
            return excess(*heads(iterations), pair.tolerance) > symptom.bar

        if must_show and size(last) <= symptom.bar:
            return None
        # A fault in every iteration adds only its share in each.
        share = size(0) + max(1.0, (symptom.bar - size(0)) / last)
        bar = symptom.bar if symptom.is_direct else min(symptom.bar, share)
        is_rounding = pair.verdict == "rounding" and not symptom.is_direct
        if must_show and is_rounding and size(last) < UNEQUAL:
            # Every iteration of a long body has some rounding. The one that adds most is sought.
            bar = max(bar, size(0) + (size(last) - size(0)) / (last + 1))
        before, number = (
            (0, 1) if size(1) > bar else boundary(range(last + 1), lambda n: size(n) > bar)
        )
        is_late = before and is_unlike(before) and not is_unlike(0)
        first = boundary(range(number), is_unlike)[1] if is_late else number
        added, own = size(number) - size(before), symptom
        if 0 < added < math.inf and not symptom.is_direct:
            own = replace(symptom, bar=size(before) + min(symptom.bar, added / 2))
        return Iteration(self._stretch(number, heads(before)), own, number, first)

    def _looped(self, side: int, iterations: int, backend: Backend | None = None) -> object:
        """The limit is a parameter, so one compile serves for any number of iterations."""
        case, backend = self._limited(self._split, iterations), backend or self._pair.backends[side]
        return self._pair.values(backend, case, [self._head], self._given[side])[self._head]

    def _stepped(self) -> tuple[Head, int] | None:
        """Runs a few long iterations one by one, with what was compiled to search the first."""
        pair, stretch = self._pair, self.first
        names = next(plans(stretch), None)
        if not names or any(isinstance(head, PerDevice) for head in self._start):
            return None
        last = _count(self._looped(0, _MOST_STEPPED + 1, pair.judge))
        if not (0 < last <= _MOST_STEPPED and stretch.can_expose([self._head] * 2 * last)):
            return None
        case, made = stretch.case, [[start] for start in self._start]
        onward = case.by_name[stretch.target].operands[1]

        def head(side: int, iterations: int) -> object:
            while (count := len(made[side])) <= iterations:
                given = {**self._given[side], self._head: made[side][-1]}
                given |= pair.values(pair.backends[side], case, names, given)
                done, state = np.array(count, "i4"), pair.values(pair.judge, case, [onward], given)
                made[side].append((done, done, state[onward]))
            return made[side][iterations]

        return head, last

    @cached_property
    def _start(self) -> Heads:
        return self._looped(0, 0, self._pair.judge), self._looped(1, 0, self._pair.judge)

    def _stretch(self, number: int, heads: Heads) -> Stretch:
        """The state is a parameter of what is compiled, so one compile serves any iteration."""
        loop = split_loop(self._case.module, self._case.origins, self._name, number)
        # Only the origins depend on the number, and the backends have prepared this module.
        self._opened = self._opened or loop.inlined.module
        case = replace(self._limited(loop, number - 1), module=self._opened)
        return Stretch(case, loop.inlined.result, loop.inlined.inside, self._with(heads))

    def _with(self, heads: Heads) -> tuple[Values, Values]:
        first, second = self._given
        return {**first, self._head: heads[0]}, {**second, self._head: heads[1]}

    def _limited(self, loop: SplitLoop, iterations: int) -> Case:
        values = {**self._case.values, loop.limit: np.array(iterations, "i4")}
        return replace(self._case, values=values).inlined(loop.inlined)


def main_loop(pair: Pair, stretch: Stretch, symptom: Symptom) -> FirstDifference | None:
    """A loop that is nearly all of the stretch, if the rest does not make the difference.

    That takes no compile of the loop, so its value is missing from the result.
    """
    case, steps = stretch.case, stretch.steps
    computed = {x for x in steps if case.by_name[x].opcode not in traits.TUPLE_PLUMBING}
    if symptom.is_direct or not pair.is_live or len(computed) > QUICKLY_COMPILED:
        return None
    loops = (x for x in steps if case.by_name[x].opcode == "while")
    long = [x for x in loops if next(plans(Stretch(case, x, frozenset([x]))), None)]
    if len(long) != 1:
        return None
    (name,) = long
    operands = case.border(case.segment(name, computed))
    try:
        first, second = (pair.values(backend, case, operands) for backend in pair.backends)

        def outputs(side: int, own: Values) -> Values:
            given = {**own, **pair.values(pair.judge, case, [name], own)}
            return pair.values(pair.backends[side], case, [case.root], given)

        ends = {} if pair.baseline(symptom) else outputs(0, first), outputs(1, second)
        if pair.size(case, symptom, ends) > symptom.bar:
            return None
    except HloLabError:
        return None
    pair.narrow(case, [name])
    return FirstDifference(name, (first, second), (first, second), ())


def _count(head: object) -> int:
    return int(np.asarray(next(leaves_of(head))))
