"""What is known of the values of two runs: their noise, their likeness, and which of them agree."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hlo_lab.backends.reference.places import own_place
from hlo_lab.ir.origins import Origin
from hlo_lab.ir.shapes import kind_of
from hlo_lab.ops.collectives import Distributed
from hlo_lab.ops.custom_calls.markers import Marker
from hlo_lab.tools.locate.programs.alignment import Alignment, align, distance, numbers
from hlo_lab.tools.locate.programs.graph import Graph, Node
from hlo_lab.values.dtypes import Array

_CONSTANT_ERRORS = {"f64": 2.0**-40, "c128": 2.0**-40, "f16": 2.0**-10, "bf16": 2.0**-7}
_F32_ERROR = 2.0**-23
_LOOSEST = 0.03
"""Values that are further apart than this are not taken for the same, however noisy they are."""
_NEAR = 0.3
_MOST_TRIED = 16
_LIKENESS_DEPTH = 3


@dataclass(eq=False)
class Match:
    """A value of each program, where one stands for the other. The first is the measured one's."""

    nodes: tuple[Node, Node]
    alignment: Alignment
    limit: float
    """The distance up to which they agree."""

    @property
    def elements(self) -> tuple[Array, Array]:
        """The elements of each that stand for each other."""
        first, second = self.nodes
        return numbers(first.value, self.alignment[0]), numbers(second.value, self.alignment[1])

    @cached_property
    def distance(self) -> float:
        return distance(*self.elements)

    @property
    def agrees(self) -> bool:
        return self.distance <= self.limit

    @property
    def depth(self) -> int:
        return self.nodes[0].depth + self.nodes[1].depth

    def positions(self, side: int) -> Array:
        """The flat positions in one side's value."""
        known = self.alignment[side]
        return np.arange(self.nodes[side].value.size) if known is None else known


class Pieces(NamedTuple):
    """For an array that data movement put together: where each element was computed."""

    sources: list[Node]
    owners: Array
    """For each element, the number of its source, or -1 if that cannot be told."""
    positions: Array


