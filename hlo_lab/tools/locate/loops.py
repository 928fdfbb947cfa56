"""Finds the iteration of a loop in which a difference is made, and takes it out of the loop."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.checkpoints import plans
from hlo_lab.tools.locate.cuts import Stretch, boundary
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.symptom import Symptom, excess
from hlo_lab.transforms.inliner import SplitLoop, split_loop
from hlo_lab.values.convert import PerDevice, leaves_of

_ENDLESS = 2**31 - 1
_KEPT_HEADS = 3
_MOST_STEPPED = 32
"""The iterations that take about as long, run one by one, as a compile of their loop."""

Heads = tuple[object, object]
"""Each side's value of a loop's first iterations: their number, the limit and the state."""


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

    @cached_property
    def first(self) -> Stretch:
        """The first iteration, which needs no compile of the loop."""
        return self._stretch(1, self._start)

    def culprit(self, symptom: Symptom) -> Iteration:
        """The first iteration whose difference reaches the outputs."""
        if stepped := self._stepped():
            heads, last = stepped
            if found := self._search(symptom, heads, last, must_show=True):
                return found
        heads = self._compiled()
        found = self._search(symptom, heads, max(1, *map(_count, heads(_ENDLESS))))
        assert found
        return found

    def _search(
        self,
        symptom: Symptom,
        heads: Callable[[int], Heads],
        last: int,
        *,
        must_show: bool = False,
    ) -> Iteration | None:
        pair = self._pair

        @cache
        def size(iterations: int) -> float:
            case = self._limited(self._split, iterations)
            return pair.size(case, symptom, self._with(heads(iterations)))

        def is_unlike(iterations: int) -> bool:
            return excess(*heads(iterations), pair.tolerance) > symptom.bar

        if must_show and size(last) <= symptom.bar:
            return None
        # A fault in every iteration adds only its share in each.
        share = size(0) + max(1.0, (symptom.bar - size(0)) / last)
        bar = symptom.bar if symptom.is_direct else min(symptom.bar, share)
        before, number = (
            (0, 1) if size(1) > bar else boundary(range(last + 1), lambda n: size(n) > bar)
        )
        is_late = before and is_unlike(before) and not is_unlike(0)
        first = boundary(range(number), is_unlike)[1] if is_late else number
        added, own = size(number) - size(before), symptom
        if 0 < added < math.inf and not symptom.is_direct:
            own = replace(symptom, bar=size(before) + min(symptom.bar, added / 2))
        return Iteration(self._stretch(number, heads(before)), own, number, first)

    def _compiled(self) -> Callable[[int], Heads]:
        """The limit is a parameter, so one compile serves for any number of iterations."""
        pair, whole = self._pair, self._limited(self._split, 0)
        parts = [whole.cut([self._head], own) for own in self._given]

        @lru_cache(maxsize=_KEPT_HEADS)
        def heads(iterations: int) -> Heads:
            limit = {self._split.limit: np.array(iterations, "i4")}
            limited = (replace(part, values={**part.values, **limit}) for part in parts)
            first, second = (
                whole.read([self._head], x) for x in map(pair.run, pair.backends, limited)
            )
            return first[self._head], second[self._head]

        return heads

    def _stepped(self) -> tuple[Callable[[int], Heads], int] | None:
        """Runs a few long iterations one by one, with what was compiled to search the first."""
        pair, stretch = self._pair, self.first
        names = next(plans(stretch), None)
        if not names or any(isinstance(head, PerDevice) for head in self._start):
            return None
        whole = self._limited(self._split, _MOST_STEPPED + 1)
        last = _count(pair.values(pair.judge, whole, [self._head], self._given[0])[self._head])
        if not (0 < last <= _MOST_STEPPED and stretch.can_expose([self._head] * 2 * last)):
            return None
        case, made = stretch.case, [self._start]
        onward = case.by_name[stretch.target].operands[1]
        parts = [case.cut(names, own) for own in stretch.given]

        def after(side: int, head: object) -> object:
            part, done = parts[side], np.array(len(made), "i4")
            part = replace(part, values={**part.values, self._head: head})
            table = case.read(names, pair.run(pair.backends[side], part))
            given = {**self._given[side], self._head: head, **table}
            return done, done, pair.values(pair.judge, case, [onward], given)[onward]

        def heads(iterations: int) -> Heads:
            while len(made) <= iterations:
                made.append((after(0, made[-1][0]), after(1, made[-1][1])))
            return made[iterations]

        return heads, last

    @cached_property
    def _start(self) -> Heads:
        case, pair = self._limited(self._split, 0), self._pair
        first, second = (pair.values(pair.judge, case, [self._head], x) for x in self._given)
        return first[self._head], second[self._head]

    def _stretch(self, number: int, heads: Heads) -> Stretch:
        """The state is a parameter of what is compiled, so one compile serves any iteration."""
        loop = split_loop(self._case.module, self._case.origins, self._name, number)
        case = self._limited(loop, number - 1)
        return Stretch(case, loop.inlined.result, loop.inlined.inside, self._with(heads))

    def _with(self, heads: Heads) -> tuple[Values, Values]:
        first, second = self._given
        return {**first, self._head: heads[0]}, {**second, self._head: heads[1]}

    def _limited(self, loop: SplitLoop, iterations: int) -> Case:
        values = {**self._case.values, loop.limit: np.array(iterations, "i4")}
        return replace(self._case, values=values).inlined(loop.inlined)


def _count(head: object) -> int:
    return int(np.asarray(next(leaves_of(head))))
