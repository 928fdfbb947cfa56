"""A module as graphs of numbered nodes, with hashes of what feeds each and what it feeds."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from hlo_lab.ir.attributes import COMMENT, STRING, Attributes
from hlo_lab.ir.module import (
    CALLS_MANY,
    CALLS_ONE,
    CONTROL_PREDECESSORS,
    Computation,
    Instruction,
    Module,
)
from hlo_lab.ir.shapes import ArrayShape, Layout, Shape
from hlo_lab.ir.tuple_tree import map_leaves

LINKS = frozenset((*CALLS_ONE, *CALLS_MANY, CONTROL_PREDECESSORS))
"""The attributes that hold names."""
_DESCRIPTIVE = frozenset(("metadata", "origin", "original_value", "statistics"))
_BRACED = rf'\{{(?:[^"{{}}]++|{STRING}|\{{(?:[^"{{}}]++|{STRING})*+\}})*+\}}'
_METADATA = re.compile(rf'((?:[^"]*?,[ ])??)metadata={_BRACED}(?:,[ ])?')
# A sharding has metadata of its own.
_SPELLING = re.compile(
    rf"({STRING})|{COMMENT}|[ ]metadata={_BRACED}|(?<=[,{{(])\s++|(?<!\s)\s++(?=[,}})])"
)
_COMMENT = re.compile(COMMENT)
_DECIMAL = re.compile(r"(?<![\w.])\d++(?=[.eE])(?:\.\d*+)?+(?:[eE][+-]?\d++)?+")
_RESPELT_UP_TO = 10_000
_NEAR = 4

NOWHERE = -1
"""Stands for a name that is not defined, and for the partner of a node that has none."""
CONTROL = -1
"""The position of a control predecessor, among which order means nothing."""
Edges = Sequence[Sequence[tuple[int, int]]]
"""For each node, its neighbours as (position, node)."""


class Forms:
    """Numbers the forms of instructions. Two modules that are compared share one of these.

    A form is what an instruction is, apart from its name, its neighbours and how it is spelt.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._shapes: dict[int, int] = {}
        self._attributes: dict[str, tuple[int, bool]] = {}

    def number(self, key: Hashable) -> int:
        """The number of a key, which is new if the key is."""
        return self._numbers.setdefault(key, len(self._numbers))

    def of(self, instructions: tuple[Instruction, ...]) -> tuple[list[int], list[int]]:
        """The form of each instruction, and the places of those that have `LINKS`."""
        numbers, shapes, known = self._numbers, self._shapes, self._attributes
        forms: list[int] = []
        linked = []
        for instruction in instructions:
            shape = shapes.get(id(instruction.shape))
            if shape is None:
                shape = shapes[id(instruction.shape)] = self.number(plain_shape(instruction.shape))
            written = instruction.attributes
            attributes, has_links = known.get(written.text) or self._read(written)
            if has_links:
                linked.append(len(forms))
            literal = instruction.literal and plain_literal(instruction.literal)
            key = (instruction.opcode, shape, attributes, literal)
            forms.append(numbers.setdefault(key, len(numbers)))
        return forms, linked

    def _read(self, attributes: Attributes) -> tuple[int, bool]:
        # Metadata seldom repeats, and is most of the text: cut it out before decoding.
        text = attributes.text
        if "metadata={" in text and (found := _METADATA.match(text)):
            text = found[1] + text[found.end() :]
        if text not in self._attributes:
            pairs = Attributes(text)
            number = self.number(frozenset(plain_attributes(pairs).items()))
            self._attributes[text] = number, not LINKS.isdisjoint(pairs)
        return self._attributes[text]


def plain_attributes(attributes: Mapping[str, str]) -> dict[str, str]:
    """The attributes that say what an instruction computes, in one spelling."""
    return {
        key: _SPELLING.sub(r"\1", value)
        for key, value in attributes.items()
        if key not in LINKS and key not in _DESCRIPTIVE
    }


def plain_literal(text: str) -> str:
    """A literal in one spelling, so that `1.0` equals `1`."""
    if text.isdecimal():
        return text
    text = _COMMENT.sub("", text).replace(" ", "").replace("\n", "")
    if len(text) > _RESPELT_UP_TO:
        return text
    return _DECIMAL.sub(lambda number: repr(float(number[0])).removesuffix(".0"), text)


def plain_shape(shape: Shape) -> Shape:
    """The shape without the layouts that XLA takes for granted."""

    def plain(leaf: ArrayShape) -> ArrayShape:
        is_default = leaf.layout == Layout(tuple(range(leaf.rank))[::-1])
        return replace(leaf, layout=None) if is_default else leaf

    return map_leaves(shape, plain)