class Values:
    """The values of one program.

    Args:
        other: The same run at the other precision, from which the noise of each value is known.
        bar: If the values are those of the declared types, the distance up to which two agree.
    """

    def __init__(self, graph: Graph, other: Graph, bar: float | None) -> None:
        self.graph, self._other, self.bar = graph, other, bar
        self._noise: dict[Node, float] = {}
        self._pieces: dict[Node, Pieces] = {}
        self._likeness: dict[tuple[Node, int], int] = {}
        self._cores: dict[Node, Node] = {}

    def _twin(self, node: Node) -> Node | None:
        twins = (x for x in self._other.peers(node) if x.device == node.device)
        return next((x for x in twins if x.value.shape == node.value.shape), None)

    def noise(self, node: Node) -> float:
        """How far rounding may have moved a value from the same one in another program.

        In float64 only the constants are still rounded. That may be amplified as any rounding is.
        """
        if self.bar is not None:
            return self.bar / 2
        if node not in self._noise:
            self._noise[node] = 0.0
            if node.value.dtype.kind not in "biu" and (twin := self._twin(node)):
                exact, rounded = numbers(node.value), numbers(twin.value)
                is_finite = np.isfinite(rounded)
                moved = distance(exact[is_finite], rounded[is_finite])
                self._noise[node] = 2 * moved + self._constant_errors[node]
        return self._noise[node]

    @cached_property
    def coarsest(self) -> float:
        """The largest error that any value gets from a constant, before it is amplified."""
        return self.bar or max(self._constant_errors.values(), default=0.0)

    @cached_property
    def _constant_errors(self) -> dict[Node, float]:
        """For each value, the rounding error of the coarsest constant that it depends on."""
        errors: dict[Node, float] = {}
        for node in self.graph.nodes:
            own = _CONSTANT_ERRORS["f64"]
            if node.is_given and (twin := self._twin(node)):
                kind = list(twin.instruction.shape.leaves())[node.leaf].element_type
                if node.step and kind_of(kind) in ("float", "complex"):
                    # A power of two is most likely what the user wrote.
                    is_round = np.isin(np.frexp(np.abs(numbers(node.value)))[0], (0, 0.5, np.inf))
                    own = own if is_round.all() else _CONSTANT_ERRORS.get(kind, _F32_ERROR)
            errors[node] = max([own, *(errors.get(operand, 0.0) for operand in node.operands)])
        return errors

    def origin(self, node: Node) -> Origin:
        """The Python line of a value, through the calls that led to it."""
        module = self.graph.module
        calls = [own_place(module, call.place) for call in node.calls]
        return module.origins.of(*own_place(module, (node.owner, node.instruction)), calls)

    def name_of(self, node: Node) -> str | None:
        """What `checkpoint_name` calls a value, if anything."""
        return self._names.get(node)

    @cached_property
    def _names(self) -> dict[Node, str]:
        named = self.graph.module.checkpoint_names
        names = {place: name for name, places in named.items() for place in places}
        found = ((x, names.get((x.owner.name, x.instruction.name))) for x in self.graph.nodes)
        return {self.core(node): name for node, name in found if name}

    def core(self, node: Node) -> Node:
        """The value that a node only reshapes, transposes, repeats or converts, or else itself."""
        if node not in self._cores:
            core = node
            while self._is_wrapper(core):
                core = core.operands[0]
            self._cores[node] = core
        return self._cores[node]

    def _is_wrapper(self, node: Node) -> bool:
        if not node.step or len(node.operands) != 1:
            return False
        op, (operand,) = node.step.op, node.operands
        if node.opcode in ("convert", "reduce-precision"):
            return distance(numbers(node.value), numbers(operand.value)) <= (self.bar or 0.0)
        return op.is_reshape or op.is_identity or node.opcode in ("transpose", "copy")

    def moves(self, node: Node) -> bool:
        """Whether a node computes nothing: its elements are those of its operands."""
        op = node.step.op if node.step else None
        is_copy = op is not None and (op.moves != 0 or isinstance(op, Marker))
        return is_copy or node.opcode in ("all-gather", "all-to-all") or self._is_wrapper(node)

    def pieces(self, whole: Node) -> Pieces:
        """Finds each element of a moved value among the values that were moved."""
        if whole not in self._pieces:
            pending, seen, sources = [whole], {whole}, []
            for node in pending:
                if self.moves(node) and (node is whole or self.bar is None or not _rounds(node)):
                    moved = node.step.op.moves if node.step else 0
                    is_local = not (node.step and isinstance(node.step.op, Distributed))
                    data = node.operands[:moved] if moved > 0 and is_local else node.operands
                    pending += [operand for operand in dict.fromkeys(data) if operand not in seen]
                    seen.update(data)
                elif node.value.size:
                    sources.append(node)
            self._pieces[whole] = _found_among(numbers(whole.value), sources)
        return self._pieces[whole]

    def likeness(self, node: Node, depth: int = _LIKENESS_DEPTH) -> int:
        """A hash of the last few ops that led to a value, with their sizes."""
        node = self.core(node)
        if node.is_constant:
            return 0
        if (node, depth) not in self._likeness:
            before = sorted(self.likeness(x, depth - 1) for x in node.operands) if depth > 1 else []
            self._likeness[node, depth] = hash((node.opcode, node.value.size, *before))
        return self._likeness[node, depth]

    def is_repeated(self, node: Node) -> bool:
        """Whether another instruction beside it computes the very same value."""
        return any(
            other is not node
            and (other.opcode, other.device, other.calls) == (node.opcode, node.device, node.calls)
            and np.array_equal(other.value, node.value)
            for other in self.of_like_magnitude(node.value, 0.0)
        )

    def of_like_magnitude(self, value: Array, within: float) -> list[Node]:
        """The values of this size whose mean magnitude is about the same, the nearest first."""
        magnitude = _magnitude(value)
        magnitudes, nodes = self._by_size.get(value.size, ((), ()))
        low = bisect_left(magnitudes, magnitude * (1 - within))
        near = range(low, bisect_right(magnitudes, magnitude * (1 + within)))
        nearest = sorted(near, key=lambda number: abs(magnitudes[number] - magnitude))
        return [nodes[number] for number in nearest[:_MOST_TRIED]]

    @cached_property
    def _by_size(self) -> dict[int, tuple[Sequence[float], Sequence[Node]]]:
        found = defaultdict(list)
        for node in self.graph.nodes:
            if not (node.is_constant or self._is_wrapper(node)):
                found[node.value.size].append((_magnitude(node.value), node))
        ranked = {size: sorted(entries, key=lambda x: x[0]) for size, entries in found.items()}
        return {size: ([m for m, _ in x], [n for _, n in x]) for size, x in ranked.items()}


