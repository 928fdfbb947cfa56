"""Walks back from the outputs that differ, through pairs of values that stand for each other.

The structure of the programs gives most steps. Where they are written differently, values that
look alike are tried: one is put in the other's place, and must bring the later values closer.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from hlo_lab.ir import deadlines
from hlo_lab.ir.frames import metadata_in
from hlo_lab.ops.numerics import converted
from hlo_lab.tools.locate.programs.alignment import align, distance, factor, numbers
from hlo_lab.tools.locate.programs.graph import Node, ancestors
from hlo_lab.tools.locate.programs.steps import (
    across_devices,
    are_both_taken,
    goes_on,
    is_computed_wrongly,
    operand_matches,
    steps_from,
)
from hlo_lab.tools.locate.programs.values import Both, Match, Values, ordered
from hlo_lab.values.dtypes import Array

_GROWTH = 5.0
"""A match that is so many times as far apart as those before it adds a difference of its own."""
_SHARE = 0.05
"""Of the outputs' difference, how much a cause has to account for."""
_CLOSER = 0.8
_GONE = 0.3
_SAME_BUT_MASKS = 1e-9
_LARGE = 0.05
_MOST_CAUSES = 40
_MOST_BRIDGES = 40
_MOST_TRIALS = 40
_MOST_LAST = 6
_MOST_KINDS = 60
_MOST_NEAR = 5_000
_MOST_INSTANCES = 64

_Kind = tuple[object, ...]
"""What the runs of one piece of Python have in common, in each iteration and in each layer."""


