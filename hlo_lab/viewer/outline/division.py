"""Divides a run of instructions into a few parts: by scope where it can, else by structure."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile
from string import ascii_uppercase
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlo_lab.analysis.scopes import Scope, op_name
from hlo_lab.ir.module import Instruction

Span = tuple[int, int]
Numbers = NDArray[np.int64]
Kind = Literal["whole", "scope", "repeat", "block", "section"]

FEWEST_BLOCKS = 3
MOST_PARTS = 80
LEFT_OVER = "other ops"
_SMALLEST_BLOCK = 3
_PERIODS_TRIED = 24
_MULTIPLIER = 0x1E3779B97F4A7C15
# The first layer also holds what all layers share, and so is longer than the rest.
_MOST_STRETCH = 3
_MOST_SECTIONS = 20
_MOST_REPEATS = 10
_SMALLEST_SECTION = 30
_SMALLEST_GROUP = 4
_MOST_LOOSE = 24
_DIGITS = re.compile(r"\d+")


class Part(NamedTuple):
    """Some instructions that will be one group."""

    kind: Kind
    title: str
    members: Sequence[Instruction]
    depth: int
    """How many levels of scope all its members share."""
    parts: Sequence["Part | Instruction"] = ()
    """Its own division, if that is known already."""


def divide(
    run: Sequence[Instruction], scopes: Mapping[str, Scope], depth: int
) -> list[Part | Instruction]:
    """Divides a run into a few parts and loose instructions, below `depth` levels of scope."""
    depth = len(_shared(run, scopes, depth))
    inside: dict[str, list[Instruction]] = {}
    if scopes:
        for member in run:
            if len(scope := scopes.get(member.name, ())) > depth:
                inside.setdefault(scope[depth], []).append(member)
    named = [
        Part("scope", "/".join(shared[depth:]), members, len(shared))
        for members in inside.values()
        if _SMALLEST_GROUP <= len(members) < len(run)
        for shared in [_shared(members, scopes, depth)]
    ]
    taken = {member.name for part in named for member in part.members}
    loose = [member for member in run if member.name not in taken]
    if not named:
        return _by_structure(run, depth)
    rest = loose if len(loose) <= _MOST_LOOSE else [Part("section", LEFT_OVER, loose, depth)]
    merged = _merged(named, depth)
    return [*_bundled(merged, MOST_PARTS - len(rest), depth), *rest]


def _shared(run: Sequence[Instruction], scopes: Mapping[str, Scope], depth: int) -> Scope:
    """What the scopes of these have in common, leaving aside those that have none."""
    distinct = {scopes.get(member.name) for member in run} if scopes else set()
    levels = zip(*filter(None, distinct), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return tuple(names[0] for names in shared) or ("",) * depth


def _by_structure(run: Sequence[Instruction], depth: int) -> list[Part | Instruction]:
    found = repeats(run, _MOST_REPEATS, max(_SMALLEST_SECTION, len(run) // 200))
    if not found:
        size = max(_SMALLEST_SECTION, len(run) // _MOST_SECTIONS)
        return [_section(run[start:stop], depth) for start, stop in sections(run, size)]
    parts: list[Part | Instruction] = []
    found.sort(key=lambda blocks: blocks[0][0])
    taken = {place for blocks in found for block in blocks for place in block}
    # What stands within a first block serves all of them, and so goes before.
    bounds = [0, *(blocks[0][-1] for blocks in found), len(run)]
    for number, (start, stop) in enumerate(pairwise(bounds)):
        between = [run[place] for place in range(start, stop) if place not in taken]
        parts += between if len(between) < _SMALLEST_GROUP else [_section(between, depth)]
        if number < len(found):
            title = f"block {ascii_uppercase[number]}" if len(found) > 1 else "block"
            blocks = [Part("block", title, [run[n] for n in x], depth) for x in found[number]]
            parts.append(_repeat(title, blocks, depth))
    return parts


def _section(members: Sequence[Instruction], depth: int) -> Part:
    return Part("section", "", members, depth)


def _repeat(title: str, blocks: Sequence[Part], depth: int) -> Part:
    return Part("repeat", title, [x for block in blocks for x in block.members], depth, blocks)


def _merged(named: list[Part], depth: int) -> list[Part]:
    """`layer_0`, `layer_1` and so on become one repeat, if they hold the same ops."""
    stems: dict[str, list[Part]] = {}
    for part in named:
        stems.setdefault(_DIGITS.sub("*", part.title), []).append(part)
    merged = []
    for stem, parts in stems.items():
        if len(parts) < FEWEST_BLOCKS:
            merged += parts
            continue
        # The first layer and the last take in neighbours that have no scope.
        owns = [[member for member in part.members if "/" in op_name(member)] for part in parts]
        kinds = iter(kinds_of([member for own in owns for member in own]))
        alike: dict[frozenset[tuple[int, int]], list[Part]] = {}
        for part, own in zip(parts, owns, strict=True):
            contents = Counter(next(kinds) for _ in own)
            alike.setdefault(frozenset(contents.items()), []).append(part)
        for same in alike.values():
            merged += [_repeat(stem, same, depth)] if len(same) >= FEWEST_BLOCKS else same
    return merged


def _bundled(parts: list[Part], most: int, depth: int) -> list[Part]:
    """Scopes that are too many for one view are gathered into sections."""
    if len(parts) <= most:
        return parts
    size = -(-len(parts) // _MOST_SECTIONS)
    return [
        some[0]
        if len(some) == 1
        else Part(
            "section",
            f"{some[0].title} … {some[-1].title}",
            [member for part in some for member in part.members],
            depth,
            _bundled(some, MOST_PARTS, depth),
        )
        for some in (parts[start : start + size] for start in range(0, len(parts), size))
    ]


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