def _rounds(node: Node) -> bool:
    return node.opcode in ("convert", "reduce-precision")


@np.errstate(all="ignore")
def _magnitude(value: Array) -> float:
    sizes = np.abs(numbers(value))
    return float(sizes[np.isfinite(sizes)].sum() / max(sizes.size, 1))


def _found_among(elements: Array, sources: list[Node]) -> Pieces:
    """An element that two instructions gave, such as a zero, is nobody's."""
    if not sources:
        return Pieces(sources, np.full(elements.size, -1), np.zeros(elements.size, int))
    sizes = [source.value.size for source in sources]
    pool = np.concatenate([numbers(source.value) for source in sources])
    order = np.argsort(pool, kind="stable")
    pool, owners = pool[order], np.repeat(np.arange(len(sources)), sizes)[order]
    first, end = (np.searchsorted(pool, elements, side) for side in ("left", "right"))
    is_found, first, last = first < end, np.minimum(first, pool.size - 1), end - 1
    instructions = np.array([id(source.instruction) for source in sources])
    is_found &= instructions[owners[first]] == instructions[owners[last]]
    is_found &= (elements != 0) | (first == last)
    positions = order[first] - (np.cumsum(sizes) - sizes)[owners[first]]
    return Pieces(sources, np.where(is_found, owners[first], -1), positions)


class Both:
    """The values of two programs: side 0 is the one that is measured, and side 1 the baseline."""

    def __init__(self, first: Values, second: Values) -> None:
        self.sides = first, second
        self.is_exact = first.bar is None
        """Whether the values are in float64, and not in the programs' own types."""
        self._equals: dict[Node, Match | None] = {}

    def match(self, first: Node, second: Node, alignment: Alignment) -> Match:
        """Two values, with these elements standing for each other."""
        limit = self.sides[0].noise(first) + self.sides[1].noise(second)
        return Match((first, second), alignment, limit)

    def aligned(self, first: Node, second: Node) -> Match | None:
        """Two values in the layout in which they are most alike. None if their sizes allow none."""
        found = align(first.value, second.value)
        return found and self.match(first, second, found[0])

    def is_same(self, match: Match) -> bool:
        """Whether two values that nothing else links agree too well for it to be chance."""
        first, second = match.nodes
        is_few = min(first.value.size, second.value.size) < 4
        is_unlike = is_few and first.opcode != second.opcode
        return match.distance <= min(match.limit, 1e-6 if is_unlike else _LOOSEST)

    def equal_of(self, node: Node, side: int) -> Match | None:
        """A value anywhere in the other program that agrees with the whole of this one."""
        if node not in self._equals:
            own, theirs = self.sides[side], self.sides[1 - side]
            within = 2 * min(own.noise(node) + 4 * theirs.coarsest, _LOOSEST)
            others = theirs.of_like_magnitude(node.value, within)
            others = sorted(others, key=lambda other: other.opcode != node.opcode)
            found = (self.aligned(*ordered(side, node, other)) for other in others)
            self._equals[node] = next((x for x in found if x and self.is_same(x)), None)
        return self._equals[node]

    def are_alike(self, match: Match) -> bool:
        """Whether two values have one name, or were made by the same last few ops."""
        (first, second), (ours, theirs) = match.nodes, self.sides
        is_made_alike = ours.likeness(first) == theirs.likeness(second)
        return self.have_one_name(match) or (is_made_alike and first.opcode == second.opcode)

    def are_near(self, match: Match) -> bool:
        """Whether one kind of op made two values, and they are not far apart."""
        return match.nodes[0].opcode == match.nodes[1].opcode and match.distance < _NEAR

    def have_one_name(self, match: Match) -> bool:
        """Whether both values have the same `checkpoint_name`."""
        ours, theirs = map(Values.name_of, self.sides, match.nodes)
        return ours is not None and ours == theirs

    def have_one_line(self, match: Match) -> bool:
        """Whether both values are from the same op of the same Python line."""
        ours, theirs = map(Values.origin, self.sides, match.nodes)
        is_same_op = match.nodes[0].opcode == match.nodes[1].opcode
        return is_same_op and ours.source is not None and ours.source == theirs.source


def ordered(side: int, own: Node, other: Node) -> tuple[Node, Node]:
    """A node of this side and one of the other, with that of side 0 first."""
    return (other, own) if side else (own, other)
