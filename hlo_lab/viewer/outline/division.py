"""Divides a run of instructions into a few parts: by scope where it can, else by structure."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from string import ascii_uppercase
from typing import Literal, NamedTuple

from hlo_lab.analysis.scopes import Scope, op_name
from hlo_lab.ir.instruction import Instruction
from hlo_lab.viewer.outline.repeats import FEWEST_BLOCKS, kinds_of, repeats, sections

Kind = Literal["whole", "scope", "repeat", "block", "section"]

MOST_PARTS = 80
LEFT_OVER = "other ops"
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
