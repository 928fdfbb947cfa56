"""Pairs the computations of two modules: first by who calls them, then by what they hold."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable

from hlo_lab.analysis.matching.graphs import NOWHERE, Forms, Side
from hlo_lab.analysis.matching.instructions import pair_instructions
from hlo_lab.ir.module import Module


class Matching:
    """The pairs of computations, and of their instructions, between two modules."""

    def __init__(self, before: Module, after: Module) -> None:
        forms = Forms()
        self.a, self.b = Side(before, forms), Side(after, forms)
        self.computations: dict[int, int] = {}
        self.instructions: dict[int, list[int]] = {}
        """For each computation of `a` that has a partner, the partner of each node."""
        self._taken: set[int] = set()
        self._proposed: list[tuple[bool, int, int, int, int]] = []
        self._join(self.a.entry, self.b.entry)
        self._follow_calls()
        for key in (
            _uncalled_contents,
            self._edited_skeleton,
            _contents,
            _name,
            _uncalled_signature,
        ):
            self._pair_the_rest(key)

    def is_same_callee(self, x: int, y: int) -> bool:
        """Whether a call goes to the partner of its old callee, or to a copy of it."""
        if NOWHERE in (x, y):
            return x == y
        return self.computations.get(x) == y or self.a.fingerprints[x] == self.b.fingerprints[y]

    def _join(self, first: int, second: int) -> None:
        if first in self.computations or second in self._taken:
            return
        self.computations[first] = second
        self._taken.add(second)
        a, b = self.a.graphs[first], self.b.graphs[second]
        partners = self.instructions[first] = pair_instructions(a, b)
        votes = Counter(
            (x, y)
            for node, calls in a.calls.items()
            for (key, x), (other, y) in zip(calls, b.calls.get(partners[node], ()), strict=False)
            if key == other and NOWHERE not in (x, y)
        )
        for (x, y), number in votes.items():
            differ = self.a.fingerprints[x] != self.b.fingerprints[y]
            heapq.heappush(self._proposed, (differ, -self.a.heights[x], -number, x, y))

    def _follow_calls(self) -> None:
        while self._proposed:
            differ, _, _, x, y = heapq.heappop(self._proposed)
            if not differ or self._seems_edited(x, y):
                self._join(x, y)

    def _seems_edited(self, x: int, y: int) -> bool:
        """If both are in both modules, it is the call that was edited."""
        old, new = self.a.fingerprints[x], self.b.fingerprints[y]
        return self.a.copies[old] > self.b.copies[old] and self.b.copies[new] > self.a.copies[new]

    def _edited_skeleton(self, side: Side, place: int) -> Hashable:
        fingerprint = side.fingerprints[place]
        if place in side.called or self.a.copies[fingerprint] == self.b.copies[fingerprint]:
            return None
        return tuple(sorted(side.graphs[place].skeleton))

    def _pair_the_rest(self, key: Callable[[Side, int], Hashable]) -> None:
        waiting: dict[Hashable, list[int]] = {}
        for y in reversed(range(len(self.b.graphs))):
            if y not in self._taken and (value := key(self.b, y)) is not None:
                waiting.setdefault(value, []).append(y)
        free = [x for x in range(len(self.a.graphs)) if x not in self.computations]
        for x in sorted(free, key=lambda x: -self.a.heights[x]):
            choices = waiting.get(key(self.a, x), [])
            while choices and x not in self.computations:
                self._join(x, choices.pop())
            self._follow_calls()


def _contents(side: Side, place: int) -> Hashable:
    return side.fingerprints[place]


def _name(side: Side, place: int) -> Hashable:
    graph = side.graphs[place]
    return graph.computation.name, graph.opcodes[graph.root]


def _uncalled_contents(side: Side, place: int) -> Hashable:
    return None if place in side.called else side.fingerprints[place]


def _uncalled_signature(side: Side, place: int) -> Hashable:
    computation = side.graphs[place].computation
    shapes = (x.shape.text(layout=False) for x in (*computation.parameters, computation.root))
    return None if place in side.called else tuple(shapes)
