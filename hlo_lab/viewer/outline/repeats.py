"""Finds unrolled layers: blocks that follow one another with the same opcodes and shapes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlo_lab.ir.instruction import Instruction

Span = tuple[int, int]
Numbers = NDArray[np.int64]


def crossings(run: Sequence[Instruction], reach: int) -> Numbers:
    """For the gap before each instruction, how many values cross it to a user within `reach`."""
    places = {instruction.name: place for place, instruction in enumerate(run)}
    last_uses = list(range(len(run)))
    for place, instruction in enumerate(run):
        for name in instruction.operands:
            source = places.get(name, place)
            if 0 < place - source <= reach:
                last_uses[source] = place
    ended = np.cumsum(np.bincount(last_uses, minlength=len(run)))
    return np.arange(len(run)) - np.concatenate(([0], ended[:-1]))


def sections(run: Sequence[Instruction], size: int) -> list[Span]:
    """Cuts a run where the fewest values are passed on.

    Each has from a half to one and a half times `size` instructions.
    """
    crossing, cuts = crossings(run, 2 * size), [0]
    while len(run) - cuts[-1] > size * 3 // 2:
        first, last = cuts[-1] + size // 2, min(cuts[-1] + size * 3 // 2, len(run) - size // 2)
        # Of equal gaps, the one that is nearest to the wanted size.
        distance = abs(np.arange(first, last + 1) - cuts[-1] - size) / size
        cuts.append(first + int(np.argmin(crossing[first : last + 1] + distance)))
    return list(pairwise([*cuts, len(run)]))


FEWEST_BLOCKS = 3
_SMALLEST_BLOCK = 3
_PERIODS_TRIED = 24
_MULTIPLIER = 0x1E3779B97F4A7C15
# The first layer also holds what all layers share, and so is longer than the rest.
_MOST_STRETCH = 3


class _Tandem(NamedTuple):
    """A stretch of a run in which the kinds repeat every `period` instructions."""

    start: int
    stop: int
    period: int

    @property
    def saving(self) -> int:
        return self.stop - self.start - self.period


def kinds_of(run: Sequence[Instruction]) -> list[int]:
    """Numbers the instructions, equally for those of one opcode and shape."""
    # Shapes are interned, and hashing each anew would be most of the work.
    shapes = {id(instruction.shape): instruction.shape for instruction in run}
    numbers = {shape: number for number, shape in enumerate(shapes.values())}
    by_identity = {identity: numbers[shape] for identity, shape in shapes.items()}
    kinds: dict[tuple[str, int], int] = {}
    return [kinds.setdefault((x.opcode, by_identity[id(x.shape)]), len(kinds)) for x in run]


def repeats(run: Sequence[Instruction], most: int, smallest: int) -> list[list[Sequence[int]]]:
    """Finds unrolled layers: blocks that follow one another with the same opcodes and shapes.

    It gives the `most` largest, of `smallest` instructions or more. Each is a list of blocks, and a
    block is a list of places in the run.
    """
    kinds = kinds_of(run)
    pending = _tandems(np.array(kinds), smallest)
    is_free = np.ones(len(run), bool)
    found: list[list[Sequence[int]]] = []
    while pending and len(found) < most:
        best = max(pending, key=lambda tandem: (tandem.saving, -tandem.period))
        blocks = _blocks(run, kinds, best, is_free)
        found.append(blocks)
        start, stop = blocks[0][0], blocks[-1][-1] + 1
        is_free[start:stop] = False
        parts = (
            part
            for x in pending
            for part in (x._replace(stop=min(x.stop, start)), x._replace(start=max(x.start, stop)))
        )
        pending = [x for x in parts if x.stop - x.start >= max(FEWEST_BLOCKS * x.period, smallest)]
    return found


def _tandems(kinds: Numbers, smallest: int) -> list[_Tandem]:
    found = []
    for period in set(_likely_periods(kinds)):
        same = np.concatenate(([False], kinds[period:] == kinds[:-period], [False]))
        starts, stops = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        is_long = stops + period - starts >= max(FEWEST_BLOCKS * period, smallest)
        for start, stop in zip(starts[is_long].tolist(), stops[is_long].tolist(), strict=True):
            if _is_primitive(kinds[start : start + period]):
                found.append(_Tandem(start, stop + period, period))
    return found


def _likely_periods(kinds: Numbers) -> Iterator[int]:
    """The commonest distances at which a phrase comes again, for phrases of several lengths."""
    phrases, length = kinds, 1
    while len(phrases) > 2 * length and length < 256:
        phrases = (phrases[:-length] ^ (phrases[:-length] >> 29)) * _MULTIPLIER + phrases[length:]
        length *= 2
        if length in (4, 32, 256):
            order = np.argsort(phrases, kind="stable")
            votes = np.bincount(np.diff(order)[np.diff(phrases[order]) == 0])
            periods = np.flatnonzero(votes[_SMALLEST_BLOCK:]) + _SMALLEST_BLOCK
            ranked = periods[np.argsort(-votes[periods], kind="stable")]
            yield from ranked[:_PERIODS_TRIED].tolist()


def _is_primitive(block: Numbers) -> bool:
    """Whether it is not itself a repeat."""
    data = block.tobytes()
    return (data + data).find(data, 1) == len(data)


def _blocks(
    run: Sequence[Instruction], kinds: list[int], tandem: _Tandem, is_free: NDArray[np.bool_]
) -> list[Sequence[int]]:
    """Cuts where layers meet, and takes in a first and a last block that have more in between."""
    start, stop, period = tandem
    crossing = crossings(run[start : start + 3 * period], period)[period : 2 * period]
    choices = []
    for phase in dict.fromkeys([*np.argsort(crossing, kind="stable")[:4].tolist(), 0]):
        starts = range(start + phase, stop - period + 1, period)
        blocks: list[Sequence[int]] = [range(first, first + period) for first in starts]
        pattern, stretch = kinds[starts[0] : starts[0] + period], _MOST_STRETCH * period
        behind = range(starts[0] - 1, max(starts[0] - 1 - stretch, -1), -1)
        ahead = range(blocks[-1][-1] + 1, min(blocks[-1][-1] + 1 + stretch, len(run)))
        before = _embedded(pattern[::-1], kinds, behind, is_free)[::-1]
        after = _embedded(pattern, kinds, ahead, is_free)
        choices.append([block for block in (before, *blocks, after) if block])
    return max(choices, key=len)


def _embedded(
    pattern: list[int], kinds: list[int], places: range, is_free: NDArray[np.bool_]
) -> list[int]:
    """The first places at which the whole pattern stands in order, or none."""
    found: list[int] = []
    for place in places:
        if not is_free[place]:
            break
        if kinds[place] == pattern[len(found)]:
            found.append(place)
            if len(found) == len(pattern):
                return found
    return []
