"""Finds the few instructions that make a difference by themselves, from equal values."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from hlo_lab.ir.errors import HloLabError
from hlo_lab.tools.locate.cases import Case, Values
from hlo_lab.tools.locate.pair import Pair
from hlo_lab.tools.locate.symptom import HIGHEST_BAR, Reading, reading

_NEAREST, _PRUNED_UP_TO = 3, 6


class Window(NamedTuple):
    """The few instructions that make a difference by themselves, from equal values."""

    members: list[str]
    """In order. The last is the one whose result differs."""
    case: Case
    reading: Reading


def smallest_window(
    pair: Pair, case: Case, name: str, own: Reading, known: Values, enough: Collection[str]
) -> Window | None:
    """The instruction, with as few of those that feed it as give an error like its `own`.

    `known` has values of the first side. The steps that are `enough` were seen to make the error.
    """
    # That may include some that it inherited, such as from earlier iterations of a loop.
    least = own.size if math.isinf(own.size) else min(own.size / 2, HIGHEST_BAR)
    found = slight = None
    for depth, members in enumerate(_neighbourhoods(case, name, enough)):
        if found and depth >= _NEAREST:
            break
        window = window_of(pair, case, members, known)
        if window and window.reading.size >= least > 0:
            # A few elements can differ for a reason of their own, such as a subnormal number.
            if _has_most(window, own):
                return _pruned(pair, case, window, least, known)
            found = found or window
        elif window and window.reading.size > (2 * slight.reading.size if slight else 0):
            slight = window
    return _pruned(pair, case, found, least, known) if found else slight


def neighbourhood(case: Case, name: str, depth: int) -> list[str]:
    """The steps that are fewer than `depth` operands away."""
    members, rim = {name}, [name]
    for _ in range(depth - 1):
        rim = [operand for operand in case.border(rim) if operand not in members]
        members.update(rim)
    return [step for step in case.by_name if step in members]


def window_of(pair: Pair, case: Case, members: list[str], known: Values) -> Window | None:
    """Runs these instructions alone on both sides. None if they cannot run."""
    try:
        border = case.border(members)
        values = pair.values(pair.judge, case, [x for x in border if x not in known], known)
        part = case.cut(members[-1:], {**{x: known[x] for x in border if x in known}, **values})
        results = (part.read(members[-1:], run)[members[-1]] for run in pair.both(part))
        return Window(members, part, reading(next(results), next(results), pair.tolerance))
    except HloLabError:
        return None


def _neighbourhoods(case: Case, name: str, enough: Collection[str]) -> Iterator[list[str]]:
    size = 0
    for depth in itertools.chain(range(1, _NEAREST + 1), (4**n for n in itertools.count(1))):
        members = neighbourhood(case, name, depth)
        if len(members) == size:
            return
        size = len(members)
        yield members
        if depth >= _NEAREST and set(members).issuperset(enough):
            return


def _has_most(window: Window, whole: Reading) -> bool:
    return 2 * window.reading.error.mismatches >= whole.error.mismatches


def _pruned(pair: Pair, case: Case, window: Window, least: float, known: Values) -> Window:
    *others, name = window.members
    for member in others if len(others) < _PRUNED_UP_TO else ():
        outside = {member, *case.border(window.members)}
        kept = {step.name for step in case.feeding([name], outside)} - outside
        members = [step for step in window.members if step in kept]
        is_fewer = 1 < len(members) < len(window.members)
        if is_fewer and (smaller := window_of(pair, case, members, known)):
            is_alike = smaller.reading.size >= least and _has_most(smaller, window.reading)
            window = smaller if is_alike else window
    return window