class Search:
    """Finds the first match that differs, among those whose difference reaches the outputs."""

    def __init__(self, both: Both, outputs: Sequence[Match]) -> None:
        self.both, self.outputs = both, outputs
        self.best = outputs[0]
        """The earliest difference that is known so far."""
        self.matches: dict[tuple[Node, Node], Match] = {}
        self.agreeing: dict[Node, Match] = {}
        """The values of side 0 that were seen to agree, if only with a part of another value."""
        self._before: dict[Match, list[Match]] = {}
        self._shares: dict[tuple[_Kind, int], float] = {}

    def run(self) -> None:
        """Sets `best`."""
        self._follow(self.outputs)
        bridged: set[Match] = set()
        for _ in range(_MOST_BRIDGES):
            self.best = next(self.causes(), self.best)
            if self.best in bridged:
                return
            bridged.add(self.best)
            self._before[self.best] += self._follow(self._bridges(self.best))

    def _follow(self, starts: Iterable[Match]) -> list[Match]:
        """Takes every step that the structure gives. Returns the starts as they are known."""
        pending: list[Match] = []

        def known(match: Match) -> Match:
            if match.nodes not in self.matches:
                self.matches[match.nodes] = match
                pending.append(match)
            return self.matches[match.nodes]

        found = [known(start) for start in starts]
        for match in pending:
            deadlines.check()
            self._before[match] = [known(step) for step in steps_from(self.both, match)]
            self.best = min(self.best, match, key=lambda x: x.depth)
        return found

    def causes(self) -> Iterator[Match]:
        """The matches at which a difference arises that reaches the outputs, the earliest first."""
        kinds: dict[_Kind, list[Match]] = defaultdict(list)
        harmless = self._false_pairs()
        ranked = [match for match in self._before if match not in harmless]
        ranked.sort(key=lambda match: (_is_trip_count(match), match.depth))
        for match in ranked:
            kinds[_kind(match.nodes[0])].append(match)
        shares: dict[_Kind, tuple[float, Match]] = {}

        def arises(match: Match) -> bool:
            came = (step.distance for step in self._before[match] if step not in harmless)
            return not match.distance < _GROWTH * max(came, default=0.0)

        for match in filter(arises, ranked):
            kind = _kind(match.nodes[0])
            if kind not in shares:
                if len(shares) == _MOST_CAUSES:
                    break
                # Later runs of this op also carry what other differences have done to them.
                alone = list(filter(arises, kinds[kind]))
                shares[kind] = self._share(kind, alone) * len(kinds[kind]) / len(alone), match
                if shares[kind][0] >= _SHARE:
                    yield match
            # A large difference that comes to nothing, as in a mask, may hide the next one.
            if shares[kind][0] < _SHARE and match.distance > _LARGE:
                harmless.add(match)
        share, likeliest = max(shares.values(), key=lambda entry: entry[0], default=(1, self.best))
        if share < _SHARE:
            yield likeliest

    def _false_pairs(self) -> set[Match]:
        """The matches of values that have much closer partners.

        They lie behind a wrong operand, in an iteration in which the right one differs too.
        """
        whole = [x for x in self._before if x.nodes[0].value.size == x.nodes[1].value.size]
        nearest = {x.nodes[0]: x.distance for x in sorted(whole, key=lambda x: -x.distance)}
        further = {x for x in whole if x.distance > _GROWTH * nearest[x.nodes[0]]}
        return further.union(x for x in whole if are_both_taken(self.both, x)) - {*self.outputs}

    def _share(self, kind: _Kind, matches: Sequence[Match]) -> float:
        """How far the baseline's values in these places move the outputs, over their difference."""
        if not self.both.is_exact:
            return 1.0  # A narrow type may not hold the baseline's value.
        if (kind, len(matches)) not in self._shares:
            ends = [output.nodes[0] for output in self.outputs]
            values, share = self._replayed(matches, ends), 1.0
            if values is not None:
                share = max(
                    distance(output.elements[0], numbers(value)) / (output.distance or 1.0)
                    for output, value in zip(self.outputs, values, strict=True)
                )
            self._shares[kind, len(matches)] = share
        return self._shares[kind, len(matches)]

    def _replayed(self, matches: Sequence[Match], ends: Sequence[Node]) -> list[Array] | None:
        changes: dict[Node, Array] = {}
        for match in matches:
            node, theirs = match.nodes[0], match.elements[1]
            changed = changes.setdefault(node, np.array(node.value, order="C"))
            with np.errstate(all="ignore"):
                changed.flat[match.positions(0)] = converted(theirs, changed.dtype)
        return self.both.sides[0].graph.replay(changes, ends)

    def _bridges(self, match: Match) -> list[Match]:
        """Earlier matches that no structure leads to, and that explain this one."""
        both = self.both
        for _, _, step in operand_matches(both, match):
            if step and step.agrees:
                self.agreeing[step.nodes[0]] = step
        if goes_on(both, match) is not None or across_devices(both, match):
            return []
        ours, theirs = (self._unexplained(match, side) for side in (0, 1))
        found = []
        for group in islice(self._candidates(ours, theirs), _MOST_TRIALS):
            if self._explains(group, match):
                found += [step for step in group if step.nodes not in self.matches]
        for step in () if found else self._extra_steps(match):
            if (left := self._left_after([step], match)) is not None and left < _GONE:
                return [step]
        return found

    def _unexplained(self, match: Match, side: int) -> list[list[Node]]:
        """What a value is computed from since the last agreement, by kind and the nearest first."""
        values, kinds = self.both.sides[side], defaultdict[_Kind, list[Node]](list)
        for node in self.since_agreement(match.nodes[side], side):
            is_work = not (values.moves(node) or node.is_given)
            kind = *_kind(node), values.name_of(node)
            if is_work and (kind in kinds or len(kinds) < _MOST_KINDS):
                kinds[kind].append(node)
        return list(kinds.values())

    def since_agreement(self, end: Node, side: int) -> list[Node]:
        """A value, and those before it as far back as none of them is known to agree."""
        found, seen = [end], {end}
        for node in found:
            deadlines.check()
            for operand in node.operands:
                if operand not in seen and len(found) < _MOST_NEAR:
                    seen.add(operand)
                    if not (operand.is_constant or self.agreement_of(operand, side)):
                        found.append(operand)
        return found

    def agreement_of(self, node: Node, side: int) -> Match | None:
        """What shows that the other program has this value too."""
        core = self.both.sides[side].core(node)
        return self.agreeing.get(core) or self.both.equal_of(core, side)

    def _candidates(
        self, ours: list[list[Node]], theirs: list[list[Node]]
    ) -> Iterator[list[Match]]:
        """For each likely pair of kinds, its matches that differ. The likeliest come first."""
        both, scored, settled = self.both, [], set[Node]()
        for own in reversed(ours):  # An agreement is a sign for the values after it.
            deadlines.check()
            for other in theirs:
                first, second = own[0], other[0]
                if first.value.size != second.value.size and first.opcode != second.opcode:
                    continue
                if not (found := align(first.value, second.value)):
                    continue
                match = both.match(first, second, found[0])
                if found[1] < _LARGE and both.is_same(match):
                    self.agreeing[first] = match
                    settled.update((first, second))
                elif found[1] < _SAME_BUT_MASKS and match.distance > _LARGE:
                    settled.update((first, second))
                else:
                    scored.append((found[1] - 0.5 * self._kinship(match), own, other))
        tried: dict[int, int] = defaultdict(int)
        for score, own, other in sorted(scored, key=lambda entry: entry[0]):
            if score < 0.5 and settled.isdisjoint((own[0], other[0])) and tried[id(own)] < 2:
                tried[id(own)] += 1
                if group := list(self._instances(own, other)):
                    yield group

    def _kinship(self, match: Match) -> int:
        """How many signs beside their values there are that two stand for each other."""
        (first, second), (ours, theirs) = match.nodes, self.both.sides
        signs = 2 if self.both.have_one_name(match) else 0
        cores = {theirs.core(operand) for operand in second.operands}
        equals = (self.agreement_of(x, 0) for x in first.operands if not x.is_constant)
        shared = sum(bool(equal and equal.nodes[1] in cores) for equal in equals)
        if first.opcode != second.opcode:
            return signs + (2 if shared == len(first.operands) == len(second.operands) else 0)
        return signs + bool(shared) + (ours.likeness(first) == theirs.likeness(second))

    def _instances(self, own: list[Node], other: list[Node]) -> Iterator[Match]:
        for first in own[:_MOST_INSTANCES]:
            deadlines.check()
            nearest = other[: max(1, 4 * _MOST_INSTANCES // len(own[:_MOST_INSTANCES]))]
            options = [(found, x) for x in nearest if (found := align(first.value, x.value))]
            if options:
                (alignment, _), second = min(options, key=lambda option: option[0][1])
                match = self.both.match(first, second, alignment)
                if not match.agrees and is_computed_wrongly(self.both, match):
                    yield match

    def _explains(self, group: list[Match], match: Match) -> bool:
        """Whether the baseline's values in the group's places bring a later match closer."""
        both, (ours, theirs), nearest = self.both, match.elements, group[0]
        if match.nodes[0] is nearest.nodes[0] or match.nodes[1] is nearest.nodes[1]:
            return False
        if both.have_one_name(nearest):
            return True
        if (left := self._left_after(group, match)) is not None:
            if self._kinship(nearest) or both.are_near(nearest):
                return left < _CLOSER
            return left < _GONE and nearest.distance < _GONE
        # A collective is in the way. What only sums to the other value over devices is no match.
        is_scaled = factor(ours, theirs, 4 * match.limit) is not None
        is_likely = both.are_alike(nearest) or both.are_near(nearest) or both.have_one_line(nearest)
        return is_likely and not is_scaled and not _is_partial(both.sides, nearest)

    def _left_after(self, group: Sequence[Match], match: Match) -> float | None:
        """The share of a match's difference that is left with the baseline's values in a group."""
        if (values := self._replayed(group, match.nodes[:1])) is None:
            return None
        return (
            distance(numbers(values[0], match.alignment.first), match.elements[1]) / match.distance
        )

    def _extra_steps(self, match: Match) -> Iterator[Match]:
        """Where one program goes on from an agreeing value, and the other uses it as it is."""
        between = [self.since_agreement(node, side) for side, node in enumerate(match.nodes)]
        for side in (0, 1):
            for last in self.last_agreeing(match.nodes[side], side)[:_MOST_LAST]:
                own, start = last.nodes[side], last.nodes[1 - side]
                later, values = {start}, self.both.sides[1 - side]
                for node in sorted(between[1 - side][1:], key=lambda node: node.depth):
                    if len(later) <= _MOST_LAST and any(
                        values.core(x) in later for x in node.operands
                    ):
                        later.add(values.core(node))
                for node in sorted(later - {start}, key=lambda node: node.depth):
                    step = self.both.aligned(*ordered(side, own, node))
                    if step and not step.nodes[0].is_given and node.value.size == own.value.size:
                        yield step

    def last_agreeing(self, end: Node, side: int) -> list[Match]:
        """The agreeing values from which a value is computed, the latest first."""
        operands = (x for node in self.since_agreement(end, side) for x in node.operands)
        found = (self.agreement_of(x, side) for x in operands if not x.is_constant)
        return sorted(dict.fromkeys(filter(None, found)), key=lambda x: -x.nodes[side].depth)

    def is_new(self, match: Match) -> bool:
        """Whether a difference arises from values that all agree."""
        return all(len(self.since_agreement(match.nodes[n], n)) == 1 for n in (0, 1))

    def has_common_value(self) -> bool:
        """Whether the programs could be paired anywhere between their inputs and their outputs."""
        ours, ends = self.both.sides[0], [output.nodes[0] for output in self.outputs]
        if ours.core(self.best.nodes[0]) not in map(ours.core, ends) or self.is_new(self.best):
            return True
        computed = (x for x in ancestors(ends) if not (x.is_constant or x.is_given))
        return any(not ours.moves(x) and self.agreement_of(x, 0) for x in computed)


def _kind(node: Node) -> _Kind:
    metadata = metadata_in(node.instruction.attributes.text)
    has_line = "stack_frame_id" in metadata or "source_line" in metadata
    return (metadata, node.opcode, node.value.shape) if has_line else (id(node.instruction),)


def _is_trip_count(match: Match) -> bool:
    """Whether it is the counter of loops that ended apart, which other values may have caused."""
    first, second = match.nodes
    are_in_loops = bool(first.iterations and second.iterations)
    return first.is_constant and are_in_loops and first.iterations != second.iterations


def _is_partial(sides: Sequence[Values], match: Match) -> bool:
    """Whether each device has another value where the other program has one of the same size."""
    return match.nodes[0].value.size == match.nodes[1].value.size and any(
        not np.array_equal(peer.value, node.value)
        for side, node in zip(sides, match.nodes, strict=True)
        for peer in side.graph.peers(node)
    )