class Graph:
    """One computation. A node is an index into its `instructions`."""

    def __init__(self, computation: Computation, forms: Forms, known: dict[str, int]) -> None:
        self.computation = computation
        self.instructions = instructions = computation.instructions
        self.size = len(instructions)
        self._numbering = forms
        self.forms, linked = forms.of(instructions)
        self.places = places = {instructions[n].name: n for n in range(self.size - 1, -1, -1)}
        self.root = places[computation.root_name]
        self.operands = [[places.get(name, NOWHERE) for name in x.operands] for x in instructions]
        self.controls = {
            node: [places.get(name, NOWHERE) for name in names]
            for node in linked
            if (names := instructions[node].control_predecessors)
        }
        self.calls = {
            node: [(key, known.get(name, NOWHERE)) for key, name in calls]
            for node in linked
            if (calls := instructions[node].calls)
        }
        self.order = in_order(self.operands)
        self.labels = self.forms
        """The forms, with what they call once that is known."""
        self.history: list[int] = []
        """For each node, a hash of all that it is computed from."""

    def fingerprint(self, callees: Sequence[int]) -> int:
        """A hash of the whole, given that of each computation."""
        self.labels = self.forms.copy()
        for node, calls in self.calls.items():
            called = [0 if callee == NOWHERE else callees[callee] for _, callee in calls]
            self.labels[node] = hash((self.forms[node], *called))
        self.history = history = [*self.labels, 0]
        for node in self.order:
            history[node] = hash((history[node], *[history[x] for x in self.operands[node]]))
        return hash((history[self.root], *sorted(history)))

    @cached_property
    def before(self) -> Edges:
        """The edges to each node's operands and control predecessors."""
        edges = [[x for x in enumerate(operands) if x[1] != NOWHERE] for operands in self.operands]
        for node, controls in self.controls.items():
            edges[node] += [(CONTROL, x) for x in controls if x != NOWHERE]
        return edges

    @cached_property
    def after(self) -> Edges:
        """The edges to each node's users and control successors."""
        edges: list[list[tuple[int, int]]] = [[] for _ in range(self.size)]
        for user, neighbours in enumerate(self.before):
            for position, node in neighbours:
                edges[node].append((position, user))
        return edges

    @cached_property
    def schedule(self) -> Sequence[int]:
        """Like `order`, but control predecessors count too."""
        return in_order([[x for _, x in e] for e in self.before]) if self.controls else self.order

    @cached_property
    def kinds(self) -> list[int]:
        """What is left of a form after any edit but one of the opcode."""
        number = self._numbering.number
        return [number((x.opcode, x.parameter_number)) for x in self.instructions]

    @cached_property
    def opcodes(self) -> list[int]:
        """The number of each node's opcode."""
        return [self._numbering.number(instruction.opcode) for instruction in self.instructions]

    @cached_property
    def inputs(self) -> list[int | None]:
        """The histories of a node's operands, if it has any."""
        return [
            hash(tuple(self.history[x] for x in operands)) if operands else None
            for operands in self.operands
        ]

    @cached_property
    def skeleton(self) -> list[int]:
        """Like `history`, but blind to attributes, shapes, constants and the order of operands."""
        return _blind(self.kinds, self.before, self.schedule)

    @cached_property
    def role(self) -> list[int]:
        """The skeleton of all that is computed from a node."""
        return _blind(self.rooted(self.kinds), self.after, reversed(self.schedule))

    @cached_property
    def future(self) -> list[int]:
        """A hash of a node and of all that is computed from it, in whatever position."""
        return _blind(self.rooted(self.labels), self.after, reversed(self.schedule))

    @cached_property
    def near(self) -> list[int]:
        """The last few steps of the skeleton."""
        hashes = self.kinds
        for _ in range(_NEAR):
            hashes = [
                hash((own, *sorted([hashes[x] for _, x in edges])))
                for own, edges in zip(self.kinds, self.before, strict=True)
            ]
        return hashes

    def rooted(self, labels: list[int]) -> list[int]:
        """The labels, with that of the root made distinct."""
        return [hash((label,)) if node == self.root else label for node, label in enumerate(labels)]


class Side:
    """One module. A computation is an index into its `definitions`."""

    def __init__(self, module: Module, forms: Forms) -> None:
        self.module = module
        known = {owner.name: n for n, owner in reversed(list(enumerate(module.definitions)))}
        self.entry = known[module.entry_name]
        self.graphs = [Graph(owner, forms, known) for owner in module.definitions]
        callees = [[x for calls in g.calls.values() for _, x in calls] for g in self.graphs]
        self.called = {callee for called in callees for callee in called}
        self.fingerprints = [0] * len(callees)
        self.heights = [len(callees)] * len(callees)
        """How deep the calls below each computation go."""
        order = in_order(callees)
        for computation in order:
            self.fingerprints[computation] = self.graphs[computation].fingerprint(self.fingerprints)
            below = (self.heights[x] for x in callees[computation] if x != NOWHERE)
            self.heights[computation] = 1 + max(below, default=0)
        settled = self.fingerprints.copy()
        for computation in set(range(len(callees))).difference(order):
            self.fingerprints[computation] = self.graphs[computation].fingerprint(settled)
        self.copies = Counter(self.fingerprints)


def in_order(predecessors: Sequence[Sequence[int]]) -> Sequence[int]:
    """A topological order of the nodes. A node in or after a cycle is left out."""
    if all(max(earlier) < node for node, earlier in enumerate(predecessors) if earlier):
        return range(len(predecessors))
    users: list[list[int]] = [[] for _ in range(len(predecessors) + 1)]
    for node, earlier in enumerate(predecessors):
        for needed in earlier:
            users[needed].append(node)
    waiting = [len(earlier) - earlier.count(NOWHERE) for earlier in predecessors]
    order = [node for node, number in enumerate(waiting) if not number]
    for node in order:
        for user in users[node]:
            waiting[user] -= 1
            if not waiting[user]:
                order.append(user)
    return order


def folded(labels: Sequence[int], edges: Edges, order: Iterable[int]) -> list[int]:
    """Hashes each node in `order` with its neighbours, and so with all that lies that way."""
    hashes = list(labels)
    for node in order:
        hashes[node] = hash((hashes[node], *sorted([(at, hashes[x]) for at, x in edges[node]])))
    return hashes


def _blind(labels: Sequence[int], edges: Edges, order: Iterable[int]) -> list[int]:
    """As `folded`, but ignores the position of each edge."""
    hashes = list(labels)
    for node in order:
        hashes[node] = hash((hashes[node], *sorted([hashes[x] for _, x in edges[node]])))
    return hashes
