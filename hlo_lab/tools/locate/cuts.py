"""Finds the step of an entry at which one backend first differs from another.

At a cut, each backend computes the steps before it, and one judge computes the rest from the values
that cross it. If the two results differ as the outputs did, the cause is before the cut.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.symptom import Symptom

_MOST_EXPOSED_BYTES = 2**30
_MOST_FAILURES = 12


@dataclass(frozen=True, eq=False)
class Stretch:
    """The steps that lead to a target, among which the cause is sought."""

    case: Case
    target: str
    inside: frozenset[str] | None = None
    """The only steps that can be the cause, if not all."""
    given: tuple[Values, Values] = ({}, {})
    """Each side's values of the same earlier steps, which are neither computed nor searched."""

    @cached_property
    def steps(self) -> list[str]:
        """What has to be computed for the target, in order."""
        return self.case.steps(self.target, self.given[0])

    @cached_property
    def candidates(self) -> list[str]:
        """The steps that can be the cause."""
        return [name for name in self.steps if self.inside is None or name in self.inside]

    @cached_property
    def cuts(self) -> range:
        """The cuts to search among. A cut is the number of steps before it."""
        inside = self.inside
        found = [n for n, name in enumerate(self.steps) if inside is None or name in inside]
        return range(found[0], found[-1] + 2) if found else range(0)

    def crossing(self, cut: int) -> list[str]:
        """The values that are computed before a cut and used after it."""
        if cut == len(self.steps):
            return [self.target]
        return [name for name in self.case.border(self.steps[cut:]) if name not in self.given[0]]

    def can_expose(self, names: Sequence[str]) -> bool:
        """Whether these values are small enough for one run to return them all."""
        leaves = (leaf for name in names for leaf in self.case.by_name[name].shape.leaves())
        return sum(leaf.byte_count for leaf in leaves) <= _MOST_EXPOSED_BYTES


class FirstDifference(NamedTuple):
    """The first step after which the symptom is there."""

    step: str
    values: tuple[Values, Values]
    """Each side's, at the cut after the step."""
    before: tuple[Values, Values]
    """Each side's, from which the step and those that are undecided can be computed."""
    undecided: Sequence[str]
    """Earlier steps that may be the cause instead, since no cut between them could be made."""


