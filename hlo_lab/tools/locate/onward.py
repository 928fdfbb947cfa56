"""Follows one instruction's error to the outputs, and finds what amplifies it."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from hlo_lab.ops import traits
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.checkpoints import plans
from hlo_lab.tools.locate.cuts import Stretch
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.symptom import Reading
from hlo_lab.transforms.inliner import Origin

AMPLIFYING = 100.0
_MOST_SEGMENTS = 4


class Onward(NamedTuple):
    """What becomes of an error."""

    readings: dict[Origin, Reading]
    amplifier: Origin | None
    visible: Origin | None
    """The first value that is beyond the tolerance."""


def alone(pair: Pair, case: Case, values: tuple[Values, Values], name: str) -> Values | None:
    """The first side's values with this one of the second's, if that is enough for the symptom."""
    first, second = values
    mixed = {**first, name: second[name]}
    return mixed if pair.size(case, pair.symptom, (first, mixed)) > pair.symptom.bar else None


def follow(pair: Pair, case: Case, name: str, values: tuple[Values, Values]) -> Onward | None:
    """Follows the error of this step alone, which leaves out the rounding of everything else.

    Of a long way, it measures the checkpoints, and the segments in which the error grows most.
    """
    first, second = values[0], alone(pair, case, values, name) or values[1]
    rest = case
    if any(case.by_name[step].opcode in traits.CALLS for step in case.steps(case.root, first)):
        rest = case.cut([case.root], first).flattened()
    whole = Stretch(rest, rest.root, given=(first, second))
    steps = [step for step in whole.steps if step not in second]
    if not whole.can_expose(steps):
        return None
    ours, theirs = ({**x, **pair.values(pair.judge, rest, steps, x)} for x in (first, second))
    known, peaks = {name: pair.reading(first[name], second[name])}, dict[str, float]()

    def seen(step: str) -> Reading:
        if step not in known:
            known[step] = pair.reading(ours.get(step), theirs.get(step))
        return known[step]

    def gain(step: str, sources: Iterable[str]) -> float:
        """Over the largest error so far, so that the root of a square gains nothing."""
        came = max((max(seen(x).size, peaks.get(x, 0.0)) for x in sources), default=0.0)
        peaks[step] = came
        return seen(step).size / came if seen(step).size > came > 0 else 0.0

    def is_visible(step: str) -> bool:
        return seen(step).size > 1

    if checkpoints := next(plans(whole), None):
        stops = {*checkpoints, *first}
        segments = {x: rest.segment(x, stops) for x in checkpoints if x in theirs}
        sources = {x: {y for z in segments[x] for y in rest.by_name[z].operands} for x in segments}
        gains = {x: gain(x, sources[x].difference(segments[x])) for x in segments}
        chosen = sorted(gains, key=gains.__getitem__, reverse=True)[:_MOST_SEGMENTS]
        chosen += islice(filter(is_visible, segments), 1)
        kept = stops.union(*(segments[x] for x in chosen))
        candidates = [x for x in steps if any(x in segments[end] for end in chosen)]
        steps = [step for step in steps if step in kept]
    else:
        candidates = steps
    gains = {step: gain(step, rest.by_name[step].operands) for step in candidates}
    candidates = [
        step
        for step in candidates
        if step in rest.origins and rest.by_name[step].opcode not in traits.TUPLE_PLUMBING
    ]
    best = max(candidates, key=gains.__getitem__, default=None)
    # An error that is beyond the tolerance already needs no help to matter.
    least = 1 if known[name].size <= 1 else AMPLIFYING
    visible = next(filter(is_visible, candidates), None)
    return Onward(
        {rest.origins[step]: seen(step) for step in steps if step in rest.origins},
        rest.origins[best] if best and gains[best] >= least else None,
        rest.origins[visible] if visible else None,
    )
