"""Pairs the instructions of two computations, by rules in order of trust.

A rule is asked for a pair only when every rule above it has none left, so that a guess never takes
a node that has a surer partner. Each rule looks at each pair once, which keeps the time linear.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, repeat

from hlo_lab.analysis.matching.graphs import CONTROL, NOWHERE, Graph, folded

Pair = tuple[int, int]
Key = Callable[[Graph, int], Hashable]
Rule = Iterator[Pair | None]
"""It never ends, and gives None while it has nothing to offer."""

_MOST_SKIPPED = 8
_REFINEMENTS = 2

_SURE: tuple[Key, ...] = (
    lambda g, x: (g.history[x], g.future[x]),
    lambda g, x: (g.history[x], g.role[x]),
    lambda g, x: (g.skeleton[x], g.role[x]),
    lambda g, x: g.history[x],
    lambda g, x: g.skeleton[x],
)


def pair_instructions(a: Graph, b: Graph) -> list[int]:
    """For each node of `a`, its partner in `b` or `NOWHERE`."""
    in_step = _in_step(a, b)
    if in_step and not _cost(a, b, in_step):
        return in_step
    # Names tell identical instructions apart after a pass, but mislead after a renumbering.
    named = [
        (x, y)
        for name, x in a.places.items()
        if (y := b.places.get(name)) is not None and a.opcodes[x] == b.opcodes[y]
    ]
    tries = [_Pairing(a, b).completed(start) for start in ([named, []] if named else [[]])]
    tries += [_repaired(a, b, partners) for partners in tries]
    if in_step and all(are_wired_alike(a, b, in_step, x)[0] for x in range(a.size)):
        tries.append(in_step)
    return min(tries, key=lambda partners: _cost(a, b, partners))


def are_wired_alike(a: Graph, b: Graph, partners: list[int], x: int) -> tuple[bool, bool]:
    """Whether a node and its partner have the same operands, and control predecessors."""
    y = partners[x]
    operands = _mapped(a.operands[x], partners) == b.operands[y]
    if x not in a.controls and y not in b.controls:
        return operands, True
    return operands, set(_mapped(a.controls.get(x, []), partners)) == set(b.controls.get(y, []))


def _mapped(nodes: list[int], partners: list[int]) -> list[int | None]:
    return [x if x == NOWHERE else None if partners[x] == NOWHERE else partners[x] for x in nodes]


def _in_step(a: Graph, b: Graph) -> list[int] | None:
    """Walks both from their roots, which is enough where only labels differ and all is live."""
    if a.size != b.size:
        return None
    partners = [NOWHERE] * a.size
    partners[a.root] = b.root
    reached = [a.root]
    for node in reached:
        for x, y in zip(a.operands[node], b.operands[partners[node]], strict=False):
            if x != NOWHERE and partners[x] == NOWHERE:
                partners[x] = y
                reached.append(x)
    if len(reached) < a.size:
        taken = set(partners)
        dead = {b.history[y]: y for y in range(b.size) if y not in taken}
        partners = [
            dead.get(a.history[x], y) if y == NOWHERE else y for x, y in enumerate(partners)
        ]
    return partners if len({*partners, NOWHERE}) > a.size else None


def _cost(a: Graph, b: Graph, partners: list[int]) -> int:
    """How many instructions would be reported. Another opcode counts as one out and one in."""
    same = paired = 0
    for x, y in enumerate(partners):
        if y != NOWHERE:
            paired += a.forms[x] == b.forms[y] or a.opcodes[x] == b.opcodes[y]
            same += a.labels[x] == b.labels[y] and all(are_wired_alike(a, b, partners, x))
    return a.size + b.size - paired - same + (partners[a.root] != b.root)


def _near(graph: Graph, node: int) -> int:
    return graph.near[node]


def _form(graph: Graph, node: int) -> int:
    return graph.forms[node]


def _opcode(graph: Graph, node: int) -> int:
    return graph.opcodes[node]


def _inputs(graph: Graph, node: int) -> Hashable:
    return graph.inputs[node]


class _Pairing:
    """One attempt to pair two graphs, which applies the rules until none has a pair left."""

    def __init__(self, a: Graph, b: Graph) -> None:
        self._a, self._b = a, b
        self._partners = {a: [NOWHERE] * a.size, b: [NOWHERE] * b.size}
        self._pairs: list[Pair] = []

    def completed(self, start: Iterable[Pair]) -> list[int]:
        """For each node of the first graph, its partner or `NOWHERE`."""
        rules = [_once(start), *self._rules()]
        forward, backward = self._partners[self._a], self._partners[self._b]
        level, most = 0, min(len(forward), len(backward))
        while level < len(rules) and len(self._pairs) < most:
            if (pair := next(rules[level])) is None:
                level += 1
            elif forward[pair[0]] == backward[pair[1]] == NOWHERE:
                forward[pair[0]], backward[pair[1]] = pair[1], pair[0]
                self._pairs.append(pair)
                level = 0
        return forward

    def _rules(self) -> list[Rule]:
        colours = cache(partial(self._colours, lambda g: g.labels))
        shades = cache(partial(self._colours, lambda g: g.kinds))

        def colour(graph: Graph, node: int) -> int:
            return colours()[graph][node]

        def shade(graph: Graph, node: int) -> int:
            return shades()[graph][node]

        return [
            _once(self._roots(lambda g, x: g.skeleton[x])),
            self._beside(self._operands, _SURE),
            _once(self._anywhere(lambda g, x: g.history[x] if g.operands[x] else None)),
            _once(self._anywhere(lambda g, x: g.future[x])),
            _once(self._anywhere(lambda g, x: (g.skeleton[x], g.role[x]))),
            _once(self._roots(_near)),
            self._beside(self._operands, [_near]),
            self._beside(self._past_operands, [_near]),
            _once(self._anywhere(lambda g, x: g.skeleton[x] if g.operands[x] else None)),
            _once(self._roots(_opcode)),
            self._beside(self._operands, [_form]),
            _once(self._anywhere(lambda g, x: (g.near[x], g.forms[x]))),
            self._beside(self._past_operands, [_form]),
            self._beside(self._operands, [_opcode, _inputs]),
            self._beside(self._neighbours, [colour]),
            self._beside(partial(self._neighbours, ties=True), [colour]),
            _once(self._anywhere(colour, ties=True)),
            self._beside(partial(self._neighbours, ties=True), [shade]),
            _once(self._anywhere(shade, ties=True)),
            self._beside(self._neighbours, [_form, _opcode]),
            _once(self._anywhere(lambda g, x: g.history[x], ties=True)),
            _once(self._anywhere(self._slot)),
            _once(self._anywhere(lambda g, x: None if g.after[x] else g.forms[x], ties=True)),
        ]

    def _beside(self, look: Callable[[int, int, Key], Iterable[Pair]], keys: Sequence[Key]) -> Rule:
        seen = 0
        while True:
            if seen == len(self._pairs):
                yield None
                continue
            for key in keys:
                yield from look(*self._pairs[seen], key)
            seen += 1

    def _roots(self, key: Key) -> Iterator[Pair]:
        a, b = self._a, self._b
        if key(a, a.root) == key(b, b.root):
            yield a.root, b.root

    def _anywhere(self, key: Key, ties: bool = False) -> Iterator[Pair]:
        """The last instructions come first, since more evidence lies behind them."""
        left, right = (
            [(0, x) for x in dict.fromkeys(chain(reversed(g.schedule), range(g.size)))]
            for g in (self._a, self._b)
        )
        yield from self._alike(left, right, key, ties)

    def _operands(self, x: int, y: int, key: Key) -> Iterator[Pair]:
        """In the same position, or else in any."""
        left, right = self._free(self._a, self._a.before[x]), self._free(self._b, self._b.before[y])
        if left and right:
            yield from self._alike(left, right, key)
            if len(self._a.before[x]) > 1 or len(self._b.before[y]) > 1:
                left, right = ([(0, n) for at, n in e if at != CONTROL] for e in (left, right))
                yield from self._alike(left, right, key)

    def _past_operands(self, x: int, y: int, key: Key) -> Iterator[Pair]:
        """Looks through an instruction that was put in, taken out or replaced."""
        left, right = (
            [
                (position, candidate)
                for position, node in self._free(graph, graph.before[user])
                for candidate in (node, *graph.operands[node][:_MOST_SKIPPED])
                if candidate != NOWHERE
            ]
            for graph, user in ((self._a, x), (self._b, y))
        )
        return self._alike(left, right, key)

    def _neighbours(self, x: int, y: int, key: Key, ties: bool = False) -> Iterator[Pair]:
        yield from self._alike(self._a.after[x], self._b.after[y], key, ties)
        yield from self._alike(self._a.before[x], self._b.before[y], key, ties)

    def _alike(
        self, left: Sequence[Pair], right: Sequence[Pair], key: Key, ties: bool = False
    ) -> Iterator[Pair]:
        """Pairs free nodes of equal position and key. Without `ties`, only if there is no other."""
        if not (left := self._free(self._a, left)) or not (right := self._free(self._b, right)):
            return
        others = _grouped(self._b, right, key)
        forward, backward = self._partners[self._a], self._partners[self._b]
        for value, xs in _grouped(self._a, left, key).items():
            ys = others.get(value, {})
            if ties or len(xs) == len(ys) == 1:
                free = (x for x in xs if forward[x] == NOWHERE)
                yield from zip(free, (y for y in ys if backward[y] == NOWHERE), strict=False)

    def _free(self, graph: Graph, edges: Sequence[Pair]) -> list[Pair]:
        partners = self._partners[graph]
        return [edge for edge in edges if partners[edge[1]] == NOWHERE]

    def _pair_of(self, graph: Graph, node: int) -> int:
        """A number that a node shares with its partner."""
        partner = NOWHERE if node == NOWHERE else self._partners[graph][node]
        return node if graph is self._a and partner != NOWHERE else partner

    def _colours(self, labels: Callable[[Graph], list[int]]) -> dict[Graph, list[int]]:
        """Tells the free nodes apart by all that they are joined to, up to the pairs made."""
        colours = {}
        for graph, partners in self._partners.items():
            hashes = [
                label if partners[x] == NOWHERE else hash((NOWHERE, self._pair_of(graph, x)))
                for x, label in enumerate(labels(graph))
            ]
            free = [x for x in graph.schedule if partners[x] == NOWHERE]
            for _ in range(_REFINEMENTS):
                hashes = folded(folded(hashes, graph.before, free), graph.after, reversed(free))
            colours[graph] = hashes
        return colours

    def _slot(self, graph: Graph, node: int) -> Hashable:
        """Equal for an instruction and one of another opcode that took its place."""
        operands = [self._pair_of(graph, x) for x in graph.operands[node]]
        users = [(at, self._pair_of(graph, x)) for at, x in graph.after[node]]
        if NOWHERE in operands or not (operands or users):
            return None
        return tuple(operands), frozenset(users), node == graph.root


def _once(pairs: Iterable[Pair]) -> Rule:
    return chain(pairs, repeat(None))


def _grouped(graph: Graph, edges: Sequence[Pair], key: Key) -> dict[Hashable, dict[int, None]]:
    groups: dict[Hashable, dict[int, None]] = {}
    for position, node in edges:
        if (value := key(graph, node)) is not None:
            groups.setdefault((position, value), {})[node] = None
    return groups


def _repaired(a: Graph, b: Graph, partners: list[int]) -> list[int]:
    """Gives an operand the partner that its users point to, if more edges then agree.

    That undoes pairs that look right from one side only, as among identical instructions.
    """
    partners = partners.copy()
    holders = {y: x for x, y in enumerate(partners)}
    moved, wanted = set[int](), set[int]()
    for (x, y), _ in _wishes(a, b, partners).most_common():
        if x in moved or y in wanted or a.opcodes[x] != b.opcodes[y]:
            continue
        moved.add(x)
        wanted.add(y)
        move = {x: y}
        if (holder := holders.get(y)) is not None and holder != x:
            is_alike = partners[x] != NOWHERE and a.opcodes[holder] == b.opcodes[partners[x]]
            move[holder] = partners[x] if is_alike else NOWHERE
        old = {node: partners[node] for node in move}
        agreed = _agreement(a, b, partners, move)
        _apply(move, partners, holders)
        if _agreement(a, b, partners, move) <= agreed:
            _apply(old, partners, holders)
    return partners


def _wishes(a: Graph, b: Graph, partners: list[int]) -> Counter[tuple[int, int]]:
    return Counter(
        (x, y)
        for user, partner in enumerate(partners)
        if partner != NOWHERE
        for x, y in zip(a.operands[user], b.operands[partner], strict=False)
        if NOWHERE not in (x, y) and partners[x] != y
    )


def _apply(move: dict[int, int], partners: list[int], holders: dict[int, int]) -> None:
    for node in move:
        holders.pop(partners[node], None)
    for node, partner in move.items():
        partners[node], holders[partner] = partner, node


def _agreement(a: Graph, b: Graph, partners: list[int], nodes: dict[int, int]) -> int:
    """How many of the labels and edges of these nodes their partners have too."""
    paired = [x for x in nodes if partners[x] != NOWHERE]
    edges = {(user, at, x) for x in paired for at, user in a.after[x]}
    edges |= {(x, at, operand) for x in paired for at, operand in a.before[x]}
    return sum(a.labels[x] == b.labels[partners[x]] for x in paired) + sum(
        b.operands[partners[user]][at : at + 1] == [partners[x]]
        for user, at, x in edges
        if at != CONTROL and NOWHERE not in (partners[user], partners[x])
    )
