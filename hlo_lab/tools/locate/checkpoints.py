"""Narrows a long stretch to a few steps, with one compile.

That compile also returns the checkpoints: values that XLA keeps in memory anyway, such as those of
products and reductions, so that it fuses what it did before. The rest is done on the reference. The
steps from some checkpoints to the next one are its segment.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.ops import traits
from hlo_lab.tools.locate.cases import Values
from hlo_lab.tools.locate.cuts import FirstDifference, Search, Stretch, boundary
from hlo_lab.tools.locate.pair import QUICKLY_COMPILED, Pair
from hlo_lab.tools.locate.symptom import Symptom, excess

_SHORT, _LONG = 12, 512
"""The least and the greatest length from which a segment is ended."""
_FEW = 5
_LEADING = 1 / 3
"""The share of the suspects' joint effect from which one of them is named."""
_FUSIBLE = traits.ELEMENTWISE | traits.DATA_MOVEMENT | traits.RESHAPES | {"iota"}
# XLA merges these with their users, and then rounds once where the module rounds twice.
_MERGED = traits.DATA_MOVEMENT | traits.RESHAPES | {"iota", "multiply", "convert", "negate"}


def plans(stretch: Stretch) -> Iterator[list[str]]:
    """Checkpoints for a stretch that is slow to compile: many, then a few others.

    The second plan is for a difference that the first one hides.
    """
    case, steps = stretch.case, stretch.candidates
    if not steps or len(case.cut(steps, stretch.given[0]).module.instructions) <= QUICKLY_COMPILED:
        return
    kept = {name for name in steps if case.by_name[name].opcode not in _FUSIBLE}
    # Any other checkpoint splits a fusion, and XLA's time goes by the number of those.
    length = len(steps) // (_FEW + len(kept))
    first = _checkpoints(stretch, kept, (), min(max(length, _SHORT), _LONG))
    if first and stretch.can_expose(first):
        yield first
    second = _checkpoints(stretch, (), set(first), min(max(len(steps) // 8, _SHORT), _LONG))
    if second != first and stretch.can_expose(second):
        yield second


def _checkpoints(
    stretch: Stretch, wanted: Collection[str], avoided: Collection[str], length: int
) -> list[str]:
    """What is wanted, what leaves the stretch or enters a tuple, and the ends of long segments."""
    by_name, steps = stretch.case.by_name, stretch.candidates
    inside, uses = set(steps), Counter(x for name in steps for x in set(by_name[name].operands))
    whole = traits.CONTROL_FLOW | traits.TUPLE_PLUMBING
    ends = {name for name in steps if by_name[name].opcode in traits.CONTROL_FLOW}
    ends.add(stretch.target)
    for name in stretch.steps:
        if name not in inside or by_name[name].opcode in whole:
            ends.update(by_name[name].operands)
    chosen, segments, left = [], dict[str, set[str]](), uses.copy()
    for name in steps:
        opcode, segment = by_name[name].opcode, {name}
        for operand in set(by_name[name].operands):
            segment.update(segments.get(operand, ()))
            left[operand] -= 1
            if not left[operand]:
                segments.pop(operand, None)
        # A value with several users is the likeliest to be in memory anyway.
        longest = length * (4 if opcode in _MERGED else 1 if uses[name] > 1 else 2)
        is_end = name in ends or name in wanted or (len(segment) > longest and name not in avoided)
        if not is_end:
            segments[name] = segment
        elif opcode not in traits.TUPLE_PLUMBING:
            chosen.append(name)
    return chosen


class _Suspect(NamedTuple):
    """A checkpoint that is far from what the judge makes of the same operands."""

    side: int
    right: object
    """The judge's value."""


class CheckpointSearch(Search):
    """A search of one stretch, over its checkpoints."""

    def __init__(self, pair: Pair, stretch: Stretch, symptom: Symptom, names: list[str]) -> None:
        super().__init__(pair, stretch, symptom)
        self._names = names
        self._found: dict[str, _Suspect] = {}

    @property
    def used_cuts(self) -> bool:
        return False

    def first(self) -> FirstDifference | None:
        """The checkpoint whose segment makes the difference. The segment is `undecided`."""
        pair, (case, given), names = self.pair, (self.stretch.case, self.stretch.given), self._names
        try:
            tables = (pair.values(x, case, names, given[n]) for n, x in enumerate(pair.backends))
            self.exposed = list(tables)
        except HloLabError as error:
            self.failure = error
            return None
        if self.symptom.is_direct:
            far = (n for n, x in enumerate(names) if self._errors[x] > self.symptom.bar)
            return None if (place := next(far, None)) is None else self._at(place)
        if not self._shows(len(names)):
            return None
        low, high = 0, len(names)
        suspects = self._found = self._suspects()
        if leading := self._leading(suspects):
            place = names.index(leading)
            if not place or self._shows(place) is False:
                low = place
                high = place + 1 if self._shows(place + 1) else high
            elif difference := self._despite_rounding(place, suspects[leading]):
                return difference
            elif place in self._seen:
                high = place
        return self._at(boundary(range(low, high + 1), self._shows)[1] - 1)

    def operands_of_suspect(self, name: str) -> Values | None:
        """If a side errs in this checkpoint's own segment, its values before it."""
        suspect = self._found.get(name)
        return self._values(suspect.side, self._names.index(name)) if suspect else None

    @cached_property
    def _errors(self) -> dict[str, float]:
        first, second = self.exposed
        return {x: excess(first[x], second[x], self.pair.tolerance) for x in self._names}

    def _at(self, place: int) -> FirstDifference:
        return self._difference(place, self.values_at(place), self.values_at(place + 1))

    def _values(self, side: int, cut: int) -> Values:
        table = self.exposed[side]
        return {**self.stretch.given[side], **{name: table[name] for name in self._names[:cut]}}

    def _between(self, low: int, high: int) -> list[str]:
        stops = {*self.stretch.given[0], *self._names[:low]}
        feeding = {x.name for x in self.stretch.case.feeding(self._names[low:high], stops)}
        return [name for name in self.stretch.candidates if name in feeding and name not in stops]

    def _difference(
        self, place: int, before: tuple[Values, Values], after: tuple[Values, Values]
    ) -> FirstDifference:
        *others, name = segment = self._between(place, place + 1)
        self.pair.narrow(self.stretch.case, segment)
        return FirstDifference(name, after, before, others)

    def _suspects(self) -> dict[str, _Suspect]:
        """One run of the judge computes every segment from the side's own checkpoints."""
        pair, found = self.pair, {}
        far = [name for name, size in self._errors.items() if size > 1]
        for side, table in enumerate(self.exposed):
            if not far or pair.backends[side] is pair.judge:
                continue
            apart = self.stretch.case.apart(self._values(side, len(self._names)), far)
            try:
                right = pair.values(pair.patient_judge, apart, far)
            except HloLabError:
                continue
            for name in far:
                if excess(right[name], table[name], pair.tolerance) > 1:
                    found[name] = _Suspect(side, right[name])
        return {name: found[name] for name in far if name in found}

    def _leading(self, suspects: Mapping[str, _Suspect]) -> str | None:
        """The first suspect with a large part in the symptom, if they have one."""
        names, given = list(suspects), self.stretch.given

        def size(count: int) -> float:
            first, second = ({x: table[x] for x in names[:count]} for table in self.exposed)
            return self.size(({**given[0], **first}, {**given[1], **second}))

        if len(names) < 2:
            return next(iter(names), None)
        try:
            if (joint := size(len(names))) <= self.symptom.bar:
                return None
            share = 0 if self.symptom.is_beyond_noise else joint * _LEADING
            bar = self.symptom.bar if self.symptom.is_nonfinite else max(self.symptom.bar, share)
            return names[boundary(range(len(names) + 1), lambda n: size(n) > bar)[0]]
        except HloLabError:
            return None

    def _despite_rounding(self, place: int, suspect: _Suspect) -> FirstDifference | None:
        """Earlier errors are enough for the symptom. Those may be rounding, and this a fault."""
        pair, case, name = self.pair, self.stretch.case, self._names[place]
        if self.symptom.is_beyond_noise:
            return None
        common, table = self._values(1 - suspect.side, place), self.exposed[suspect.side]
        try:
            runs = (
                pair.after(case, {**common, name: x}, self.symptom.target)
                for x in (suspect.right, table[name])
            )
            if not self.symptom.shows(*runs):
                return None
        except HloLabError:
            return None
        first, second = self.exposed
        if origin := case.origins.get(next(filter(self._errors.get, self._names))):
            self.notes.append(f"Rounding from {origin.name} on spoils the outputs too.")
        after = {**common, name: first[name]}, {**common, name: second[name]}
        return self._difference(place, (common, common), after)