class Search:
    """A binary search of one stretch, over its cuts."""

    def __init__(self, pair: Pair, stretch: Stretch, symptom: Symptom) -> None:
        self.pair, self.stretch, self.symptom = pair, stretch, symptom
        self.exposed: list[Values] = [{}, {}]
        """Each side's values from one run that returned them all."""
        self.is_hidden = False
        """Whether that run lost the difference."""
        self.failure: HloLabError | None = None
        """Why the last cut that would not run did not."""
        self.notes: list[str] = []
        self._range: tuple[int, int] | None = None
        """The last cut that is known to be clear, and the first that is not."""
        self._tables: list[Values | None] = [None, None]
        self._seen: dict[int, tuple[Values, Values]] = {}
        self._sizes: dict[int, float] = {}

    @property
    def used_cuts(self) -> bool:
        """Whether a side had to run at each cut, since no one run gave all its values."""
        return None in self._tables

    def first(self) -> FirstDifference | None:
        """The first difference, or None if the stretch as a whole does not have it."""
        steps, cuts = self.stretch.steps, self.stretch.cuts
        if not cuts or not self._shows(cuts[-1]):
            return None
        for side in (0, 1):
            self._expose(side)
        saved = [
            x for x, side in zip(self.exposed, self.pair.backends, strict=True) if not side.is_live
        ]
        inner = [n for n in cuts[1:-1] if all(steps[n - 1] in table for table in saved)]
        low, high = boundary([cuts[0], *inner, cuts[-1]], self._shows)
        first, second = self._seen.get(low, self.stretch.given)
        shared = [name for name in first if name in second]
        before = {x: first[x] for x in shared}, {x: second[x] for x in shared}
        return FirstDifference(steps[high - 1], self._seen[high], before, steps[low : high - 1])

    def size(self, values: tuple[Values, Values]) -> float:
        """How much of the symptom follows from each side's values."""
        return self.pair.size(self.stretch.case, self.symptom, values)

    def values_at(self, cut: int) -> tuple[Values, Values]:
        """Each side's values at a cut."""
        return self._values(0, cut), self._values(1, cut)

    def _shows(self, cut: int) -> bool | None:
        try:
            self._seen[cut] = self.values_at(cut)
            self._sizes[cut] = self.size(self._seen[cut])
        except HloLabError as error:
            self.failure = error
            return None
        shows = self._sizes[cut] > self.symptom.bar
        if shows or self._range:
            low, high = self._range or (0, cut)
            self._range = (low, cut) if shows else (cut, high)
            self.pair.narrow(self.stretch.case, self._between(*self._range))
        self._seen = {n: self._seen[n] for n in self._range or () if n in self._seen}
        return shows

    def _between(self, low: int, high: int) -> list[str]:
        return self.stretch.steps[max(low, self.stretch.cuts[0]) : high]

    def _values(self, side: int, cut: int) -> Values:
        pair, stretch, given = self.pair, self.stretch, self.stretch.given[side]
        if (table := self._tables[side]) is not None:
            return {**given, **{x: table[x] for x in stretch.steps[:cut] if x in table}}
        if not pair.backends[side].is_live:
            return stretch.case.read([stretch.target], pair.runs[side])
        crossing = pair.values(pair.backends[side], stretch.case, stretch.crossing(cut), given)
        return {**given, **crossing}

    def _expose(self, side: int) -> None:
        """One run gives the values for every cut, if the side still ends where it did."""
        pair, stretch, (low, *_, high) = self.pair, self.stretch, self.stretch.cuts
        plain = self._seen[high][side]
        if not pair.backends[side].is_live:
            self.exposed[side] = self._tables[side] = _saved(pair, side)
            return
        names = [*stretch.crossing(low), *stretch.steps[low:high]]
        if not stretch.can_expose(names):
            return
        with contextlib.suppress(HloLabError):
            backend, given = pair.backends[side], stretch.given[side]
            table = self.exposed[side] = pair.values(backend, stretch.case, names, given)
            exposed = {name: table.get(name, value) for name, value in plain.items()}
            moved = pair.distance(stretch.case, self.symptom, plain, exposed)
            if moved <= min(self.symptom.bar, self._sizes[high] / 4):
                self._tables[side] = table
            else:
                self.is_hidden = True


def boundary(places: Sequence[int], shows: Callable[[int], bool | None]) -> tuple[int, int]:
    """Binary search: the last place that is clear and the first that is not. The two ends are so.

    Where `shows` gives None, a neighbour is tried. The result is then not always adjacent.
    """
    low, high = 0, len(places) - 1
    unknown: set[int] = set()
    while len(unknown) < _MOST_FAILURES:
        middle = (low + high) // 2
        near = (middle + sign * n for n in range(len(unknown) + 1) for sign in (1, -1))
        chosen = next((n for n in near if low < n < high and n not in unknown), None)
        if chosen is None:
            break
        if (answer := shows(places[chosen])) is None:
            unknown.add(chosen)
        else:
            low, high = (low, chosen) if answer else (chosen, high)
    return places[low], places[high]


def _saved(pair: Pair, side: int) -> Values:
    values = pair.runs[side].values
    if not values:
        raise HloLabError(
            f"{pair.sides[side].name} is a saved run with outputs only, and it cannot run a part "
            "of the module. Save it with its intermediate values: `run.save(path, values=True)`, "
            "or `hlo-lab run --save PATH --values`."
        )
    return {label.rpartition("/")[2]: value for label, value in values.items()}
